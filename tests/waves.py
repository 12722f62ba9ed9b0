"""Generated signals, and a network for them that trains in a moment."""

from pathlib import Path

import numpy as np
from scipy.io import wavfile

TINY_SIGNALS = ["signals", "model.widths=[8,8]", "model.primary_types=2", "model.class_dim=4"]
TINY_SIGNALS += ["train.batch_size=16", "train.max_steps=3", "train.refit_steps=0"]
TINY_SIGNALS += ["model.decoder_widths=[8]", "runtime.kernels=reference"]


def waves(count=60, channels=1, length=48, classes=2, seed=0):
    """Noisy sines [N,C,L] in any phase, whose frequency is their class; and the classes [N]."""
    random, labels = np.random.default_rng(seed), np.arange(count) % classes
    phases = random.uniform(0, 2 * np.pi, (count, channels, 1))
    angles = 0.3 * (1 + 2 * labels[:, None, None]) * np.arange(length) + phases
    signals = np.sin(angles) + 0.1 * random.normal(size=angles.shape)
    return signals.round(4).astype(np.float32), labels


def write_recordings(folder, signals, labels, suffix=".npy"):
    """Write each signal [C,L] into the folder of its class, in the format of `suffix`."""
    for number, (signal, label) in enumerate(zip(signals, labels, strict=True)):
        path = Path(folder, str(label), f"{number:03}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".wav":
            wavfile.write(path, 8000, signal.T)
        elif suffix == ".csv":
            header = ",".join(["time", *"xyz"[: len(signal)]])
            cells = np.column_stack([np.arange(signal.shape[1]) / 50, *signal])
            np.savetxt(path, cells, "%.4f", ",", header=header, comments="")
        else:
            np.save(path, signal)
    return Path(folder)


def write_rows(path, rows, separator=",", header=None):
    lines = [separator.join(map(str, row)) for row in ([header] if header else []) + list(rows)]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")
    return path
