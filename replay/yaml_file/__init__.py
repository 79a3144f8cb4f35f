"""Hand-written YAML, for scenarios and graphs alike: first into nodes, and from those into classes."""
