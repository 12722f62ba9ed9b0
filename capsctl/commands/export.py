"""`capsctl export`: a model for use without capsctl."""

import copy
import json
import logging
import warnings
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from capsctl import __version__
from capsctl.config import config_to_dict
from capsctl.data.kinds import kind_of
from capsctl.errors import RunError, first_line
from capsctl.figures.canvas import check_format
from capsctl.files import atomic_write, require
from capsctl.models import Network
from capsctl.nn import set_kernels
from capsctl.run.checkpoint import plain_tensors
from capsctl.run.trained import adjusted, open_checkpoint, open_run

log = logging.getLogger(__name__)

TOLERANCE = 1e-4
_ROUNDING_FACTOR = 4  # two engines' errors add up, and either may be the larger by chance
_CHECKED_BATCHES = (1, 7)


class _Deployed(nn.Module):
    """Maps prepared inputs, such as resized images in [0, 1], to the task's outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.task = network, network.task

    def named(self, images: Tensor) -> dict[str, Tensor]:
        """Give the outputs by their names. `forward` gives them in order, as ONNX needs."""
        return self.task.outputs(self.network, kind_of(self.network.spec).from_exported(images))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(images).values())


def export(run: Path, out: Path, settings: Sequence[str] = ()) -> None:
    """Write a run's model in the format that the name of `out` implies."""
    check_format(out, (".onnx", ".safetensors"))
    checkpoint, is_onnx = open_checkpoint(run), out.suffix.lower() == ".onnx"
    network = checkpoint.network(adjusted(checkpoint, settings)).requires_grad_(False)
    if is_onnx:
        kind_of(network.spec).require_files()
    if network.readout is not None and not checkpoint.readout:
        network = open_run(run, [*settings, "runtime.device=cpu"]).network  # which fits it
    content = _onnx(network) if is_onnx else _safetensors(network)
    with atomic_write(out) as file:
        file.write(content)
    if is_onnx:
        _write_script(network, out)


def _write_script(network: Network, model: Path) -> None:
    """Put beside an ONNX model the script that prepares its inputs, but over no file that differs.

    The user may have edited an earlier copy.
    """
    name = kind_of(network.spec).standalone_script
    if name is None:
        log.info(
            "No script comes with this kind of input. The model's metadata, under `preprocessing`, "
            "says how to prepare it."
        )
        return
    text = (resources.files("capsctl.data.kinds.standalone") / name).read_bytes()
    script = model.with_name(f"{model.stem}_predict.py")
    if script.is_dir() or (script.exists() and script.read_bytes() != text):
        log.warning(f"{script} exists, and was left as it is. Delete it to get a new script.")
        return
    with atomic_write(script) as file:
        file.write(text)
    log.info(f"To run it with capsctl's own preprocessing: python {script} {model} FILE ...")


def _metadata(network: Network) -> dict[str, str]:
    """Say, as texts, how to prepare the model's input and how to read its outputs."""
    preprocessing = kind_of(network.spec).preprocessing(network.config.data)
    facts = network.task.export_metadata() | {"preprocessing": preprocessing}
    texts = {name: json.dumps(value) for name, value in facts.items()}
    return texts | {"capsctl_version": __version__}


def _require(name: str) -> ModuleType:
    return require(name, "export", "Exporting")


def _safetensors(network: Network) -> bytes:
    """Pack the trained weights and the metadata, without any path of this computer."""
    config = config_to_dict(network.config)
    config["data"] |= {"root": None, "path": config["data"]["path"] and network.config.data.title}
    config["model"]["init_from"] = None  # another path on this disk
    metadata = _metadata(network) | {
        "config": json.dumps(config),
        "data": network.spec.model_dump_json(exclude={"doubts"}),
    }
    readout = network.readout.state_dict(prefix="readout.") if network.readout else {}
    weights = plain_tensors(network.trained_weights() | readout)
    return bytes(_require("safetensors.torch").save(weights, metadata))


def _onnx(network: Network) -> bytes:
    """Export the network with its metadata, if onnxruntime then gives the same outputs."""
    onnx = _require("onnx")
    _require("onnxruntime")
    _require("onnxscript")
    set_kernels(network, "reference")
    model, kind = _Deployed(network).eval(), kind_of(network.spec)
    axes = {0: torch.export.Dim("batch")}
    if not kind.has_fixed_size:
        axes |= {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                model,
                (kind.exported_example(2),),
                input_names=[kind.exported_name],
                output_names=list(model.named(kind.exported_example(1))),
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"PyTorch cannot export this model: {first_line(error)}.") from error
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:  # these hold stack traces, with the paths of this computer
        del node.metadata_props[:]
    onnx.helper.set_model_props(proto, _metadata(network))
    content = bytes(proto.SerializeToString())
    _check_against_pytorch(content, model)
    return content


def _largest_difference(model: _Deployed, other: Callable[[Tensor], dict[str, Tensor]]) -> float:
    """Give the most by which `other`'s outputs differ from the model's, on made-up inputs."""
    kind, differences = kind_of(model.network.spec), []
    for count in _CHECKED_BATCHES:
        images = kind.exported_example(count)
        theirs = other(images)
        for name, ours in model.named(images).items():
            scale = ours.abs().max() if name in model.task.outputs_with_units else 1
            differences.append((ours - theirs[name]).abs().max() / scale)
    return float(torch.stack(differences).max())


def _own_rounding(model: _Deployed) -> float:
    """Give the error of the model's outputs in float32, against a copy of it in float64."""
    exact = copy.deepcopy(model).double()
    return _largest_difference(model, lambda images: exact.named(images.double()))


def _check_against_pytorch(content: bytes, model: _Deployed) -> None:
    """Refuse an ONNX file if any output, asked for by its name, differs from the model's.

    Some models magnify rounding errors, as an autoencoder with tight clusters does. No engine can
    then agree with PyTorch more closely than PyTorch agrees with the exact answer.
    """
    engine = _require("onnxruntime").InferenceSession(content, providers=["CPUExecutionProvider"])
    input_name = kind_of(model.network.spec).exported_name
    names = [output.name for output in engine.get_outputs()]

    def run_onnx(images: Tensor) -> dict[str, Tensor]:
        arrays = engine.run(names, {input_name: images.numpy()})
        return dict(zip(names, map(torch.from_numpy, arrays), strict=True))

    largest = _largest_difference(model, run_onnx)
    # Both comparisons are false for NaN.
    if not (largest <= TOLERANCE or largest <= _ROUNDING_FACTOR * _own_rounding(model)):
        raise RunError(
            f"The ONNX model differs from PyTorch by {largest:.1e}, so it was not saved."
        )
    log.info(f"onnxruntime agrees with PyTorch within {largest:.1e} at batch sizes 1 and 7.")
