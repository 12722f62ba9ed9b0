"""What every architecture provides.

B images, J classes, E dimensions, I capsules that enter routing, of T types.
"""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from capsctl import ops
from capsctl.config.models import ModelConfig, Norm, SquashingConfig, VectorCapsuleConfig
from capsctl.config.registry import ROUTERS
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError
from capsctl.nn import BatchNorm2d, Conv2d, RoutedCapsules, margin_loss
from capsctl.nn.capsules import length_keeping_std
from capsctl.ops.kernels import at_least_float32
from capsctl.ops.vectors import SQUASHES, Squash


class Output(NamedTuple):
    """What an encoder or a network says of a batch."""

    scores: Tensor  # [B,J] in [0, 1]: capsule lengths, activations or probabilities
    capsules: Tensor | None = None  # [B,J,E]
    logits: Tensor | None = None  # [B,J], if the loss is cross-entropy


class Encoder(nn.Module):
    """The base of every architecture. It turns standardised images [B,C,H,W] into an `Output`."""

    section: ClassVar[type[ModelConfig]] = ModelConfig  # the keys that a plug-in's model inherits
    grid: tuple[int, int] = (0, 0)  # rows and columns of the capsules that enter routing
    primary_capsules = 0
    routed_capsules = 0  # those left after pooling
    class_dim = 0
    scheduled_loss = False  # whether `loss` uses its `progress`

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        """Give each image's loss [B], from its capsules' scores and its multi-hot targets [B,J].

        `progress` through the training runs from 0 to 1.
        """
        return margin_loss(scores, present, reduction="none")

    def outputs_of_heads(self, output: Output) -> list[Output]:
        """Split an output into the parts that each have a loss of their own. Most are one part."""
        return [output]

    def pooling_winners(self, images: Tensor) -> Tensor | None:
        """Count how often capsule pooling keeps each type, [paths,T], in standardised images.

        A model that pools no capsules gives None.
        """
        return None

    def on_grid(self, values: Tensor) -> Tensor:
        """Sum values [I,J] of the capsules that enter routing, by place: [rows,columns,J]."""
        return values.unflatten(0, (*self.grid, -1)).sum(2)

    def load_pretrained(self) -> None:
        """Fetch the weights that a new run starts from, if there are any."""

    def lr_scales(self) -> dict[nn.Parameter, float]:
        """Map each parameter that learns at a multiple of the learning rate to that multiple."""
        return {}


class VectorEncoder(Encoder):
    """An architecture that ends by routing a grid of vector capsules to the classes."""

    section: ClassVar[type[ModelConfig]] = VectorCapsuleConfig
    _transform_lr_scale: float | str = 1.0

    def add_routing(
        self,
        config: VectorCapsuleConfig,
        spec: DataSpec,
        grid: tuple[int, int],
        types: int,
        more_positions: int = 0,
    ) -> None:
        """Add the layers that route a `grid` of primary capsules, `types` at each place.

        They lead through any hidden capsules to the classes. With `more_positions` beyond the
        grid's, `on_grid` must say where those lie.
        """
        self.grid, self.class_dim, self._spec = grid, config.class_dim, spec
        self._transform_lr_scale = config.transform_lr_scale
        positions = grid[0] * grid[1] + more_positions
        self.primary_capsules = self.routed_capsules = positions * types
        self.routing = nn.Sequential()
        children, dim = self.routed_capsules, config.primary_dim
        for parents in (*config.hidden_capsules, len(spec.classes)):
            first = len(self.routing) == 0
            layer = RoutedCapsules(
                children,
                dim,
                parents,
                config.class_dim,
                config.routing_iterations,
                routing=config.routing,
                learned_priors=config.learned_priors and "priors" in ROUTERS[config.routing].takes,
                none_of_the_above=config.none_of_the_above,
                bias=config.routing_bias,
                shared_types=types if config.share_transforms and first else None,
                weight_std=None if first else length_keeping_std(children, parents, dim),
                options=config.router,
                squash=chosen_squash(config),
            )
            self.routing.append(layer)
            children, dim = parents, config.class_dim
        self.class_logits = layer.router.class_head(dim)

    def route(self, children: Tensor) -> Output:
        """Route primary capsules [B,I,D] to the class capsules, and score each class."""
        return self.score_capsules(self.routing(children))

    def score_capsules(self, capsules: Tensor) -> Output:
        """Give the output for these class capsules [B,J,E]."""
        # Most routers score a class by its capsule's length, and some by a head of their own.
        head = getattr(self, "class_logits", None)  # a plug-in may skip `add_routing`
        if head is None:
            return Output(ops.length(capsules), capsules)
        return plain_output(head(capsules), self._spec)._replace(capsules=capsules)

    def lr_scales(self) -> dict[nn.Parameter, float]:
        """Give routing's transforms the multiple that `model.transform_lr_scale` asks for."""
        scales: dict[nn.Parameter, float] = {}
        for layer in self.modules():
            if isinstance(layer, RoutedCapsules):
                scale = self._transform_lr_scale
                if scale == "auto":
                    scale = 1 / layer.router.vote_amplification(parents=layer.weight.shape[1])
                scales |= dict.fromkeys(layer.transforms(), float(scale))
        return scales


def chosen_squash(config: ModelConfig) -> Squash | None:
    """Give the function that `model.squash` names, or None if each layer is to keep its own."""
    if isinstance(config, SquashingConfig) and config.squash is not None:
        return SQUASHES[config.squash]
    return None


def convolution(
    norm: Norm, channels: int, out: int, kernel: int, **geometry: int
) -> list[nn.Module]:
    """Build a convolution, followed by batch norm unless `norm` is "none"."""
    conv = Conv2d(channels, out, kernel, bias=norm == "none", **geometry)
    return [conv] if norm == "none" else [conv, BatchNorm2d(out)]


def plain_output(logits: Tensor, spec: DataSpec) -> Output:
    """Score logits [B,J] by a softmax, or by sigmoids where an image can have several classes."""
    logits = at_least_float32(logits)
    return Output(logits.softmax(1) if spec.has_one_label else logits.sigmoid(), logits=logits)


def size_after(size: tuple[int, int], *layers: tuple[int, int, int]) -> tuple[int, int]:
    """Give a map's size after layers of (kernel, stride, padding), and refuse too small a one."""
    height, width = size
    for kernel, stride, padding in layers:
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        if min(height, width) < 1:
            raise UserError(
                f"Images of {size[0]}x{size[1]} are too small for this model. "
                "Raise data.image_size, or use the `custom` preset."
            )
    return height, width
