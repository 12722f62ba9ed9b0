"""The architectures, one file each, and what a plug-in's model builds on."""

from capsctl.models.base import Encoder, Output, VectorEncoder, plain_output, size_after
from capsctl.models.network import Network

__all__ = ["Encoder", "Network", "Output", "VectorEncoder", "plain_output", "size_after"]
