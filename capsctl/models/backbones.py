"""Pretrained feature extractors from timm: images [B,C,H,W] -> features [B,F,h,w].

Both are built without weights, so that a checkpoint loads with no network.
"""

import hashlib
import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.errors import UserError, first_line
from capsctl.files import require
from capsctl.nn.decoders import resize_to
from capsctl.nn.standardize import StandardizeChannels

Memory = dict[bytes, Tensor]  # an image's features, by a digest of the weights and the image

_GRID_SIDE = 3
_MEMORY_BYTES = 2e9


def _create(name: str, pretrained: bool, **options: Any) -> Any:
    timm = require("timm", "backbones", "model.backbone")
    plain = name.removeprefix("timm/")
    # Only timm's own architectures, which it can build without reading anything.
    if ":" in plain or "/" in plain or not timm.is_model(plain):
        raise UserError(f"timm has no model '{name}'. Try timm/resnet18.a1_in1k.")
    try:
        return timm.create_model(plain, pretrained, **options)
    except Exception as error:  # the hub's client has many error types of its own
        remedy = " Check the network, or set model.pretrained=false." if pretrained else ""
        raise UserError(f"Cannot load '{name}': {first_line(error)}.{remedy}") from error


def _zoomed(size: tuple[int, int], zoom: float, multiple: int = 1) -> tuple[int, int]:
    height, width = (multiple * max(1, round(side * zoom / multiple)) for side in size)
    return height, width


class Backbone(nn.Module):
    """The last stage's features, which learn together with the head."""

    remedy = "Set model.transfer=staged, or change model.backbone_side or data.image_size."

    def __init__(self, name: str, channels: int, size: tuple[int, int], least_side: int) -> None:
        super().__init__()
        self.name, self.channels = name, channels
        self.holds_statistics = False  # of its batch norms
        self.size, self.options = self._plan(size, least_side)
        self.layers = _create(name, False, **self.options)
        try:
            with torch.no_grad():
                shape = self.eval()(torch.zeros(1, channels, *size)).shape
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"The backbone '{name}' cannot take {self.size[0]}x{self.size[1]} images: "
                f"{first_line(error)}. {self.remedy}"
            ) from error
        self.train()
        self.width, self.grid = shape[1], (shape[2], shape[3])

    def _plan(self, size: tuple[int, int], least: int) -> tuple[tuple[int, int], dict[str, Any]]:
        """The size that it is given, and timm's options."""
        options = {"features_only": True, "out_indices": (-1,), "in_chans": self.channels}
        return _zoomed(size, max(1.0, least / min(size))), options

    def load_pretrained(self) -> None:
        self.layers = _create(self.name, True, **self.options)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.holds_statistics)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(resize_to(images, self.size))[0]
        channels_last = getattr(self.layers, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features


class StagedBackbone(Backbone):
    """The last two stages on a coarse grid, and at each position a ViT's class token.

    The stage before the last knows less of ImageNet's classes, and more of shapes and places.
    """

    remedy = "Change model.backbone_side or data.image_size."
    memory: Memory | None = None

    def __init__(self, name: str, channels: int, size: tuple[int, int], least_side: int) -> None:
        super().__init__(name, channels, size, least_side)
        self.holds_statistics = True
        self.eval()

    def _plan(self, size: tuple[int, int], least: int) -> tuple[tuple[int, int], dict[str, Any]]:
        options: dict[str, Any] = {"num_classes": 0, "in_chans": 2 if self.channels == 2 else 3}
        with torch.device("meta"):
            model = _create(self.name, False, **options)
        if not hasattr(model, "forward_intermediates"):  # as DenseNet: its stages come another way
            options = {
                "features_only": True,
                "out_indices": (-2, -1),
                "in_chans": options["in_chans"],
            }
        trained_on = model.pretrained_cfg
        self.mean, self.std = (trained_on[key][: options["in_chans"]] for key in ("mean", "std"))
        own = trained_on["input_size"][1:]
        zoom = max(least, min(min(size), min(own))) / min(size)
        if not trained_on.get("fixed_input_size"):
            return _zoomed(size, zoom), options
        if getattr(model, "pos_embed", None) is None or not hasattr(model, "dynamic_img_size"):
            return own, options  # only a plain ViT loses little at another size; Swin loses much
        size = _zoomed(size, zoom, model.patch_embed.patch_size[0])
        return size, options | {"img_size": size}

    def standardizer(self) -> nn.Module:
        """As in its pretraining. It makes a grey image's one channel three."""
        return StandardizeChannels(self.mean, self.std)

    def freeze(self, memory: Memory) -> None:
        """On a CPU, each image's features are then computed once, and kept in `memory`."""
        self.memory, digest = memory, hashlib.sha256()
        for tensor in self.layers.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        self.identity = digest.digest()

    @property
    def frozen(self) -> bool:
        return self.memory is not None

    @property
    def has_room(self) -> bool:
        return 4 * self.width * math.prod(self.grid) * len(self.memory or ()) < _MEMORY_BYTES

    def unfreeze(self) -> None:
        self.memory = None

    def forward(self, images: Tensor) -> Tensor:
        if not self.frozen or images.requires_grad:
            return self._compute(images)
        with torch.no_grad():
            return self._recall(images) if images.is_cpu else self._compute(images)

    def _recall(self, images: Tensor) -> Tensor:
        assert self.memory is not None
        pixels = images.contiguous().numpy()
        keys = [self.identity + hashlib.sha256(image.data).digest() for image in pixels]
        missing = {key: row for row, key in enumerate(keys) if key not in self.memory}
        new: Memory = {}
        if missing:
            features = self._compute(images[list(missing.values())])
            new = dict(zip(missing, features, strict=True))
            if self.has_room:
                self.memory |= new
        return torch.stack([new[key] if key in new else self.memory[key] for key in keys])

    def _compute(self, images: Tensor) -> Tensor:
        images = images.expand(-1, self.options["in_chans"], -1, -1)
        if images.shape[2:] != self.size:
            shrinks = self.size[0] < images.shape[2]
            images = F.interpolate(images, self.size, mode="bicubic", antialias=shrinks)
        if "features_only" in self.options:
            last, stages = None, self.layers(images)
        else:
            last, stages = self.layers.forward_intermediates(images, indices=2, norm=True)
        rows, columns = (min(_GRID_SIDE, side) for side in stages[-1].shape[2:])
        pooled = [_averaged(stage, rows, columns) for stage in stages]
        if getattr(self.layers, "num_prefix_tokens", 0):
            token = self.layers.forward_head(last, pre_logits=True)
            pooled.append(token[..., None, None].expand(-1, -1, rows, columns))
        return torch.cat(pooled, dim=1)


def _averaged(features: Tensor, rows: int, columns: int) -> Tensor:
    """Adaptive average pooling as two products, which every device and ONNX have at any size."""
    down, across = (
        F.adaptive_avg_pool1d(torch.eye(side, device="cpu"), cells).to(features)
        for side, cells in zip(features.shape[2:], (rows, columns), strict=True)
    )
    return down.T @ features @ across
