"""Every command on a stand-in for a GPU: `second_device.py DATA_ROOT MODEL...` prints its faults.

The device's tensors hold CPU data but obey CUDA's rules: they mix with no CPU tensor but a scalar,
and are no NumPy arrays. Within a training step, reading a value or copying from the host is a fault
too. It cannot show what `is_cuda` branches, autocast or graph capture do.
"""

import json
import sys
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.utils._device
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten = torch.ops.aten
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READING = {aten._local_scalar_dense, aten.nonzero, aten.bincount, aten.equal, aten.masked_select}
READING |= {aten._unique2, aten.is_nonzero}
faults, counts = set(), {"operations": 0, "open steps": 0}


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def _lazy_init(self):
        pass


backend_registration._setup_privateuseone_for_python_backend("standin", Backend())
DEVICE = torch.device("standin:0")


def fault_in_step(kind):
    if counts["open steps"]:
        ours = [
            frame for frame in traceback.extract_stack() if "capsctl" in Path(frame.filename).parts
        ]
        faults.add(f"{kind} at {Path(ours[-1].filename).name}:{ours[-1].lineno}")


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, local):
        layout = {"strides": local.stride(), "storage_offset": local.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, local.shape, dtype=local.dtype, device=DEVICE, **layout
        )
        self.local = local
        return self

    def __repr__(self):
        return f"Remote({self.local})"

    def __deepcopy__(self, memo):
        twin = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        twin._is_param = getattr(self, "_is_param", False)
        return twin

    def tolist(self):
        fault_in_step("a read")
        return self.local.tolist()

    def numpy(self, **options):
        raise TypeError("a tensor on the device is no NumPy array")

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


