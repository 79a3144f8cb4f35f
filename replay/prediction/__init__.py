"""What-if: a recorded run is turned back into programs, and played on the simulator with some times scaled."""

import os

from headtail.actors.runtime import collector_paused
from headtail.events.errors import InputError
from headtail.events.files import whole_file
from headtail.events.messages import Source
from headtail.events.units import MAX_TIME_NS, count_of
from headtail.events.values import WorkKind
from headtail.replay.diagnosis.result import Verdict
from headtail.replay.prediction.bottleneck import bottleneck_of, compare_paths, critical_path
from headtail.replay.prediction.plan import Plan, Task
from headtail.replay.prediction.planner import plan_of
from headtail.replay.prediction.playback import Playback
from headtail.replay.prediction.ranking import rank_items
from headtail.replay.prediction.result import Change, Prediction, Times
from headtail.replay.prediction.retiming import write_log
from headtail.replay.prediction.scales import Factors, Scales, parse_scales, select_matching
from headtail.replay.run import Run

__all__ = ["Prediction", "whatif"]

_NEEDS_TIMES = "Give a profiler's trace, a live recording or a simulated log"


def whatif(
    run: Run, scale: Scales | None = None, *, log: os.PathLike[str] | str | None = None, items: int = 8
) -> Prediction:
    """Predicts the run with some ops or host spans faster or slower.

    `scale` is like `{"*gemm*": 0.5, "load_batch@2": 0.1}`, or a list of `"PATTERN=FACTOR"`. With none, the largest
    `items` are halved in turn and ranked. The file `log` keeps the predicted run.
    """
    scales = parse_scales(scale or ())
    _refuse_unplayable(run)
    with collector_paused():
        plan = plan_of(run)
        if not plan.tasks and not plan.named_spans:
            raise InputError("this run holds no timed op or span", _NEEDS_TIMES)
        factors, changes = Factors(), []
        for each in scales:
            selection = select_matching(plan, each)
            factors.apply(selection, each.factor)
            changes.append(selection.change(each))
        replay = Playback(plan, Factors())
        prediction = Playback(plan, factors) if scales else replay
        if (predicted := prediction.times()).duration_ns > MAX_TIME_NS >= replay.times().duration_ns:
            raise InputError("the predicted run would last for years", "Choose smaller factors")
        if log is not None:
            with whole_file(log, run.inputs) as file:
                write_log(prediction, run.messages(), file)
        before = critical_path(replay)
        after = critical_path(prediction) if scales else before
        return Prediction(
            measured=Times(run.summary.duration_ns, run.summary.steps.median_ns),
            replayed=replay.times(),
            predicted=predicted,
            step_span=run.summary.steps.span,
            changes=changes,
            bottleneck_replayed=bottleneck_of(before),
            bottleneck_predicted=bottleneck_of(after),
            critical_path=compare_paths(before, after),
            ranking=[] if scales else rank_items(plan, before, items),
            warnings=_doubts(plan, replay, changes),
        )


def _refuse_unplayable(run: Run) -> None:
    sources = {start.source for device in run.runtime.devices.values() for start in device.record.starts}
    if sources <= {Source.DUMP, Source.TEXT}:
        cause = "dumps and console text do not say how long things took, so nothing can be predicted"
        raise InputError(cause if sources else "this run is empty", _NEEDS_TIMES)
    if run.diagnosis.verdict is Verdict.HANG:
        raise InputError("this run hung, so it has no end to predict", "`headtail diagnose` says why")


def _doubts(plan: Plan, replay: Playback, changes: list[Change]) -> list[str]:
    """What the prediction cannot be trusted for."""
    doubts = [
        f"'{change.pattern}' matches only spans in which the host does no work of its own. "
        "To scale the ops that they launch or wait for, name those"
        for change in changes
        if not change.ops and not change.spans_ns
    ]
    if alone := sum(map(_lacks_peers, plan.tasks.values())):
        doubts.append(
            f"the peers of {count_of(alone, 'communication op')} are not in the recording, "
            "so waiting for them counts as transfer"
        )
    if not plan.named_spans and not any(task.launch for task in plan.tasks.values()):
        doubts.append("the recording has no host side, so the gaps between ops are kept as they were")
    if replay.forced:
        doubts.append(
            f"{count_of(replay.forced, 'wait')} formed a cycle, which no real run can, and had to be dropped"
        )
    return doubts


def _lacks_peers(task: Task) -> bool:
    work = task.op.work
    return (
        work.kind is WorkKind.COMM
        and task.meeting is None
        and not (work.group and len(work.group.members) == 1)
    )
