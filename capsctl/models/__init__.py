"""The architectures: one file each, a registry, and one typed output."""

from capsctl.models.base import Encoder, Output
from capsctl.models.network import Network

__all__ = ["Encoder", "Network", "Output"]