class Factories(TorchDispatchMode):
    """Operations such as `zeros(device=...)` have no `Remote` among their arguments."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


def check_rules(op, args, tensors, arrives):
    remote = [t for t in tensors if isinstance(t, Remote)]
    host = [t for t in tensors if not isinstance(t, Remote) and t.dim()]
    if op in COPIES:
        if len(remote) < len(tensors) or not arrives:
            fault_in_step("a copy")
    elif op in INDEXING:
        if not isinstance(args[0], Remote):
            raise RuntimeError("indices on the device, into a tensor on the CPU")
        if host or any(index is not None and index.dtype == torch.bool for index in args[1]):
            fault_in_step("a copy or a mask")
    elif remote and host:
        raise RuntimeError(f"{op} was given tensors on two devices")
    if op in READING:
        fault_in_step("a read")


def tree_map(change, tree):
    """PyTorch's own would take half of the tour's time."""
    if isinstance(tree, dict):
        return {key: tree_map(change, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)([tree_map(change, value) for value in tree])
    return change(tree)


def dispatch(op, args, kwargs):
    tensors = []
    tree_map(lambda leaf: isinstance(leaf, torch.Tensor) and tensors.append(leaf), (args, kwargs))
    remote = {id(t.local): t for t in tensors if isinstance(t, Remote)}
    target = kwargs.get("device")
    arrives = bool(remote) if target is None else torch.device(target).type == DEVICE.type
    if not remote and not arrives:
        return op(*args, **kwargs)
    counts["operations"] += 1
    check_rules(op.overloadpacket, args, tensors, arrives)
    plain, options = tree_map(lambda t: t.local if isinstance(t, Remote) else t, (args, kwargs))
    if target is not None and arrives:
        options["device"] = torch.device("cpu")
    with torch._C._DisableAutocast():
        result = op(*plain, **options)
    if op is aten.copy_.default:
        return args[0]

    def sent(local):
        if not isinstance(local, torch.Tensor) or not arrives:
            return local
        if local.dtype == torch.float64:
            faults.add(f"float64, which Apple's GPUs lack, from {op}")
        if not (op._schema.is_mutable and id(local) in remote):
            return Remote(local)
        changed = remote[id(local)]
        is_same = (changed.shape, changed.stride()) == (local.shape, local.stride())
        return changed if is_same else return_and_correct_aliasing(op, args, kwargs, Remote(local))

    return tree_map(sent, result)


def from_numbers(make):
    """These copy to the device below the dispatcher, so they go by way of the CPU."""

    def tensor(*arguments, device=None, **options):
        is_remote = device is not None and torch.device(device).type == DEVICE.type
        return (
            make(*arguments, **options).to(DEVICE)
            if is_remote
            else make(*arguments, device=device, **options)
        )

    return tensor


def tour(root, name):
    from helpers import SMALL_MODELS, cli, digit_sets, digits, write_images

    images = write_images(Path("images"), 255 - digits("train", 30)[0], digits("train", 30)[1] % 3)
    np.savez("sets.npz", **dict(zip(("images", "labels"), digit_sets(60, classes=3), strict=True)))
    modern = "train.optimizer=muon train.average_decay=0.9 data.balance=weights tta.shift=1"
    modern += (
        " data.augment.rotate=9 data.augment.erase=0.2 data.augment.flip=true data.val_fraction=0.2"
    )
    modern += " " + " ".join(SMALL_MODELS["fast"])
    narrow = " ".join(SMALL_MODELS["capsnet"])
    variants = {
        "own": f"data.path={images} {modern}",
        "multi-label": f"data.path=sets.npz data.multi_label=true {modern}",
        "multimnist": f"data.name=multimnist runtime.kernels=tuned {narrow}",
    }
    settings = variants[name].split() if name in variants else SMALL_MODELS[name]
    small = "data.train_limit=12 data.test_limit=3 train.batch_size=4 train.max_steps=2"
    small += f" train.refit_steps={int(name == 'multi-label')}"
    cli(
        "train",
        "demo",
        f"data.root={root}",
        *small.split(),
        *settings,
        "--run-dir",
        name,
        figures=True,
    )
    cli("train", "--resume", name, "train.max_steps=3")
    cli(
        "eval", name, name, "--predictions", "p.csv", "--attack", "fgsm", "--eps", 0.1, "--scramble"
    )
    cli("predict", name, images / "0", "--preview", "p.png")
    with mock.patch("capsctl.analysis.occlusion._PLACES", 2):
        cli("explain", name, images / "0/0000.png")
    cli("export", name, "--out", "m.safetensors")
    config = json.loads(Path(name, "results.json").read_text())["config"]
    if "routing_iterations" in config["model"] or "routing" in config["model"]:
        cli("inspect", name, "--limit", 2)
    if "decoder" in config["model"]:
        cli("reconstruct", name, "--count", 2)
        cli("perturb-dims", name, "--step", 0.25, "--out", "p.gif")


def autoencoder_tour(name):
    from helpers import SMALL_AUTOENCODERS, cli

    small = "data.train_limit=12 data.test_limit=3 train.batch_size=4 train.max_steps=1"
    preset = "scae/svhn" if name == "scae" else "scae/constellations"
    data = ["data.name=mnist-sample"] * (name == "scae")
    cli("train", preset, *data, *SMALL_AUTOENCODERS[name], *small.split(), "--run-dir", name)
    cli("reconstruct", name, "--count", 2)
    if name == "scae":
        cli("inspect", name)
        cli("perturb-dims", name, "--step", 2.5, "--axes", "principal", "--out", "p.gif")


def poses_tour(name):
    from helpers import SMALL_AUTOENCODERS, cli

    small = "data.train_limit=12 data.test_limit=3 train.batch_size=4 train.max_steps=1"
    if name == "transforming":
        start = ["transforming/mnist", "data.name=mnist-sample", "model.motion=affine"]
    else:
        start = ["canonical/digits", "data.val_fraction=0.002"]
    cli("train", *start, *SMALL_AUTOENCODERS[name], *small.split(), "--run-dir", name)
    cli("reconstruct", name, "--count", 2)
    cli("inspect", name, "--index", 0)


def signals_tour():
    from waves import waves

    from helpers import cli

    np.savez("waves.npz", **dict(zip(("signals", "labels"), waves(), strict=True)))
    small = "model.widths=[8,8] data.test_limit=3 train.batch_size=4 train.max_steps=1"
    cli("train", "signals", "data.path=waves.npz", *small.split(), "--run-dir", "signals")
    cli("reconstruct", "signals", "--count", 2)


def main(root, *names):
    from capsctl.analysis.pose import AMOUNTS
    from capsctl.training.step import TrainingStep

    step = TrainingStep.__call__

    def watched(self, *batch):
        with mock.patch.dict(counts, {"open steps": 1}):
            return step(self, *batch)

    torch.autograd.set_multithreading_enabled(False)
    torch.utils._device._device_constructors()  # it must list the real `torch.tensor`
    new_tensor = torch.Tensor.new_tensor
    with (
        mock.patch("capsctl.runtime.devices.choose_device", lambda name: DEVICE),
        mock.patch("capsctl.figures.canvas.render"),  # drawing is slow, and sees only NumPy arrays
        mock.patch.dict(AMOUNTS, {kind: amounts[:1] for kind, amounts in AMOUNTS.items()}),
        mock.patch.object(TrainingStep, "__call__", watched),
        mock.patch.object(torch, "tensor", from_numbers(torch.tensor)),
        mock.patch.object(
            Remote, "new_tensor", lambda self, x: new_tensor(self.local, x).to(DEVICE)
        ),
        Factories(),
    ):
        for name in names:
            if name == "faulty":
                with mock.patch("capsctl.models.cnn.plain_output", peeking):
                    tour(root, "cnn")
            elif name in ("scae", "constellation"):
                autoencoder_tour(name)
            elif name in ("transforming", "canonical"):
                poses_tour(name)
            elif name == "signals":
                signals_tour()
            else:
                tour(root, name)
    print(json.dumps({"faults": sorted(faults), "operations": counts["operations"]}))


def peeking(logits, spec):
    from capsctl.models import plain_output

    return plain_output(logits - (0 if logits.is_meta else float(logits.detach().max())), spec)


if __name__ == "__main__":
    main(*sys.argv[1:])
