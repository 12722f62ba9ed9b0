"""The stacked capsule autoencoder (Kosiorek, Sabour, Teh and Hinton, 2019).

For MNIST: [B,1,40,40] -> convolutions [B,128,5,5] -> M=40 parts, whose templates explain the image
-> set transformer [B,32,256] -> K=32 objects, whose votes explain the parts' poses.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsctl.config.autoencoders import SCAEConfig
from capsctl.config.data import AugmentConfig
from capsctl.data.augment import augment
from capsctl.data.spec import DataSpec
from capsctl.models.autoencoder import Autoencoder
from capsctl.models.base import Output, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack
from capsctl.nn.edges import sobel_magnitude, sobel_sum
from capsctl.nn.object_capsules import (
    Objects,
    explain,
    log_density,
    mutual_information,
    posterior_sparsity,
    prior_sparsity,
)
from capsctl.nn.part_capsules import AttentionPooling, Parts, Templates
from capsctl.ops.kernels import at_least_float32, without_autocast
from capsctl.ops.poses import Pose

_INVARIANCE_AUGMENTATION = AugmentConfig(translate=0.08, rotate=20, scale=0.15, shear=0.3)


class Parse(NamedTuple):
    """What the model finds in a batch of images: their parts, and the objects that those make."""

    parts: Parts
    templates: Tensor  # [B,M,C,h,h], coloured
    objects: Objects
    log_likelihood: Tensor  # [B,M], of each part's pose
    posterior: Tensor  # [B,K,M]: each object's share of each part


class SCAE(Autoencoder):
    """Explains an image by parts, and the parts' poses by objects. It needs no labels."""

    def __init__(self, config: SCAEConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.size, self.fill = config, spec.size, spec.fill
        # How many objects should be present in one image.
        self.active = config.active_objects or config.objects / (spec.clusters or 1)
        self.weights = {"image": 1.0, "parts": 1.0} | config.term_weights
        if not config.invariance_weight:  # it costs a second pass
            del self.weights["invariance"]

        layers: list[nn.Module] = []
        width, norm = spec.channels, config.norm == "batch"
        for out, stride in zip(config.widths, config.strides, strict=True):
            layers.append(Conv2d(width, out, 3, stride, bias=not norm))
            if norm:
                layers.append(BatchNorm2d(out))
            layers.append(nn.ReLU(inplace=True))
            width = out
        self.features = Stack(*layers)
        grid = size_after(spec.size, *[(3, stride, 0) for stride in config.strides])

        parts, side, special = config.parts, config.template_size, config.special_features
        self.parts = AttentionPooling(width, grid, parts, special)
        self.templates = Templates(parts, spec.channels, side, special, config.alpha)
        # The objects see each part's pose (6 values), absence, special features and template.
        inputs = 6 + 1 + special + spec.channels * side * side
        self.add_objects(
            config, inputs, parts, hard=config.mask == "hard", similarity=False, norm=norm
        )

        self.initialize_layers()
        self.objects.narrow(config.initial_spread)
        self.parts.maps.weight.detach().mul_(config.initial_spread)

    def parse(self, images: Tensor) -> Parse:
        """Find the parts in images [B,C,H,W], and then the objects that explain their poses."""
        features = at_least_float32(self.features(images))
        with without_autocast(images):
            parts = self.parts(features)
            templates = self.templates(parts.special)
            # The objects can change the first stage only through the special features.
            pose, presence = parts.pose.stacked().detach(), parts.presence.detach()
            members = [pose, 1 - presence[..., None], parts.special, templates.detach().flatten(2)]
            objects = self.objects(self.transformer(torch.cat(members, dim=2), presence))
            found = [entry.detach()[:, None] for entry in parts.pose]  # each is [B,1,M]
            # [B,K,M]: the log probability that object k is there and put part m where it is.
            joint = objects.log_presence + log_density(objects.votes, found, objects.deviation)
            return Parse(parts, templates, objects, *explain(joint))

    def presences(self, parse: Parse) -> Tensor:
        """Give each object's presence [B,K], from 0 to 1."""
        return parse.objects.prior if self.config.presence == "prior" else parse.posterior.mean(2)

    def forward(self, images: Tensor) -> Output:
        parse = self.parse(images)
        return Output(self.presences(parse), parse.objects.features)

    def terms(self, images: Tensor, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Give the objects' presences [B,K], and each image's unweighted loss terms [B]."""
        parse = self.parse(images)
        pose, presence, _ = parse.parts
        objects = parse.objects
        with without_autocast(images):
            image = self.templates.log_likelihood(
                parse.templates, pose, presence, self.target(images), self.config.pixel_deviation
            )
        terms = {
            "image": -image,
            "parts": -(presence.detach() * parse.log_likelihood).sum(1),
            "deformation": objects.deformation,
            **prior_sparsity(objects.prior, self.active, batch_size),
            **posterior_sparsity(parse.posterior.mean(2)),
        }
        if "invariance" in self.weights:
            # An image and an augmented copy of it should switch on the same objects.
            other = self.parse(self._augmented(images)).objects.quiet_prior
            information = mutual_information(objects.quiet_prior, other)  # of the whole batch
            terms["invariance"] = -information.expand(len(images))
        return self.presences(parse), terms

    def _augmented(self, images: Tensor) -> Tensor:
        """Warp images at random. Outside training, an image is warped the same way every time."""
        keys = (255 * images).round().long().sum((1, 2, 3))
        if self.training:
            keys = torch.randint_like(keys, 2**62)
        return augment(images, keys, _INVARIANCE_AUGMENTATION, self.size, self.fill)

    def target(self, images: Tensor) -> Tensor:
        """Give what the templates should draw: the images [B,C,H,W], or their edges."""
        if self.config.target == "edges":
            return sobel_magnitude(images)
        if self.config.target == "sobel-sum":
            return sobel_sum(images)
        return images

    def draw_parts(self, parse: Parse) -> Tensor:
        """Draw what each part, and last the background, adds to the picture: [B,M+1,C,H,W]."""
        return self.templates.draw(
            parse.templates, parse.parts.pose, parse.parts.presence, self.size
        )

    def draw_votes(self, parse: Parse, votes: Pose | None = None) -> Tensor:
        """Draw images [B,C,H,W] with each part where its likeliest object expects it."""
        winners = parse.posterior.argmax(1, keepdim=True)  # [B,1,M]
        pose = Pose(*(entry.gather(1, winners)[:, 0] for entry in votes or parse.objects.votes))
        return self.templates.draw(parse.templates, pose, parse.parts.presence, self.size).sum(1)

    def lr_scales(self) -> dict[nn.Parameter, float]:
        """Give the templates a learning rate of their own."""
        own = self.templates.parameters(recurse=False)
        return dict.fromkeys(own, self.config.template_lr_scale)
