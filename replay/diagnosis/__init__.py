"""Who hung the job, and why."""

from headtail.actors.runtime import Runtime
from headtail.replay.diagnosis.result import Diagnosis, Verdict


def diagnose(runtime: Runtime, midway: bool) -> Diagnosis:
    return Diagnosis(Verdict.UNKNOWN, "Not judged")
