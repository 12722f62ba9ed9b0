"""What each command does, as plain functions that the Python API shares."""
