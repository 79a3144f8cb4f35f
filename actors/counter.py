"""A device's op counter: how much communication was launched, reached and finished, in each group."""

from collections import defaultdict

from headtail.actors.actor import Actor, Home, handles
from headtail.actors.tally import Progress
from headtail.events.evidence import OpDone
from headtail.events.messages import OpHead, OpLaunched, OpTail
from headtail.events.values import GroupId, Lane


class Counter(Actor):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.groups: defaultdict[GroupId | None, Progress] = defaultdict(Progress)
        self._queued: set[tuple[Lane, int]] = set()

    @handles(OpLaunched)
    def on_launch(self, launch: OpLaunched) -> None:
        self.groups[launch.work.group].launched += 1
        self._queued.add((launch.lane, launch.op))

    @handles(OpHead)
    def on_head(self, head: OpHead) -> None:
        progress = self.groups[head.work.group]
        progress.head += 1
        try:
            self._queued.remove((head.lane, head.op))
        except KeyError:  # its launch was not recorded
            progress.launched += 1

    @handles(OpTail)
    def on_tail(self, tail: OpTail) -> None:
        self.groups[tail.work.group].tail += 1

    @handles(OpDone)
    def on_done(self, done: OpDone) -> None:
        progress = self.groups[done.work.group]
        progress.launched += 1
        progress.head += 1
        progress.tail += 1

    def progress(self) -> Progress:
        return Progress.total(self.groups.values())
