"""What the models that learn without labels provide. B images, K objects of E features."""

from torch import Tensor, nn

from capsctl.config.autoencoders import AutoencoderConfig
from capsctl.models.base import Encoder
from capsctl.nn.object_capsules import ObjectCapsules
from capsctl.nn.set_transformer import SetTransformer


class Autoencoder(Encoder):
    """Its `Output` has the objects' presences [B,K] as scores, and their features as capsules."""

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

    def start_as_the_authors_code(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                std = layer.weight[0].numel() ** -0.5
                nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def terms(self, images: Tensor, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        """What validation judges, and each image's loss terms [B], unweighted."""
        raise NotImplementedError
