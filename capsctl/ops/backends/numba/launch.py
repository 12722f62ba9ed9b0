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

from capsctl.arithmetic import divide_rounding_up
from capsctl.ops.backends.numba.disk_cache import load_or_compile
from capsctl.ops.backends.numba.lanes import LANES, Array, inline, intrinsic, repeat, store

log = logging.getLogger(__name__)

# Numba compiles a function anew only if its own file changed, but a loop is made of several. So a
# digest of all of them goes into each loop's name.
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def _find_openmp() -> int:
    """Return the address of the function that starts PyTorch's threads, or 0 if it has none."""
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
    return ctypes.cast(start, ctypes.c_void_p).value or 0


_OPENMP = _find_openmp()


@intrinsic
def _fetch_and_increment(_: Any, counters: Any, which: Any) -> Any:
    """Return `counters[which]` and add 1 to it, atomically, so no two threads get the same."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw(
            "add", builder.gep(data, values[1:]), values[1].type(1), "seq_cst"
        )

    return types.int64(counters, types.int64), lower


@intrinsic
def _on_each_thread(typing: Any, openmp: Any, threads: Any, function: Any, argument: Any) -> Any:
    """Call `function(argument)` on each of OpenMP's threads, and wait for them all.

    `openmp` is the address of `void start(void (*)(void *), void *, threads, flags)`.
    """
    call = function.get_call_type(typing, (argument,), {})

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # OpenMP wants a C function of one pointer, so emit a `worker` that unpacks the argument.
        slot = cgutils.alloca_once_value(builder, values[3])
        worker = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [slot.type]), "worker")
        worker.linkage = "internal"
        inner = ir.IRBuilder(worker.append_basic_block())
        compiled = function.dispatcher.get_compile_result(call)
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(inner, compiled.fndesc, call, [inner.load(*worker.args)])
        inner.ret_void()

        # Then call OpenMP by its address.
        given = [worker, slot, builder.trunc(values[1], cgutils.int32_t), cgutils.int32_t(0)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.void(openmp, threads, function, argument), lower


# `_compile` makes copies of the next two functions for each loop, in which this is the loop's body.
_body: Any = None


def _work(job: Any) -> None:
    """Run a job's tasks on this thread, one after another, until none is left."""
    counters, tasks, arguments = job
    thread = _fetch_and_increment(counters, 0)
    task = _fetch_and_increment(counters, 1)
    while task < tasks:
        _body(task, thread, *arguments)
        task = _fetch_and_increment(counters, 1)


def _start(openmp: int, threads: int, job: Any) -> None:
    """Run a job on OpenMP's threads, or on this one alone if `openmp` is 0."""
    if openmp:
        _on_each_thread(openmp, threads, _work, job)
    else:
        _work(job)


class _CompilingNotice(event.Listener):
    """A listener that explains the wait when Numba starts compiling, once in a process."""

    said = False

    def on_start(self, _: object) -> None:
        if not _CompilingNotice.said:
            _CompilingNotice.said = True
            log.info("Compiling kernels for this processor. They are kept for later runs.")

    def on_end(self, _: object) -> None:
        pass


def _numba_type(kind: Any) -> Any:
    """Return Numba's type for an argument's kind: `int`, or an array's (dtype, dimensions)."""
    if kind is int:
        return types.int64
    dtype, dimensions = kind
    return types.Array(numba.from_dtype(dtype), dimensions, "A")  # "A" allows any strides


@cache
def _compile(body: Callable[..., None], kinds: tuple[Any, ...]) -> Callable[..., None]:
    """Return `_start` as machine code, for this loop body and these kinds of arguments."""
    arguments = [_numba_type(kind) for kind in kinds]
    job = types.Tuple([types.int64[::1], types.int64, types.Tuple(arguments)])
    scope = globals() | {"_body": inline(body)}
    scope["_work"] = inline(FunctionType(_work.__code__, scope))
    start = FunctionType(_start.__code__, scope)
    # A file for each, as processes that compile at once can mix up those that share one.
    digest = hashlib.sha256(_SOURCE + repr((kinds, LANES)).encode()).hexdigest()[:12]
    start.__qualname__ = f"{body.__name__}_{digest}"
    with event.install_listener("numba:compile", _CompilingNotice()):
        return load_or_compile(start, (types.int64, types.int64, job))


def loop(body: Callable[..., None]) -> Callable[..., None]:
    """Decorate `body(task, thread, *arguments)`, so that it is called as `run(tasks, *arguments)`.

    The body then runs once for each task number below `tasks`, in parallel. `thread` numbers the
    thread that runs it, which picks its part of a `scratch` array. The arguments are tensors, NumPy
    arrays and integers; a float must be passed inside an array.
    """

    def run(tasks: int, *arguments: Any) -> None:
        arguments = tuple(x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments)
        kinds = tuple((x.dtype, x.ndim) if isinstance(x, np.ndarray) else int for x in arguments)
        start = _compile(body, kinds)
        counters = np.zeros(2, np.int64)  # the next thread's number, and the next task's
        job = (counters, tasks, arguments)
        threads = torch.get_num_threads()
        if _OPENMP or threads == 1:
            return start(_OPENMP, threads, job)
        # This PyTorch has no OpenMP to borrow, so Python's threads take the tasks.
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: start(0, 1, job), range(threads)))

    return run


def empty(*shape: int) -> Tensor:
    """Allocate a float32 tensor on the CPU, whatever PyTorch's defaults are."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def scratch(*shape: int) -> Tensor:
    """Allocate vectors for each thread to work in, as [threads, *shape, L]."""
    return empty(torch.get_num_threads(), *shape, LANES)


def blocks_of(count: int) -> int:
    """Return the number of vectors that it takes to hold `count` numbers."""
    return divide_rounding_up(count, LANES)


def to_lanes(x: Tensor, fill: float = 0) -> Tensor:
    """Cut the last axis of [...,X] into vectors [X/L,...,L], with `fill` in the unused lanes."""
    unused = blocks_of(x.shape[-1]) * LANES - x.shape[-1]
    if unused:
        x = torch.nn.functional.pad(x, (0, unused), value=fill)
    return x.unflatten(-1, (-1, LANES)).movedim(-2, 0).contiguous()


def from_lanes(x: Tensor, count: int) -> Tensor:
    """Undo `to_lanes`: join vectors [X/L,...,L] into [...,count]."""
    return x.movedim(0, -2).flatten(-2)[..., :count]


@loop
def _write_task_numbers(task: int, thread: int, out: Array) -> None:
    """Fill each row of `out` with its own number, as a trial of the whole machinery."""
    store(out, (task,), repeat(task))


def try_out() -> None:
    """Run a tiny loop, which raises an error if loops cannot be compiled or run here."""
    out = empty(3, LANES)
    _write_task_numbers(3, out)
    if out[:, -1].tolist() != [0, 1, 2]:
        raise RuntimeError("a test loop gave a wrong result")
