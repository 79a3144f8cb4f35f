"""A running job: what `headtail record` puts into its processes, and what follows their logs."""
