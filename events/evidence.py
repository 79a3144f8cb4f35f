"""Facts from what a stopped job leaves behind: dumps, console text and logs. They judge nothing."""

import attrs

from headtail.events.messages import OpMessage


@attrs.define(weakref_slot=False)
class OpDone(OpMessage):
    """An op launched at `at_ns` has since finished: launch, head and tail in one, with no time for the last two."""

    seq: int | None = None


@attrs.define(weakref_slot=False)
class OpTimedOut(OpMessage):
    """A watchdog gave up on an open op."""
