"""One run: a plain function for each command, which the CLI and the Python API share."""
