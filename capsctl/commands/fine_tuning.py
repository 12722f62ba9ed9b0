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
    """Fills `network`. Gives the data set with what that run had seen added to its record."""
    source, classes = open_checkpoint(run), network.spec.classes
    _copy_weights(source, network)
    kept = [name for name in classes if name in source.spec.classes]
    shared = (
        f"keeping {len(kept)} of its classes: {some_of(kept, 12)}" if kept else "no class in common"
    )
    log.info(f"Start    {run}, {shared}")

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
    """One more class shows which axis of a weight runs over the classes, whatever the model."""
    spec = network.spec
    old_capsules, capsules = task_for(source.spec).capsule_names, network.task.capsule_names
    larger = spec.model_copy(update={"classes": (*spec.classes, "")})
    grown = skeleton(network.config, larger).state_dict()
    for name, new in network.trained_weights().items():
        old = source.weights.get(name)
        axes = [axis for axis, size in enumerate(new.shape) if size != grown[name].shape[axis]]
        if old is not None and len(axes) == 1:
            old = _by_class(old, new, axes[0], old_capsules, capsules)
        if old is not None and old.shape == new.shape:
            new.copy_(old)
        elif name.startswith("encoder."):  # a decoder may start afresh
            raise UserError(
                f"model.init_from: the weights of {source.path} do not fit this model, at {name}. "
                f"{_differences(source, network)}"
            )


def _by_class(
    old: Tensor, new: Tensor, axis: int, old_classes: tuple[str, ...], classes: tuple[str, ...]
) -> Tensor | None:
    """`new`, with `old`'s slices for the classes that both have. None if their slices differ."""
    before = old.tensor_split(len(old_classes), axis) if old.dim() > axis else ()
    slices = new.tensor_split(len(classes), axis)
    if {piece.shape for piece in before} != {slices[0].shape}:
        return None
    known = dict(zip(old_classes, before, strict=True))
    return torch.cat([known.get(c, fresh) for c, fresh in zip(classes, slices, strict=True)], axis)


def _differences(source: Checkpoint, network: Network) -> str:
    def settings(found: Checkpoint | Network) -> dict[str, object]:
        model = {k: v for k, v in flat_config(found.config).items() if k.startswith("model.")}
        images = {"data.image_size": list(found.spec.size), "data.channels": found.spec.channels}
        return model | images | {"model.init_from": None}

    old, new = settings(source), settings(network)
    changed = [f"{key}={value}" for key, value in old.items() if new.get(key) != value]
    return f"That run has {some_of(changed, 5)}."
