"""`model.init_from`: a new training that starts from an earlier run's weights."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from capsctl.commands.overlap import known_images
from capsctl.config import flat_config
from capsctl.data.own.contents import digests_of
from capsctl.data.split import Dataset
from capsctl.errors import UserError, some_of
from capsctl.models import Network
from capsctl.run.checkpoint import Checkpoint
from capsctl.run.trained import adjusted, open_checkpoint
from capsctl.tasks import task_for
from capsctl.training.memory import skeleton

log = logging.getLogger(__name__)


def start_from(run: Path, network: Network, dataset: Dataset) -> Dataset:
    """Fill `network` with the weights of `run`.

    Gives the data set back with that run's training images added to its record, so that a later
    evaluation knows that the model has seen them.
    """
    source = open_checkpoint(run)
    _copy_weights(source, network)
    if kept := [name for name in network.spec.classes if name in source.spec.classes]:
        log.info(f"Start    {run}, keeping {len(kept)} of its classes: {some_of(kept, 12)}")
    else:
        log.info(f"Start    {run}, no class in common")

    seen = known_images(source, adjusted(source, [])).get("train")
    if seen is None:
        return dataset
    for name in ("val", "test"):
        split = dataset.splits.get(name)
        if split and (count := int(torch.isin(digests_of(split), seen).sum())):
            log.warning(
                f"{count:,} of the {len(split):,} {name} images are training images of {run}, "
                "so the scores will be too good."
            )
    if not dataset.contents:
        return dataset
    trained = torch.cat([dataset.contents["train"], seen]).unique()
    return replace(dataset, contents=dataset.contents | {"train": trained})


def _copy_weights(source: Checkpoint, network: Network) -> None:
    """Copy each of the source's weights, so that a class of the same name keeps its own."""
    old_classes, classes = task_for(source.spec).capsule_names, network.task.capsule_names
    weights, growing_axes = network.trained_weights(), _axes_that_grow_with_classes(network)
    # A layer [outputs, inputs] that grows both ways reads hidden units that all classes share, as
    # with model.head=dense. There are more of them for more classes, but they belong to none.
    hidden_widths = {weights[n].shape[1] for n, axes in growing_axes.items() if axes == [0, 1]}
    hidden_widths.discard(len(classes))

    for name, new in weights.items():
        old, axes = source.weights.get(name), growing_axes[name]
        wanted = _shape_for_one(new, axes, classes)
        if old is None or _shape_for_one(old, axes, old_classes) != wanted:
            if name.startswith("encoder."):
                raise UserError(
                    f"model.init_from: the weights of {source.path} do not fit this model, at "
                    f"{name}. That run has {some_of(_other_settings(source, network), 5)}."
                )
            continue  # a decoder may start afresh
        for axis in reversed(axes):
            if new.shape[axis] in hidden_widths:
                old = _by_position(old, new, axis)
            else:
                old = _by_name(old, new, axis, old_classes, classes)
        new.copy_(old)


def _axes_that_grow_with_classes(network: Network) -> dict[str, list[int]]:
    """Find those axes of each weight, whatever the model, by building it with one more class."""
    spec = network.spec
    larger = spec.model_copy(update={"classes": (*spec.classes, "")})
    grown = skeleton(network.config, larger).state_dict()
    return {
        name: [axis for axis, size in enumerate(weight.shape) if size != grown[name].shape[axis]]
        for name, weight in network.trained_weights().items()
    }


def _shape_for_one(weight: Tensor, axes: list[int], classes: tuple[str, ...]) -> list[int]:
    """Give the shape of one class's part of a weight, whose `axes` run over the classes."""
    return [
        size // len(classes) if axis in axes else size for axis, size in enumerate(weight.shape)
    ]


def _by_name(
    old: Tensor, new: Tensor, axis: int, old_classes: tuple[str, ...], classes: tuple[str, ...]
) -> Tensor:
    """Put together each class's slice along `axis`: from `old` if that has it, or else `new`."""
    kept = dict(zip(old_classes, old.tensor_split(len(old_classes), axis), strict=True))
    fresh = dict(zip(classes, new.tensor_split(len(classes), axis), strict=True))
    return torch.cat([kept.get(name, fresh[name]) for name in classes], axis)


def _by_position(old: Tensor, new: Tensor, axis: int) -> Tensor:
    """Keep as many of the hidden units along `axis` as `new` has room for.

    An added unit starts afresh, and the old outputs give it no weight, so they stay as they were.
    """
    width = new.shape[axis]
    kept = old.narrow(axis, 0, min(width, old.shape[axis]))
    if axis == 0:
        return torch.cat([kept, new[len(kept) :]])
    return torch.cat([kept, kept.new_zeros(len(kept), width - kept.shape[1])], 1)


def _other_settings(source: Checkpoint, network: Network) -> list[str]:
    """List the source's settings of the model and its images that `network` does not share."""

    def settings(found: Checkpoint | Network) -> dict[str, object]:
        model = {k: v for k, v in flat_config(found.config).items() if k.startswith("model.")}
        images = {"data.image_size": list(found.spec.size), "data.channels": found.spec.channels}
        return model | images | {"model.init_from": None}

    old, new = settings(source), settings(network)
    return [f"{key}={value}" for key, value in old.items() if new.get(key) != value]
