"""Follows a job until it hangs or ends."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from headtail.actors.device import Device
from headtail.actors.runtime import Runtime
from headtail.events.errors import InputError
from headtail.events.units import count_of, format_ranks, shorten
from headtail.replay.diagnosis import diagnose
from headtail.replay.diagnosis.result import Diagnosis, Verdict
from headtail.replay.live.follower import Follower
from headtail.replay.live.ops import OVERDUE_NS
from headtail.replay.text.layout import bold, doubtful, table

INTERVAL_S = 0.25
FOLDER_S = 5.0  # for `headtail record` to make it, where both start together
SETTLE_S = 1.0  # for every rank's log to tell of the same moment
SLOW_OP_S = 60.0  # a collective that all have launched may only be a long one
SILENCE_S = 30.0  # then the ranks whose logs have no end are taken for dead


def watch(source: Path, after_ns: int, show: Callable[[Runtime, Diagnosis], None]) -> Diagnosis:
    """Returns once a finding has stood until the ranks have waited for `after_ns`, or the job is over."""
    _await_folder(source)
    follower, began = Follower(source), time.monotonic()
    patience_s = max(SETTLE_S, (after_ns - OVERDUE_NS) / 1e9)
    headline, since = "", began
    written_at, heard = 0.0, began
    while True:
        follower.catch_up()
        diagnosis, now = diagnose(follower.runtime, midway=False), time.monotonic()
        if diagnosis.headline != headline:
            headline, since = diagnosis.headline, now
        if follower.written_at != written_at:
            written_at, heard = follower.written_at, now
        # Not by the age alone: the file server's clock may be behind ours.
        silent = time.time() - written_at > SILENCE_S and now - heard > 3 * SETTLE_S
        if follower.complete or silent:
            return diagnosis
        unexplained = diagnosis.verdict is Verdict.HANG and not diagnosis.culprits
        if diagnosis.verdict.is_finding and now - since >= max(patience_s, SLOW_OP_S * unexplained):
            return diagnosis
        show(follower.runtime, diagnosis)
        time.sleep(INTERVAL_S)


def _await_folder(source: Path) -> None:
    deadline = time.monotonic() + FOLDER_S
    while not source.exists():
        if time.monotonic() > deadline:
            raise InputError("there is no such folder", "Name the one given to `headtail record -o`", source)
        time.sleep(INTERVAL_S)


def progress_lines(runtime: Runtime, diagnosis: Diagnosis, rows: int) -> list[str]:
    """Ranks that are alike share a row, and those that have launched least come first."""
    if not runtime.devices:
        return ["Waiting for the first rank. Its log appears when it joins a process group or begins a span."]
    alike: defaultdict[tuple[int, int, int, str], list[int]] = defaultdict(list)
    for place, device in runtime.devices.items():
        progress = runtime.counters[place].progress()
        alike[progress.launched, progress.head, progress.tail, _state(device)].append(device.rank)
    cells = (
        (format_ranks(ranks, 3), state, *(f"{count:,}" for count in counts))
        for (*counts, state), ranks in sorted(alike.items())
    )
    title = bold(f"Watching {count_of(len(runtime.devices), 'rank')}.")
    suspicion = [doubtful(f"Possible hang: {diagnosis.headline}.")] if diagnosis.verdict.is_finding else []
    return [title, *suspicion, *table(("Ranks", "now", "launched", "head", "tail"), cells, left=2, most=rows)]


def _state(device: Device) -> str:
    if ends := device.record.ends:
        return shorten(ends[-1].detail or ends[-1].how, 60)
    return " > ".join([began.label.name for began in device.spans.open.values()][-3:]) or "running"
