"""Small files in each data set's true format, made from the packaged digits."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
from scipy.io import savemat

from capsctl.data.sources import mnist, smallnorb

from helpers import digits

COUNT = 60


def idx_bytes(array):
    return struct.pack(f">BBBB{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, zipped=True):
    folder.mkdir(parents=True, exist_ok=True)
    arrays = (*digits("train", COUNT), *digits("test", COUNT))
    for name, array in zip(mnist.FILES, arrays, strict=True):
        data = idx_bytes(array)
        (folder / (name + ".gz" * zipped)).write_bytes(gzip.compress(data) if zipped else data)


def colour_digits(split):
    """[N,32,32,3], with different channels and off centre, so that no mix-up of axes can hide."""
    images, labels = digits(split, COUNT)
    padded = np.pad(images, ((0, 0), (0, 4), (3, 1)))
    return np.stack([padded, padded // 2, 255 - padded], axis=-1), labels


def write_cifar(root, monkeypatch, archive=False):
    from torchvision.datasets import CIFAR10

    files = {}
    for split, names in (
        ("train", [f"data_batch_{n}" for n in range(1, 6)]),
        ("test", ["test_batch"]),
    ):
        images, labels = colour_digits(split)
        rows = images.transpose(0, 3, 1, 2).reshape(COUNT, 3072)  # all red, then green, then blue
        for name, part in zip(names, np.array_split(range(COUNT), len(names)), strict=True):
            files[name] = pickle.dumps({"data": rows[part], "labels": labels[part].tolist()}, 2)
        checksums = [[name, hashlib.md5(files[name]).hexdigest()] for name in names]
        monkeypatch.setattr(CIFAR10, f"{split}_list", checksums)
    if not archive:
        (root / CIFAR10.base_folder).mkdir(parents=True)
        for name, data in files.items():
            (root / CIFAR10.base_folder / name).write_bytes(data)
        return
    with tarfile.open(root / CIFAR10.filename, "w:gz") as tar:
        for name, data in (files | {"../../escaped": b"x"}).items():
            member = tarfile.TarInfo(f"{CIFAR10.base_folder}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    monkeypatch.setattr(
        CIFAR10, "tgz_md5", hashlib.md5((root / CIFAR10.filename).read_bytes()).hexdigest()
    )


def write_cifar100(root, monkeypatch):
    from torchvision.datasets import CIFAR100

    (root / CIFAR100.base_folder).mkdir(parents=True)
    for split in ("train", "test"):
        images, labels = colour_digits(split)
        content = {
            "data": images.transpose(0, 3, 1, 2).reshape(COUNT, 3072),
            "fine_labels": (11 * labels).tolist(),
            "coarse_labels": labels.tolist(),
        }
        (root / CIFAR100.base_folder / split).write_bytes(data := pickle.dumps(content, 2))
        monkeypatch.setattr(CIFAR100, f"{split}_list", [[split, hashlib.md5(data).hexdigest()]])


def write_emnist(folder, part, archive):
    """As NIST stores it: column by column, and with the letters counted from 1."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for split in ("train", "test"):
        images, labels = digits(split, COUNT)
        for kind, array in (
            ("images-idx3", images.transpose(0, 2, 1)),
            ("labels-idx1", labels + np.uint8(17 if part == "letters" else 37)),
        ):
            files[f"emnist-{part}-{split}-{kind}-ubyte.gz"] = gzip.compress(idx_bytes(array))
    with zipfile.ZipFile(folder / ("gzip.zip" if archive else "unused.zip"), "w") as zipped:
        for name, data in files.items():
            zipped.writestr(f"gzip/{name}", data) if archive else (folder / name).write_bytes(data)


def write_svhn(root):
    for split in ("train", "test"):
        images, labels = colour_digits(split)
        content = {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10)[:, None]}
        savemat(root / f"{split}_32x32.mat", content)


def affnist_digits():
    images, labels = digits("test", COUNT)
    return np.pad(images, ((0, 0), (1, 11), (9, 3))), labels


def write_affnist(folder, layout="test.mat.zip"):
    def mat(part):
        images, labels = (array[part] for array in affnist_digits())
        file = io.BytesIO()
        savemat(
            file, {"affNISTdata": {"image": images.reshape(-1, 1600).T, "label_int": labels[None]}}
        )
        return file.getvalue()

    folder.mkdir(parents=True, exist_ok=True)
    if layout == "test.mat":
        (folder / layout).write_bytes(mat(slice(None)))
        return
    with zipfile.ZipFile(folder / layout, "w") as archive:
        if layout == "test.mat.zip":
            archive.writestr("test.mat", mat(slice(None)))
        else:
            for number, part in enumerate(np.array_split(range(COUNT), 32), start=1):
                archive.writestr(f"test_batches/{number}.mat", mat(part))


def norb_bytes(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


def norb_arrays(split):
    """Every elevation with every azimuth. The first two pixels say which."""
    images, labels = digits(split, 162)
    large = np.pad(images.repeat(3, 1).repeat(3, 2), ((0, 0), (6, 6), (6, 6)))
    pairs = np.stack([large, np.roll(large, 2, axis=2)], axis=1)
    elevation, azimuth = np.divmod(np.arange(162), 18)
    pairs[:, 0, 0, 0], pairs[:, 0, 0, 1] = elevation, 2 * azimuth
    info = np.stack([0 * azimuth, elevation, 2 * azimuth, azimuth % 6], axis=1)
    return pairs, (labels % 5).astype("<i4"), info.astype("<i4")


def write_norb(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for remote, array in zip(
        smallnorb.REMOTES, (*norb_arrays("train"), *norb_arrays("test")), strict=True
    ):
        (folder / remote.name).write_bytes(gzip.compress(norb_bytes(array), 1))


def write_all(root, monkeypatch):
    write_idx(root / "MNIST/raw")
    write_idx(root / "FashionMNIST/raw")
    write_cifar(root, monkeypatch)
    write_svhn(root)
    write_affnist(root / "affNIST")
    write_norb(root / "smallNORB")
    return root
