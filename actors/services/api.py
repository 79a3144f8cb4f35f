"""Service state."""


class ApiState:
    pass
