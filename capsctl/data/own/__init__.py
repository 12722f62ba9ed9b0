"""The user's own images: class folders, CSV and NPZ."""
