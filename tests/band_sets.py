"""Generated images and scenes with many bands, and the ways in which people save them."""

import h5py
import numpy as np
import scipy.io
import tifffile

SMALL = ["model.widths=[8,8]", "model.strides=[2,1]", "model.primary_types=2"]
SMALL += ["model.decoder_widths=[4]", "train.refit_steps=0", "train.batch_size=16"]
STEADY = ["data.augment.translate=0", "data.augment.rotate=0", "data.augment.scale=0"]


def tiles(count=60, bands=6, size=(12, 14)):
    """uint16 [N,H,W,bands] of three classes, which differ by a few counts in the last band alone.

    Each band has a level of its own, so one scale for all, or 8 bits, would hide the classes.
    """
    random, labels = np.random.default_rng(0), np.arange(count) % 3
    images = np.linspace(500, 60_000, bands) + random.integers(0, 3000, (count, *size, bands))
    images[..., -1] = 60_000 + 3 * labels[:, None, None] + random.integers(0, 3, (count, *size))
    return images.astype(np.uint16), labels


def save_arrays(path, **arrays):
    """Save named arrays as the suffix says. A name that ends in 73.mat gets MATLAB's HDF5 form."""
    if path.name.endswith("73.mat"):
        with h5py.File(path, "w", userblock_size=512) as file:
            file.update({name: np.atleast_2d(array).T for name, array in arrays.items()})
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    elif path.suffix == ".mat":
        scipy.io.savemat(path, arrays)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        np.savez(path, **arrays)
    return path


def save_cube(path, cube):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, cube, photometric="minisblack", planarconfig="contig")
    elif path.suffix == ".npy":
        np.save(path, cube)
    else:
        save_arrays(path, cube=cube)
    return path


def write_tiles(folder, images, labels, suffix=".tif"):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_cube(folder / f"class{label}" / f"{number:03}{suffix}", image)
    return folder


def scene(size=(48, 54), bands=10, field=6):
    """int16 [H,W,bands] of square fields with a spectrum for each crop, and their map [H,W].

    The crops are 1, 2 and 5, and 0 marks fields without a label.
    """
    random = np.random.default_rng(0)
    fields = random.integers(0, 4, (size[0] // field + 1, size[1] // field + 1))
    crops = np.kron(fields, np.ones((field, field), int))[: size[0], : size[1]]
    spectra = random.integers(1000, 5000, (4, bands))
    cube = spectra[crops] + random.normal(0, 60, (*size, bands))
    return cube.astype(np.int16), np.array([0, 1, 2, 5], np.uint8)[crops]
