import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton", reason="Triton ships with PyTorch's CUDA builds for Linux")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_variant_matches_the_reference(device):
    script = Path(__file__).with_name("triton_parity.py")
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    done = subprocess.run(
        [sys.executable, script, device], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    errors = list(map(float, done.stdout.split()))
    assert len(errors) == 12 and all(error < 1e-4 for error in errors)


@pytest.mark.parametrize("name", ["forward_kernel", "backward_kernel"])
@pytest.mark.parametrize("options", [False, True])
def test_it_compiles_for_an_h100_and_spills_no_registers(name, options, tmp_path, monkeypatch):
    """For CapsNet's shape, with the hints that a launch gives of what is a multiple of 16."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from capsctl.ops.backends import routing_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(routing_triton, name)
    constants = {"J": 10, "HAS_PRIORS": options, "SPARE": options}
    constants |= routing_triton.block_sizes(8, 16)
    signature = dict.fromkeys(kernel.arg_names, "*fp32")
    signature |= dict.fromkeys(["CHILDREN", "D", "E", "B"], "i32")
    signature |= dict.fromkeys(constants, "constexpr")
    hints = {
        (at,): [["tt.divisibility", 16]]
        for at, argument in enumerate(kernel.arg_names)
        if argument != "D" and argument not in constants
    }
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, hints),
        target=GPUTarget("cuda", 90, 32),
        options=routing_triton.BACKWARD_OPTIONS if name == "backward_kernel" else {},
    )
    assert compiled.metadata.shared < 227 * 1024
    Path("kernel.cubin").write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "kernel.cubin"]
    )
    assert b" STACK:0 " in usage
