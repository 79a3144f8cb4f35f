"""How `replay/dependencies.py` finds the waits that a recording does not state."""
