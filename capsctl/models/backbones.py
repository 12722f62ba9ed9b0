"""Pretrained feature extractors from timm: images [B,C,H,W] -> features [B,F,h,w]."""

import torch
from torch import Tensor, nn

from capsctl.errors import UserError, first_line
from capsctl.files import require
from capsctl.nn.decoders import resize_to


class Backbone(nn.Module):
    """Built without weights, so that a checkpoint loads with no network."""

    def __init__(self, name: str, channels: int, size: tuple[int, int], least_side: int) -> None:
        super().__init__()
        self.name, self.channels = name, channels
        zoom = max(1.0, least_side / min(size))  # pretrained filters expect sizeable images
        self.size = (round(size[0] * zoom), round(size[1] * zoom))
        self.layers = self._create(pretrained=False)
        try:
            with torch.no_grad():
                shape = self.eval()(torch.zeros(1, channels, *size)).shape
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"The backbone '{name}' cannot take {self.size[0]}x{self.size[1]} images: "
                f"{first_line(error)}. Set model.backbone_side or data.image_size."
            ) from error
        self.train()
        self.width, self.grid = shape[1], (shape[2], shape[3])

    def _create(self, pretrained: bool) -> nn.Module:
        timm = require("timm", "backbones", "model.backbone")
        name = self.name.removeprefix("timm/")
        # Only timm's own architectures, which it can build without reading anything.
        if ":" in name or "/" in name or not timm.is_model(name):
            raise UserError(f"timm has no model '{self.name}'. Try timm/resnet18.a1_in1k.")
        try:
            return timm.create_model(
                name, pretrained, features_only=True, out_indices=(-1,), in_chans=self.channels
            )
        except Exception as error:  # the hub's client has many error types of its own
            remedy = " Check the network, or set model.pretrained=false." if pretrained else ""
            raise UserError(f"Cannot load '{self.name}': {first_line(error)}.{remedy}") from error

    def load_pretrained(self) -> None:
        self.layers = self._create(pretrained=True)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(resize_to(images, self.size))[0]
        channels_last = getattr(self.layers, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features
