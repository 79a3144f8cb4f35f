"""What only a live recording says."""

import attrs

from headtail.events.messages import Message


@attrs.define(weakref_slot=False)
class Alive(Message):
    """Said every second, so that a log without an end shows when its process died or froze."""
