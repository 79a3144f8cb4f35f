"""What follows from a compiled graph alone: its summary, its streams, the order of its tasks, its tiling."""
