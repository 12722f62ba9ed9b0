"""The Python versions of CIFAR-10 and CIFAR-100, from a folder or straight from an archive.

Addresses and checksums are torchvision's. Nothing is extracted, so a read-only folder works.
"""

import io
import pickle
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, find_local, md5, obtain
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.data.sources.source import Source
from capsctl.errors import UserError
from capsctl.files import reading

_TEN = "airplane automobile bird cat deer dog frog horse ship truck"
_HUNDRED = """apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab
crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard
lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom
oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine
possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider
squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout
tulip turtle wardrobe whale willow_tree wolf woman worm"""
_LARGEST_BATCH = 256 * 1024**2  # the largest real one has 155 MB


def _batch_files(
    config: DataConfig, torchvision_class: Any, names: list[str]
) -> Iterator[tuple[Path, bytes]]:
    """Give each named batch's path and bytes: from its own file, or else from the archive."""
    found = {name: find_local(config, torchvision_class.base_folder, name) for name in names}
    paths = {name: path for name, path in found.items() if path and path.is_file()}
    absent = [name for name in names if name not in paths]
    for path in paths.values():
        with reading(path, "a CIFAR batch", REPLACE), path.open("rb") as file:
            data = file.read(_LARGEST_BATCH)
        yield path, data
    if not absent:
        return
    remote = Remote(
        torchvision_class.filename,
        (torchvision_class.url.rpartition("/")[0],),
        torchvision_class.tgz_md5,
    )
    (path,) = obtain(config, "", [remote], f" It is needed for {', '.join(absent)}.")
    with reading(path, "CIFAR's archive", REPLACE), tarfile.open(path) as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if name in absent and member.isfile() and (content := archive.extractfile(member)):
                absent.remove(name)
                yield path / name, content.read(_LARGEST_BATCH)
        if absent:
            raise ValueError(f"it has no {absent[0]}")


def _load(dataset: str, labels: str, config: DataConfig) -> dict[str, Labelled]:
    """Load torchvision's data set of this name. `labels` is the key of its batches' labels."""
    from torchvision import datasets

    torchvision_class = getattr(datasets, dataset)
    checksums = dict(torchvision_class.train_list + torchvision_class.test_list)
    batches = {}
    for path, data in _batch_files(config, torchvision_class, list(checksums)):
        if md5(io.BytesIO(data)) != checksums[path.name]:  # a pickle can run code
            raise UserError(
                f"{path} is damaged or not {dataset}'s: its checksum is wrong. {REPLACE}"
            )
        batches[path.name] = pickle.loads(data, encoding="latin1")
    return {
        split: Labelled(
            np.concatenate([batches[name]["data"] for name, _ in files]).reshape(-1, 3, 32, 32),
            np.concatenate([batches[name][labels] for name, _ in files]),
        )
        for split, files in (
            ("train", torchvision_class.train_list),
            ("test", torchvision_class.test_list),
        )
    }


CIFAR10 = Source(partial(_load, "CIFAR10", "labels"), tuple(_TEN.split()), (3, 32, 32))
CIFAR100 = Source(partial(_load, "CIFAR100", "fine_labels"), tuple(_HUNDRED.split()), (3, 32, 32))
