"""A vector of `LANES` float32 numbers for Numba, and the only LLVM that the loops see.

Vectors have `+ - * /`, with each other and with plain numbers. In memory, a vector is the last
axis of an array. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

# Two of the processor's registers, so that each number that is broadcast is used twice.
LANES = 32 if "+avx512f" in binding.get_host_cpu_features().flatten() else 16

Array = Any  # a NumPy array, with any strides
Vector = Any
intrinsic: Any = numba.extending.intrinsic  # callers leave out the first parameter

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

# For what a loop calls. Without reference counts, a view of an array costs nothing.
inline: Any = numba.njit(  # type: ignore[call-overload]
    forceinline=True,
    _nrt=False,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("Vector")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, None))


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        x if kind == _VECTOR else _repeat(builder, context.cast(builder, x, kind, types.float32))
        for x, kind in zip(values, signature.args, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)


def _define_arithmetic(symbols: tuple[Callable[..., Any], ...], instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _vectors(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])  # fuses a * b + c

    class Typing(AbstractTemplate):
        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            return _VECTOR(*kinds) if _VECTOR in kinds else None

    for symbol in symbols:
        infer_global(symbol)(Typing)
        for pair in ((_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)):
            lower_builtin(symbol, *pair)(lower)


_define_arithmetic((operator.add, operator.iadd), "fadd")
_define_arithmetic((operator.sub, operator.isub), "fsub")
_define_arithmetic((operator.mul, operator.imul), "fmul")
_define_arithmetic((operator.truediv,), "fdiv")


def _on_vectors(build: Callable[..., Any], *given: Any, result: Any = _VECTOR) -> tuple[Any, Any]:
    """An intrinsic whose numbers are repeated into vectors."""
    return result(*given), lambda context, builder, *rest: build(
        builder, *_vectors(context, builder, *rest)
    )


@intrinsic
def repeat(_: Any, number: Any) -> Vector:
    return _on_vectors(lambda builder, x: x, number)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Vector:
    """Lane by lane, `then if a > b else otherwise`."""

    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _on_vectors(build, a, b, then, otherwise)


@intrinsic
def if_nan(_: Any, x: Vector, otherwise: Vector) -> Vector:
    """`x` where it is NaN, which a comparison would hide."""

    def build(builder: Any, x: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_unordered("!=", x, x), x, otherwise)

    return _on_vectors(build, x, otherwise)


@intrinsic
def total(_: Any, x: Vector) -> Any:
    def build(builder: Any, x: Any) -> Any:
        name, start = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(-0.0)
        return _call(builder, name, ir.FloatType(), start, x, fastmath=["reassoc"])

    return _on_vectors(build, x, result=types.float32)


@intrinsic
def _nearest(_: Any, x: Vector) -> Vector:
    return _on_vectors(lambda builder, x: _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, x), x)


@intrinsic
def _two_to(_: Any, whole: Vector) -> Vector:
    def build(builder: Any, whole: Any) -> Any:
        exponent = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS([127] * LANES))
        return builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANES)), _FLOATS)

    return _on_vectors(build, whole)


@inline
def exp(x: Vector) -> Vector:
    """For x <= 0. It stops at e^-50, as processors slow down on far smaller numbers."""
    x = if_above(-50, x, -50, x)
    whole = _nearest(if_above(x, -50, x, -50) * 1.44269504)  # a NaN has no integer
    rest = x - whole * 0.69314718
    series = repeat(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + coefficient
    return series * _two_to(whole)


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """To `array[index]`, for the first two arguments."""
    kind, kinds = signature.args[:2]
    parts = zip(cgutils.unpack_tuple(builder, values[1]), kinds, strict=True)
    index = [context.cast(builder, part, own, types.intp) for part, own in parts]
    index += [cgutils.intp_t(0)] * (kind.ndim - len(index))
    array = context.make_array(kind)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, kind, array, index)


@intrinsic
def load(_: Any, array: Array, index: Any) -> Vector:
    """The vector at an index of all axes but the last; or, at a full index, one number repeated."""

    def lower(context: Any, builder: Any, *call: Any) -> Any:
        pointer = _pointer(context, builder, *call)
        if len(index) == array.ndim:
            return _repeat(builder, builder.load(pointer))
        return builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)

    return _VECTOR(array, index), lower


@intrinsic
def store(_: Any, array: Array, index: Any, x: Vector) -> Any:
    """Also at a full index, where the vector starts."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)

    return types.void(array, index, _VECTOR), lower


@intrinsic
def prefetch(_: Any, array: Array, index: Any) -> Any:
    """Asks for the memory of a vector that is needed soon. The index may lie past the end."""

    def lower(context: Any, builder: Any, *call: Any) -> None:
        start = builder.bitcast(_pointer(context, builder, *call), cgutils.voidptr_t)
        for line in range(0, 4 * LANES, 64):
            place = builder.gep(start, [cgutils.intp_t(line)])
            hints = map(cgutils.int32_t, (0, 2, 1))  # to read, into the second-level cache, data
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *hints)

    return types.void(array, index), lower


@intrinsic
def swapped(_: Any, array: Array) -> Array:
    """A view with the first two axes exchanged. NumPy's own ways would allocate."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        for field in ("shape", "strides"):
            first, second, *rest = cgutils.unpack_tuple(builder, getattr(view, field))
            setattr(view, field, cgutils.pack_array(builder, [second, first, *rest]))
        return view._getvalue()

    return array(array), lower


def _masked(is_store: bool, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = builder.bitcast(_pointer(context, builder, signature, values), _FLOATS.as_pointer())
    count = _repeat(builder, builder.trunc(values[2], cgutils.int32_t))
    mask = builder.icmp_signed("<", _INTEGERS(list(range(LANES))), count)
    name, place = f"llvm.masked.%s.v{LANES}f32.p0", (pointer, cgutils.int32_t(4), mask)
    if is_store:
        return _call(builder, name % "store", ir.VoidType(), values[3], *place) and None
    return _call(builder, name % "load", _FLOATS, *place, _FLOATS(None))


@intrinsic
def _load_first(_: Any, array: Array, index: Any, count: Any) -> Vector:
    return _VECTOR(array, index, types.intp), partial(_masked, False)


@intrinsic
def _store_first(_: Any, array: Array, index: Any, count: Any, x: Vector) -> Any:
    return types.void(array, index, types.intp, _VECTOR), partial(_masked, True)


@inline
def load_channels(channels: Array, block: int) -> Vector:
    """One block of a contiguous run of any length, with zeros past its end."""
    start = block * LANES
    if start + LANES <= len(channels):
        return _load_first(channels, (start,), LANES)
    return _load_first(channels, (start,), len(channels) - start)


@inline
def store_channels(channels: Array, block: int, x: Vector) -> None:
    start = block * LANES
    if start + LANES <= len(channels):
        store(channels, (start,), x)
    else:
        _store_first(channels, (start,), len(channels) - start, x)
