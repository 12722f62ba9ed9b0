"""CIFAR-10's Python version, from its folder or straight from its archive.

The address and the checksums are torchvision's. Nothing is extracted, so a read-only folder works.
"""

import pickle
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, find_local, md5_of, obtain
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.errors import UserError
from capsctl.files import reading

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_LARGEST_BATCH = 64 * 1024**2  # the real ones have 30 MB


def _batch_files(config: DataConfig, names: list[str]) -> Iterator[tuple[Path, bytes]]:
    from torchvision.datasets import CIFAR10

    paths = {name: find_local(config, CIFAR10.base_folder, name) for name in names}
    absent = [name for name, path in paths.items() if path is None]
    for path in filter(None, paths.values()):
        with reading(path, "a CIFAR-10 batch", REPLACE), path.open("rb") as file:
            data = file.read(_LARGEST_BATCH)
        yield path, data
    if not absent:
        return
    remote = Remote(CIFAR10.filename, (CIFAR10.url.rpartition("/")[0],), CIFAR10.tgz_md5)
    (path,) = obtain(config, "", [remote], f" It is needed for {', '.join(absent)}.")
    with reading(path, "CIFAR-10's archive", REPLACE), tarfile.open(path) as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if name in absent and member.isfile() and (content := archive.extractfile(member)):
                absent.remove(name)
                yield path / name, content.read(_LARGEST_BATCH)
        if absent:
            raise ValueError(f"it has no {absent[0]}")


def load(config: DataConfig) -> dict[str, Labelled]:
    from torchvision.datasets import CIFAR10

    checksums = dict(CIFAR10.train_list + CIFAR10.test_list)
    batches = {}
    for path, data in _batch_files(config, list(checksums)):
        if md5_of([data]) != checksums[path.name]:  # a pickle can run code: trust only the original
            raise UserError(
                f"{path} is damaged or not CIFAR-10's: its checksum is wrong. {REPLACE}"
            )
        batches[path.name] = pickle.loads(data, encoding="latin1")
    return {
        split: Labelled(
            np.concatenate([batches[name]["data"] for name, _ in files]).reshape(-1, 3, 32, 32),
            np.concatenate([batches[name]["labels"] for name, _ in files]),
        )
        for split, files in (("train", CIFAR10.train_list), ("test", CIFAR10.test_list))
    }
