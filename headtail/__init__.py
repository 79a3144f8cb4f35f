"""headtail."""
