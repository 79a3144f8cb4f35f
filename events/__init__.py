"""The messages, the log that keeps them, and what every layer needs: errors, units and files."""
