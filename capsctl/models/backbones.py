"""Pretrained feature extractors from timm, which turn images [B,C,H,W] into features [B,F,h,w].

Both kinds are built without their published weights, so that a checkpoint loads without a download.
Only a new run calls `load_pretrained`.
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

# A cache of each image's features. The key is a digest of the weights, then one of the image.
Memory = dict[bytes, Tensor]

_GRID_SIDE = 3  # a staged backbone's features are pooled to at most this many rows and columns
_MEMORY_BYTES = 2e9  # the cache stops growing at this size


def _create(name: str, pretrained: bool, **options: Any) -> Any:
    """Build the timm model of this name, or raise a `UserError` that says why that failed."""
    timm = require("timm", "backbones", "model.backbone")
    timm_name = name.removeprefix("timm/")
    # Only timm's own architectures, which it can build without reading anything.
    if ":" in timm_name or "/" in timm_name or not timm.is_model(timm_name):
        raise UserError(f"timm has no model '{name}'. Try timm/resnet18.a1_in1k.")
    try:
        return timm.create_model(timm_name, pretrained, **options)
    except Exception as error:  # the hub's client has many error types of its own
        remedy = " Check the network, or set model.pretrained=false." if pretrained else ""
        raise UserError(f"Cannot load '{name}': {first_line(error)}.{remedy}") from error


def _zoomed(size: tuple[int, int], zoom: float, multiple: int = 1) -> tuple[int, int]:
    """Return `size` times `zoom`, with each side rounded to the nearest `multiple`."""
    height, width = (multiple * max(1, round(side * zoom / multiple)) for side in size)
    return height, width


class Backbone(nn.Module):
    """A timm model that gives its last stage's features, and learns together with the head.

    Args:
        name: The model's name in timm, with or without "timm/" in front.
        channels: C, the channels of the images.
        size: Their height and width.
        least_side: Images with a shorter side than this are scaled up to it.
    """

    remedy = "Set model.transfer=staged, or change model.backbone_side or data.image_size."

    def __init__(self, name: str, channels: int, size: tuple[int, int], least_side: int) -> None:
        super().__init__()
        self.name = name
        self.channels = channels
        self.holds_statistics = False  # if true, its batch norms stay in evaluation mode
        self.size, self.options = self._input_size_and_options(size, least_side)
        self.layers = _create(name, False, **self.options)
        try:  # a trial pass tells the shape of the features
            with torch.no_grad():
                shape = self.eval()(torch.zeros(1, channels, *size)).shape
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"The backbone '{name}' cannot take {self.size[0]}x{self.size[1]} images: "
                f"{first_line(error)}. {self.remedy}"
            ) from error
        self.train()
        self.width = shape[1]
        self.grid = (shape[2], shape[3])

    def _input_size_and_options(
        self, size: tuple[int, int], least_side: int
    ) -> tuple[tuple[int, int], dict[str, Any]]:
        """Return the size to which images are scaled for it, and the options that build it."""
        options = {"features_only": True, "out_indices": (-1,), "in_chans": self.channels}
        return _zoomed(size, max(1.0, least_side / min(size))), options

    def load_pretrained(self) -> None:
        """Replace the random weights with the published ones, which may need a download."""
        self.layers = _create(self.name, True, **self.options)

    def train(self, mode: bool = True) -> Self:
        """Switch to training, unless the batch norms must keep their pretrained statistics."""
        return super().train(mode and not self.holds_statistics)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(resize_to(images, self.size))[0]
        channels_last = getattr(self.layers, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features


class StagedBackbone(Backbone):
    """A backbone that is frozen while the head learns, and may be fine-tuned afterwards.

    Its features are the last two stages on a coarse grid, with a ViT's class token at each
    position. The stage before the last knows less of ImageNet's classes, and more of shapes and
    places.
    """

    remedy = "Change model.backbone_side or data.image_size."
    memory: Memory | None = None

    def __init__(self, name: str, channels: int, size: tuple[int, int], least_side: int) -> None:
        super().__init__(name, channels, size, least_side)
        self.holds_statistics = True
        self.eval()

    def _input_size_and_options(
        self, size: tuple[int, int], least_side: int
    ) -> tuple[tuple[int, int], dict[str, Any]]:
        """Return its input size and timm's options, and note the pretraining's pixel statistics."""
        if self.channels > 3:
            raise UserError(
                f"A frozen backbone takes up to three channels, and the data has {self.channels}. "
                "List three in data.bands, or set model.transfer=joint to train it on them all."
            )
        in_channels = 2 if self.channels == 2 else 3  # a grey image's channel is repeated
        options: dict[str, Any] = {"num_classes": 0, "in_chans": in_channels}
        with torch.device("meta"):  # this copy is only asked about its architecture
            model = _create(self.name, False, **options)
        if not hasattr(model, "forward_intermediates"):  # as DenseNet: its stages come another way
            options = {"features_only": True, "out_indices": (-2, -1), "in_chans": in_channels}

        pretraining = model.pretrained_cfg
        self.mean = pretraining["mean"][:in_channels]
        self.std = pretraining["std"][:in_channels]
        pretraining_size = pretraining["input_size"][1:]

        # Large images shrink to the size of its pretraining, and small ones grow to `least_side`.
        shorter_side = max(least_side, min(min(size), min(pretraining_size)))
        zoom = shorter_side / min(size)
        if not pretraining.get("fixed_input_size"):
            return _zoomed(size, zoom), options
        has_position_embedding = getattr(model, "pos_embed", None) is not None
        is_plain_vit = has_position_embedding and hasattr(model, "dynamic_img_size")
        if not is_plain_vit:  # a plain ViT loses little at another size, but Swin loses much
            return pretraining_size, options
        size = _zoomed(size, zoom, multiple=model.patch_embed.patch_size[0])
        return size, options | {"img_size": size}

    def standardizer(self) -> nn.Module:
        """Build a layer that scales pixels as in pretraining, and makes grey three channels."""
        return StandardizeChannels(self.mean, self.std)

    def freeze(self, memory: Memory) -> None:
        """Stop gradients from reaching the backbone's weights.

        An image's features then never change, so on a CPU they are computed once and kept in
        `memory`.
        """
        self.memory = memory
        digest = hashlib.sha256()
        for tensor in self.layers.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        self.identity = digest.digest()

    @property
    def frozen(self) -> bool:
        """Say whether `freeze` is in effect."""
        return self.memory is not None

    @property
    def has_room(self) -> bool:
        """Say whether the cache may take the features of more images."""
        bytes_per_image = 4 * self.width * math.prod(self.grid)
        return bytes_per_image * len(self.memory or ()) < _MEMORY_BYTES

    def unfreeze(self) -> None:
        """Let the weights learn again, which makes the cached features useless."""
        self.memory = None

    def forward(self, images: Tensor) -> Tensor:
        if not self.frozen or images.requires_grad:
            return self._compute(images)
        with torch.no_grad():
            return self._cached_features(images) if images.is_cpu else self._compute(images)

    def _cached_features(self, images: Tensor) -> Tensor:
        """Return the images' features, computing only those that the cache lacks."""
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
        """Run the timm model, and join its last two stages on one coarse grid."""
        images = images.expand(-1, self.options["in_chans"], -1, -1)
        if images.shape[2:] != self.size:
            shrinks = self.size[0] < images.shape[2]
            images = F.interpolate(images, self.size, mode="bicubic", antialias=shrinks)
        if "features_only" in self.options:
            last = None
            stages = self.layers(images)
        else:
            last, stages = self.layers.forward_intermediates(images, indices=2, norm=True)
        rows, columns = (min(_GRID_SIDE, side) for side in stages[-1].shape[2:])
        pooled = [_average_pool(stage, rows, columns) for stage in stages]
        if getattr(self.layers, "num_prefix_tokens", 0):  # a ViT, with a class token
            token = self.layers.forward_head(last, pre_logits=True)
            pooled.append(token[..., None, None].expand(-1, -1, rows, columns))
        return torch.cat(pooled, dim=1)


def _average_pool(features: Tensor, rows: int, columns: int) -> Tensor:
    """Average features [B,F,h,w] down to [B,F,rows,columns], as adaptive pooling does.

    It is written as two matrix products, which every device and ONNX have at any size.
    """
    down = _averaging_matrix(features.shape[2], rows, features.device).to(features.dtype)
    across = _averaging_matrix(features.shape[3], columns, features.device).to(features.dtype)
    return down.T @ features @ across


def _averaging_matrix(side: int, cells: int, device: torch.device) -> Tensor:
    """Return a matrix [side,cells] whose columns each average the pixels that overlap one cell.

    It is made on the device, because a CUDA graph cannot hold a copy from the host.
    """
    pixel = torch.arange(side, device=device)[:, None]
    cell = torch.arange(cells, device=device)
    # In units of 1 / (side * cells) of the whole, a pixel is `cells` long and a cell `side` long.
    starts_before_cell_ends = pixel * cells < (cell + 1) * side
    ends_after_cell_starts = (pixel + 1) * cells > cell * side
    overlaps = (starts_before_cell_ends & ends_after_cell_starts).float()
    return overlaps / overlaps.sum(0)
