"""Ways to drive the simulator: scenario files, rigs and seed exploration."""
