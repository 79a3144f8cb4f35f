"""What only a rig says."""

import attrs

from headtail.events.evidence import Report


@attrs.define(weakref_slot=False)
class WorkerWaits(Report):
    """The rank's program waits for another's, as on a queue or a lock. Nothing says for whose."""
