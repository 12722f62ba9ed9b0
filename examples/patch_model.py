"""A model whose primary capsules are patches of the image.

For MNIST: [B,1,28,28] -> patches [B,64,7,7] -> primary [B,49*types,8] -> classes [B,10,16].
"""

from torch import Tensor, nn

import capsctl
from capsctl.models import Output, VectorEncoder, size_after


@capsctl.register_model("patches")
class PatchNet(VectorEncoder):
    def __init__(self, config, spec, patch: int = 4, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Conv2d(spec.channels, width, patch, stride=patch)
        self.primary = capsctl.nn.PrimaryCapsules(
            width, config.primary_types, config.primary_dim, kernel_size=3, stride=1, padding=1
        )
        grid = size_after(spec.size, (patch, patch, 0))
        self.add_routing(config, spec, grid, config.primary_types)

    def forward(self, images: Tensor) -> Output:
        return self.route(self.primary(self.embed(images).relu()))
