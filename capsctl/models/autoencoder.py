"""What the models that learn without labels provide. B images, K objects of E features."""

import torch
from torch import Tensor, nn

from capsctl.config.autoencoders import AutoencoderConfig
from capsctl.models.base import Encoder
from capsctl.nn.object_capsules import ObjectCapsules
from capsctl.nn.set_transformer import SetTransformer


class Autoencoder(Encoder):
    """The base of the models that explain their input by objects, without labels.

    Its `Output` has the objects' presences [B,K] as scores, and their features as capsules.
    """

    weights: dict[str, float]  # of each of its loss terms

    def add_objects(
        self,
        config: AutoencoderConfig,
        inputs: int,
        votes: int,
        *,
        hard: bool,
        similarity: bool,
        norm: bool = False,
    ) -> None:
        """Add the set transformer, and the object capsules that it feeds.

        Each member of the set has `inputs` values, and each object makes `votes` votes. With
        `hard`, attention sees only the most present members. With `similarity`, poses only move,
        turn and scale.
        """
        self.class_dim = config.object_dim
        self.transformer = SetTransformer(
            inputs,
            config.blocks,
            config.heads,
            config.attention_width,
            config.objects,
            config.object_inputs,
            hard,
        )
        self.objects = ObjectCapsules(
            config.objects, config.object_inputs, config.object_dim, votes, similarity, norm
        )

    def initialize_layers(self) -> None:
        """Initialise the layers as the authors' code does: truncated normal weights, no bias."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                std = layer.weight[0].numel() ** -0.5
                nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def random_keys(self, inputs: Tensor) -> Tensor:
        """Give each input [B,...] a key to draw motions from, which is fixed outside training.

        It then rests only on which values lie above the mean, so rounding does not change it.
        """
        values = inputs.flatten(1)
        places = torch.arange(values.shape[1], device=values.device)
        keys = places.square().where(values > values.mean(1, keepdim=True), 0).sum(1)
        return torch.randint_like(keys, 2**62) if self.training else keys

    def terms(self, images: Tensor, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Give the output that validation scores, and each image's unweighted loss terms [B]."""
        raise NotImplementedError
