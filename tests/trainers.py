"""Small trainers, for tests of the step and of what speeds it up."""

import torch

from capsctl.config import load_config
from capsctl.data.loading import load_dataset
from capsctl.models import Network
from capsctl.runtime.devices import set_up
from capsctl.runtime.distributed import ProcessGroup
from capsctl.training.loop import Trainer

from helpers import TINY

AUGMENTED = ["data.augment.rotate=9", "data.augment.flip=true", "data.augment.erase=0.2"]
AUGMENTED += ["data.augment.contrast=0.2"]


def make_trainer(*overrides):
    config = load_config("demo", [*TINY[4:], *(overrides or TINY[1:4]), "train.epochs=2"])
    dataset, runtime = load_dataset(config.data, 0), set_up(config.runtime)
    torch.manual_seed(0)
    network = Network(config, dataset.spec)
    runtime.place(network)
    return Trainer(network, dataset, runtime, ProcessGroup())
