"""Argument parsing and exit statuses. Commands import their work late, to start quickly."""
