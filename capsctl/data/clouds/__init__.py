"""Point clouds, from the user's files and arrays or from the packaged digits."""
