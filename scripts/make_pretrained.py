"""`make pretrained`: train the models that ship in the package, and store them there.

They learn from MNIST's training set less the packaged sample's test digits, which come from it.
The stored config names that sample, so that they draw and score unseen digits without a download.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import capsctl
from capsctl.config import load_config, with_overrides
from capsctl.data.loading import fingerprint, load_dataset
from capsctl.data.sources.mnist import FILES, MNIST, load_sample
from capsctl.run import pretrained
from capsctl.run.checkpoint import save_checkpoint

# Narrow enough for 3 MB each. The decoder that they train with is small, as it is then refitted.
RECIPES = {
    "mnist": ["train.epochs=5", "train.lr=6e-3", "runtime.precision=auto"],
    "multimnist": [
        "model.widths=[24,48,64,64,96,96]",
        "model.decoder_widths=[128,128]",
        "model.primary_types=8",
        "train.epochs=10",
    ],
}


def write_mnist_less_the_sample(root: Path) -> None:
    """Write MNIST's four files under `root`, without the sample's test digits."""
    config = load_config("fast/mnist").data
    splits = MNIST.load(config)
    held_out = {image.tobytes() for image in load_sample(config)["test"].images}
    (images, labels), test = splits["train"], splits["test"]
    kept = np.array([image.tobytes() not in held_out for image in images])
    assert (~kept).sum() >= len(held_out)
    arrays = images[kept, 0], labels[kept], test.images[:, 0], test.labels
    folder = root / "MNIST" / "raw"
    folder.mkdir(parents=True)
    for name, array in zip(FILES, arrays, strict=True):
        # An IDX header has the type (8 is bytes), the number of axes, and their sizes.
        header = np.array([0x800 + array.ndim, *array.shape], ">u4")
        (folder / name).write_bytes(header.tobytes() + array.astype(np.uint8).tobytes())


def store(run: capsctl.Run, name: str) -> None:
    """Save a run's best checkpoint in the package, as `pretrained/<name>`."""
    trained = run.best()
    portable = ["data.root=null", "runtime.threads=null", f"data.name={name}-sample"]
    config = with_overrides(trained.config, *portable)
    sample = load_dataset(config.data, config.seed).splits["train"]
    # Half precision halves the files. Biases, norms and the whitening's axes are small, and stay.
    packaged = replace(
        trained,
        config=config,
        spec=trained.spec.model_copy(update={"fingerprint": fingerprint(sample)}),
        weights={n: w.half() if w.dim() > 1 else w for n, w in trained.weights.items()},
        refitted={n: w if n.startswith("axes") else w.half() for n, w in trained.refitted.items()},
        training={},
    )
    save_checkpoint(packaged, pretrained.file_of(f"pretrained/{name}"))


def main() -> None:
    """Train and store the models that are named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    for name in parser.parse_args().names:
        with tempfile.TemporaryDirectory() as root:
            write_mnist_less_the_sample(Path(root))
            run = capsctl.train(f"fast/{name}", [f"data.root={root}", *RECIPES[name]])
        store(run, name)


if __name__ == "__main__":
    main()
