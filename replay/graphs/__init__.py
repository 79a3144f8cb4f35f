"""The files that carry a compiled graph: `.om` models, atc's JSON, GE's text dumps, and YAML."""
