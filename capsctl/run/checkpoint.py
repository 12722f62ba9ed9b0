"""Checkpoints: atomic, self-contained, versioned, and loaded without running any code."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from capsctl import __version__
from capsctl.config import Config, config_from_dict, config_to_dict
from capsctl.config.registry import REGISTRIES
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError
from capsctl.files import atomic_write, check_unpacked_size, reading
from capsctl.models import Network
from capsctl.models.skeleton import shapes_only
from capsctl.run.formats import FORMAT_VERSION, migrated
from capsctl.run.provenance import plugin_digests, plugins_used, warn_of_edited_plugins


class UnusableHereError(UserError):
    """A checkpoint is whole, but needs a later release or a plug-in.

    Unlike a damaged one, it must not be replaced by an older checkpoint of its run.
    """


@dataclass(frozen=True)
class Checkpoint:
    """Holds all that rebuilds a model, and all that goes on with its training."""

    path: Path
    config: Config
    spec: DataSpec
    weights: dict[str, Tensor]
    step: int
    training: dict[str, Any]  # the optimiser's state, and all else that the loop needs to go on
    refitted: dict[str, Tensor] = field(default_factory=dict)  # a decoder made for these weights
    readout: dict[str, Tensor] = field(default_factory=dict)  # an autoencoder's clusters
    plugin_digests: dict[str, str] = field(default_factory=dict)  # of the code that trained it
    familiar: dict[str, Tensor] = field(default_factory=dict)  # see `analysis/familiarity.py`

    def network(self, config: Config | None = None) -> Network:
        """Build the model on the CPU, perhaps under a `config` that changes no weight's shape."""
        config = config or self.config
        consequence = "Its new code is used, so the answers may differ."
        warn_of_edited_plugins(config, self.plugin_digests, self.path, consequence)
        with torch.random.fork_rng(devices=[]):
            with shapes_only():  # so that a config of absurd sizes allocates nothing
                expected = Network(config, self.spec).trained_weights()
            for name in expected.keys() | self.weights.keys():
                both = name in expected and name in self.weights
                if not both or expected[name].shape != self.weights[name].shape:
                    raise UserError(f"{self.path} has missing or mismatched weights: {name}.")
            network = Network(config, self.spec)
            network.load_state_dict(self.weights, strict=False)  # compared above
            if self.readout and network.readout is not None:
                with reading(self.path, "a capsctl checkpoint"):
                    network.readout.load_state_dict(self.readout)
            if self.refitted:
                network.refitted = network.new_refitted()
                with reading(self.path, "a capsctl checkpoint"):
                    network.refitted.load_state_dict(self.refitted)
        return network.eval()


def plain_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors to the CPU in one layout, whichever device and kernels made them."""
    contiguous = torch.contiguous_format
    return {
        n: t.detach().to("cpu", memory_format=contiguous, copy=True) for n, t in tensors.items()
    }


def checkpoint_of(network: Network, step: int, training: dict[str, Any]) -> Checkpoint:
    """Take a checkpoint of a network as it is now. It has no path until it is loaded."""
    weights = plain_tensors(network.trained_weights())
    config, digests = network.config, plugin_digests(network.config)
    return Checkpoint(Path(), config, network.spec, weights, step, training, plugin_digests=digests)


def save_checkpoint(checkpoint: Checkpoint, path: Path, previous: Path | None = None) -> None:
    """Write a checkpoint atomically. The file that it replaces is kept as `previous`, if given."""
    content = {
        "format": "capsctl",
        "format_version": FORMAT_VERSION,
        "capsctl_version": __version__,
        "config": config_to_dict(checkpoint.config),
        "plugins": plugins_used(checkpoint.config),
        "plugin_digests": checkpoint.plugin_digests,
        "data": checkpoint.spec.model_dump(mode="json"),
        "weights": checkpoint.weights,
        "step": checkpoint.step,
        "training": checkpoint.training,
        "refitted": checkpoint.refitted,
        "readout": checkpoint.readout,
        "familiar": checkpoint.familiar,
    }
    buffer = io.BytesIO()  # torch.save would hide the cause of a failed write
    torch.save(content, buffer)
    with atomic_write(path, keep_old_as=previous) as file:
        file.write(buffer.getbuffer())


def load_checkpoint(path: Path) -> Checkpoint:
    """Read and check a checkpoint of today's format or of an earlier one."""
    with reading(path, "a capsctl checkpoint"):
        content = _read(path)
        if not isinstance(content, dict) or content.get("format") != "capsctl":
            raise ValueError("it was written by another program")
        if content["format_version"] > FORMAT_VERSION:
            raise UnusableHereError(
                f"{path} has format version {content['format_version']}, newer than this capsctl "
                f"reads ({FORMAT_VERSION}). Upgrade capsctl."
            )
        if absent := {"config", "data", "weights", "step", "training"} - set(content):
            raise ValueError(f"it has no {min(absent)}")
        content = migrated(content)
        _require_plugins(content, path)
        if not all(isinstance(tensor, Tensor) for tensor in content["weights"].values()):
            raise ValueError("its weights are not tensors")
        try:
            spec = DataSpec.model_validate(content["data"])
        except ValidationError as error:
            raise ValueError("its description of the data is not valid") from error
        return Checkpoint(
            path,
            config_from_dict(content["config"], f"the config in {path}"),
            spec,
            content["weights"],
            int(content["step"]),
            dict(content["training"]),
            refitted=dict(content["refitted"]),
            readout=dict(content.get("readout", {})),
            plugin_digests=dict(content.get("plugin_digests", {})),
            familiar=dict(content.get("familiar", {})),
        )


def _require_plugins(content: dict[str, Any], path: Path) -> None:
    """Refuse a checkpoint whose plug-ins are not loaded. A file's word never imports one.

    A plug-in may have the name of something built in. Neither may then stand in for the other.
    """
    for key, registry in REGISTRIES.items():
        section, setting = key.split(".")
        name = content["config"].get(section, {}).get(setting)
        needed = content["plugins"].get(key)
        loaded = registry[name].plugin if name in registry else None
        if needed and not loaded:
            raise UnusableHereError(
                f"{path} needs the {registry.kind} '{name}', a plug-in from {needed}. "
                "Install that, or name it with --plugin or CAPSCTL_PLUGINS."
            )
        if loaded and not needed:
            raise UnusableHereError(
                f"{path} needs capsctl's own {registry.kind} '{name}', which the plug-in {loaded} "
                "hides. Leave that plug-in out, or give its own another name."
            )


def _read(path: Path) -> object:
    """Verify a file's checksums, and load its tensors and plain values without running any code."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(archive, path)
            if archive.testzip() is not None:  # torch.load ignores the checksums
                raise ValueError("it is damaged")
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except zipfile.BadZipFile as error:
        raise ValueError("it is cut short, damaged or of another kind") from error
    except pickle.UnpicklingError as error:
        raise ValueError("it holds Python objects, which are never loaded") from error
