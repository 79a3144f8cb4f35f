"""Device, stream, counter and group actors, the runtimes that serve them, and the simulator."""
