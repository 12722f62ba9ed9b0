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
def test_it_compiles_for_an_h100(name, options, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from capsctl.ops.backends import routing_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(routing_triton, name)
    constants = {"J": 10, "HAS_PRIORS": options, "SPARE": options} | routing_triton.block_sizes(
        8, 16
    )
    signature = dict.fromkeys(kernel.arg_names, "*fp32")
    signature |= dict.fromkeys(["CHILDREN", "D", "E", "B"], "i32") | dict.fromkeys(
        constants, "constexpr"
    )
    compiled = triton.compile(
        ASTSource(kernel, signature, constants), target=GPUTarget("cuda", 90, 32)
    )
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert compiled.metadata.shared < 227 * 1024
