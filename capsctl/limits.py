"""Bounds on untrusted input, each far above real use. docs/reference/guarantees.md lists them."""

CONFIG_BYTES = 256 * 1024
CONFIG_DEPTH = 16  # of nesting, and of `extends`
CONFIG_VALUES = 10_000  # after YAML aliases are expanded
TABLE_BYTES = 1024**3
IMAGE_PIXELS = 150_000_000
IMAGE_SIDE = 4096  # of the images that a network is given
WINDOW_SAMPLES = 262_144  # of a signal, that a network is given at once
CHANNELS = 4096  # of a signal, or an image's bands
UNPACKED_BYTES = 16 * 1024**3  # of a download, an archive, an NPZ or a checkpoint
SWEEP_RUNS = 10_000
