import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from capsctl import ops
from capsctl.ops.kernels import Policy

from helpers import relative_error

triton = pytest.importorskip("triton", reason="Triton ships with PyTorch's CUDA builds for Linux")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_kernel_matches_its_reference(device):
    script = Path(__file__).with_name("triton_parity.py")
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    done = subprocess.run(
        [sys.executable, script, device], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    shares_of_the_tolerance = list(map(float, done.stdout.split()))
    assert len(shares_of_the_tolerance) == 13
    assert all(0 < share < 1 for share in shares_of_the_tolerance), shares_of_the_tolerance


@pytest.mark.gpu
def test_routing_takes_more_blocks_of_images_than_a_grids_second_axis_holds():
    """`ConvCapsules` makes an image of every window, so a few large pictures are millions."""
    u = torch.randn(128 * 65_536 + 1, 2, 4, device="cuda", requires_grad=True)
    weight = torch.randn(2, 2, 4, 4, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        found = ops.dynamic_routing(u, weight, 2, kernels=Policy(triton=True))[-999:]
    expected = ops.dynamic_routing(u[-999:], weight, 2, kernels="reference")
    gradients = [torch.autograd.grad(v.sum(), u)[0] for v in (found, expected)]
    assert relative_error(found, expected) < 0.03 and relative_error(*gradients) < 0.03


def capsnet_kernels():
    """Each kernel, its settings for CapsNet on MNIST, and its tensors in half precision."""
    from capsctl.ops.backends.triton import patches, routing, strided

    def for_routing(tile):
        variant = {"HAS_PRIORS": False, "NONE_OF_THE_ABOVE": False}
        return variant | routing.settings_for((1152, 8, 10, 16), tile)

    def geometry(side, channels, outputs, stride):
        sizes = {"H": side, "W": side, "C": channels, "OH": outputs, "OW": outputs, "OUT": 256}
        return sizes | {"K": 9, "STRIDE": stride, "PADDING": 0}

    first = geometry(28, 1, 20, 1) | {"RELU": True}
    return [
        (routing.forward_kernel, for_routing(routing.FORWARD), "U W"),
        (routing.backward_kernel, for_routing(routing.BACKWARD), "U W DU DW"),
        (strided.input_gradient_kernel, geometry(20, 256, 6, 2) | strided.TILE, "GRAD WEIGHT DX"),
        (patches.forward_kernel, first | {"HAS_BIAS": True} | patches.FORWARD, "X WEIGHT Y"),
        (patches.backward_kernel, first | patches.BACKWARD, "X GRAD Y"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(5))
def test_it_compiles_for_an_h100_and_spills_no_registers(number, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel, settings, halves = capsnet_kernels()[number]
    constants = {name: value for name, value in settings.items() if name in kernel.arg_names}
    options = {name: value for name, value in settings.items() if name not in constants}
    types = dict.fromkeys(halves.split(), "*bf16") | dict.fromkeys(constants, "constexpr")
    types |= dict.fromkeys(["B", "CHILDREN", "PIXELS"], "i32")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    hints = {  # as a launch gives them
        (at,): [["tt.divisibility", 16]]
        for at, argument in enumerate(kernel.arg_names)
        if argument not in constants
    }
    source = ASTSource(kernel, signature, constants, hints)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
    assert compiled.metadata.shared < 99 * 1024  # what a consumer's card has
    Path("kernel.cubin").write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "kernel.cubin"]
    )
    assert b" STACK:0 " in usage
