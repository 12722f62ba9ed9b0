"""The architectures, one file each, and what a plug-in's model builds on.

An architecture subclasses `Encoder`, whose docstrings in `base.py` say what each method is for.
"""

from capsctl.models.base import Encoder, Output, VectorEncoder, plain_output, size_after
from capsctl.models.network import Network

__all__ = ["Encoder", "Network", "Output", "VectorEncoder", "plain_output", "size_after"]
