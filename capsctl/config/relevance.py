"""Which keys apply under which settings, so that no key is ever accepted and ignored."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from capsctl.config.schema import Config


class Rule(NamedTuple):
    keys: str  # space-separated
    switches: str  # the keys that decide whether they apply
    applies: Callable[[Config], bool]
    needs: str


def _model(config: Config, key: str) -> object:
    return getattr(config.model, key, None)


_GENERATED = ("multimnist", "affnist-generated")
_RULES = [
    Rule(
        "data.channels data.skip_unreadable data.test_fraction",
        "data.name",
        lambda c: c.data.path is not None,
        "data.path",
    ),
    Rule(
        "data.image_size",
        "data.name",
        lambda c: c.data.name not in (*_GENERATED, "affnist"),
        "a data set that is not drawn on a canvas of its own",
    ),
    Rule(
        "data.generated_test_size",
        "data.name data.path",
        lambda c: c.data.name in _GENERATED,
        "data.name=multimnist or affnist-generated",
    ),
    Rule(
        "data.digit_shift",
        "data.name data.path",
        lambda c: c.data.name == "multimnist",
        "data.name=multimnist",
    ),
    Rule(
        "data.viewpoints",
        "data.name data.path",
        lambda c: c.data.name == "smallnorb",
        "data.name=smallnorb",
    ),
    Rule("data.fold", "data.folds", lambda c: c.data.folds is not None, "data.folds"),
    Rule("data.val_fraction", "data.folds", lambda c: c.data.folds is None, "data.folds=null"),
    Rule(
        "model.routing_iterations model.none_of_the_above",
        "model.routing",
        lambda c: _model(c, "routing") in ("dynamic", None),
        "model.routing=dynamic",
    ),
    Rule(
        "model.routing_bias",
        "model.routing",
        lambda c: _model(c, "routing") != "attention",
        "model.routing=dynamic or uniform",
    ),
    Rule(
        "model.share_transforms",
        "model.name",
        lambda c: c.model.name != "efficient",
        "a model whose capsules have positions",
    ),
    Rule(
        "model.learned_priors",
        "model.routing",
        lambda c: _model(c, "routing") != "uniform",
        "model.routing=dynamic or attention",
    ),
    Rule(
        "model.primary_types model.primary_dim model.class_dim model.hidden_capsules model.routing "
        "model.routing_iterations model.learned_priors model.none_of_the_above model.routing_bias "
        "model.share_transforms loss.reconstruction_weight",
        "model.head model.name",
        lambda c: c.has_capsules,
        "a model with capsules",
    ),
    Rule(
        "model.decoder model.decoder_widths model.decoder_norm model.decoder_resolution "
        "loss.reconstruction_pixels",
        "loss.reconstruction_weight model.head model.name",
        lambda c: c.has_decoder,
        "capsules and a loss.reconstruction_weight above 0",
    ),
    Rule(
        "model.decoder_widths model.decoder_norm",
        "model.decoder",
        lambda c: _model(c, "decoder") == "dense",
        "model.decoder=dense",
    ),
    Rule(
        "model.widths model.strides model.downsample model.largest_grid",
        "model.backbone",
        lambda c: _model(c, "backbone") is None,
        "model.backbone=null",
    ),
    Rule(
        "model.pretrained model.backbone_side model.backbone_lr_scale",
        "model.backbone",
        lambda c: _model(c, "backbone") is not None,
        "model.backbone",
    ),
    Rule(
        "train.decay_rate train.decay_steps train.min_lr",
        "train.schedule",
        lambda c: c.train.schedule == "exponential",
        "train.schedule=exponential",
    ),
    Rule(
        "train.warmup",
        "train.schedule",
        lambda c: c.train.rises_and_falls,
        "train.schedule=one-cycle or triangle",
    ),
    Rule("train.min_steps", "train.epochs", lambda c: c.train.epochs is not None, "train.epochs"),
    Rule(
        "train.validate_every train.patience train.target_accuracy",
        "data.val_fraction data.folds data.name",
        lambda c: bool(c.data.val_fraction or c.data.folds or c.data.path),
        "validation data: set data.val_fraction",
    ),
    Rule(
        "runtime.triton runtime.cuda_graph",
        "runtime.kernels",
        lambda c: c.runtime.kernels != "reference",
        "runtime.kernels=auto or tuned",
    ),
]


def idle_keys(config: Config) -> Iterator[tuple[str, Rule]]:
    """Each key that would change nothing in this config, with the rule that says so."""
    for rule in _RULES:
        if not rule.applies(config):
            yield from ((key, rule) for key in rule.keys.split())
