"""Compiling a loop once, and running its tasks on PyTorch's own threads.

A second pool of threads would fight PyTorch's for the cores. Threads take tasks as they come free,
and each task writes its own part of the output, so results depend on neither their timing nor
their number.
"""

import ctypes
import hashlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from torch import Tensor

from capsctl.ops.backends.numba.disk_cache import load_or_compile
from capsctl.ops.backends.numba.lanes import LANES, Array, inline, intrinsic, repeat, store

log = logging.getLogger(__name__)

# Numba notices a change to one file only, and a loop is made of several.
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def _find_openmp() -> int:
    """The address of the function that starts PyTorch's threads, or 0."""
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
    return ctypes.cast(start, ctypes.c_void_p).value or 0


_OPENMP = _find_openmp()


@intrinsic
def _take(_: Any, counters: Any, which: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw(
            "add", builder.gep(data, values[1:]), values[1].type(1), "seq_cst"
        )

    return types.int64(counters, types.int64), lower


@intrinsic
def _on_each_thread(typing: Any, openmp: Any, threads: Any, function: Any, argument: Any) -> Any:
    """`function(argument)`, through OpenMP's `void start(void (*)(void *), void *, threads, 0)`."""
    call = function.get_call_type(typing, (argument,), {})

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        slot = cgutils.alloca_once_value(builder, values[3])
        worker = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [slot.type]), "worker")
        worker.linkage = "internal"
        inner = ir.IRBuilder(worker.append_basic_block())
        compiled = function.dispatcher.get_compile_result(call)
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(inner, compiled.fndesc, call, [inner.load(*worker.args)])
        inner.ret_void()
        given = [worker, slot, builder.trunc(values[1], cgutils.int32_t), cgutils.int32_t(0)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.void(openmp, threads, function, argument), lower


_body: Any = None  # each loop gets copies of the next two functions that see its own


def _work(job: Any) -> None:
    counters, tasks, arguments = job
    thread, task = _take(counters, 0), _take(counters, 1)
    while task < tasks:
        _body(task, thread, *arguments)
        task = _take(counters, 1)


def _start(openmp: int, threads: int, job: Any) -> None:
    if openmp:
        _on_each_thread(openmp, threads, _work, job)
    else:
        _work(job)


class _Announcer(event.Listener):
    said = False

    def on_start(self, _: object) -> None:
        if not _Announcer.said:
            _Announcer.said = True
            log.info("Compiling kernels for this processor. They are kept for later runs.")

    def on_end(self, _: object) -> None:
        pass


@cache
def _compile(body: Callable[..., None], kinds: tuple[Any, ...]) -> Callable[..., None]:
    arguments = [
        types.Array(numba.from_dtype(kind[0]), kind[1], "A") if isinstance(kind, tuple) else
        types.int64
        for kind in kinds
    ]  # fmt: skip
    job = types.Tuple([types.int64[::1], types.int64, types.Tuple(arguments)])
    scope = globals() | {"_body": inline(body)}
    scope["_work"] = inline(FunctionType(_work.__code__, scope))
    start = FunctionType(_start.__code__, scope)
    # A file for each, as processes that compile at once can mix up those that share one.
    digest = hashlib.sha256(_SOURCE + repr((kinds, LANES)).encode()).hexdigest()[:12]
    start.__qualname__ = f"{body.__name__}_{digest}"
    with event.install_listener("numba:compile", _Announcer()):
        return load_or_compile(start, (types.int64, types.int64, job))


def loop(body: Callable[..., None]) -> Callable[..., None]:
    """`body(task, thread, *arguments)` -> `run(tasks, *arguments)`, of arrays and integers."""

    def run(tasks: int, *arguments: Any) -> None:
        arguments = tuple(x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments)
        kinds = tuple((x.dtype, x.ndim) if isinstance(x, np.ndarray) else int for x in arguments)
        start, job = _compile(body, kinds), (np.zeros(2, np.int64), tasks, arguments)
        threads = torch.get_num_threads()
        if _OPENMP or threads == 1:
            return start(_OPENMP, threads, job)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: start(0, 1, job), range(threads)))

    return run


def empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def scratch(*shape: int) -> Tensor:
    """Vectors for each thread to work in: [threads, *shape, LANES]."""
    return empty(torch.get_num_threads(), *shape, LANES)


def blocks_of(count: int) -> int:
    return -(-count // LANES)


def to_lanes(x: Tensor, fill: float = 0) -> Tensor:
    """[..., X] -> [X / LANES, ..., LANES], with `fill` in the spare lanes."""
    if spare := -x.shape[-1] % LANES:
        x = torch.nn.functional.pad(x, (0, spare), value=fill)
    return x.unflatten(-1, (-1, LANES)).movedim(-2, 0).contiguous()


def from_lanes(x: Tensor, count: int) -> Tensor:
    return x.movedim(0, -2).flatten(-2)[..., :count]


@loop
def _number(task: int, thread: int, out: Array) -> None:
    store(out, (task,), repeat(task))


def try_out() -> None:
    """Raises if loops cannot be compiled or run here."""
    _number(3, out := empty(3, LANES))
    if out[:, -1].tolist() != [0, 1, 2]:
        raise RuntimeError("a test loop gave a wrong result")
