"""Readers of recorded runs, and every answer that replaying one gives."""
