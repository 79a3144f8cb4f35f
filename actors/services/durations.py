"""Service state."""


class DurationsState:
    pass
