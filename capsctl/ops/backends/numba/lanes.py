"""A vector of `LANES` float32 numbers for Numba, and the only LLVM that the loops see.

Vectors have `+ - * /`, with each other and with plain numbers. In memory, a vector is the last
axis of an array. Nothing here checks an index.

An `@intrinsic` is called like a function, but it runs while Numba compiles. It is given the types
of its arguments, and returns a signature and a function, `lower`, that emits the instructions.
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

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)

# The decorator of every helper that a loop calls. It turns off Numba's reference counts, so that a
# view of an array costs nothing.
inline: Any = numba.njit(  # type: ignore[call-overload]
    forceinline=True,
    _nrt=False,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


class _VectorType(types.Type):
    """The type that Numba gives to a vector."""


_VECTOR = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The rule that tells Numba to hold a vector as one LLVM value."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _broadcast(builder: Any, value: Any) -> Any:
    """Emit a vector that has one LLVM number in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, None))


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Emit the arguments of a call as vectors, with each plain number repeated in all lanes."""
    vectors = []
    for value, value_type in zip(values, signature.args, strict=True):
        if value_type != _VECTOR:
            value = _broadcast(builder, context.cast(builder, value, value_type, types.float32))
        vectors.append(value)
    return vectors


def _call_llvm(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    """Emit a call of the LLVM function with this name and type of result."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)


def _define_arithmetic(symbols: tuple[Callable[..., Any], ...], instruction: str) -> None:
    """Teach Numba that these Python operators, applied to vectors, are one LLVM instruction."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _as_vectors(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])  # fuses a * b + c

    class Typing(AbstractTemplate):
        def generic(self, argument_types: tuple[Any, ...], keywords: Any) -> Any:
            return _VECTOR(*argument_types) if _VECTOR in argument_types else None

    for symbol in symbols:
        infer_global(symbol)(Typing)
        for pair in ((_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)):
            lower_builtin(symbol, *pair)(lower)


_define_arithmetic((operator.add, operator.iadd), "fadd")
_define_arithmetic((operator.sub, operator.isub), "fsub")
_define_arithmetic((operator.mul, operator.imul), "fmul")
_define_arithmetic((operator.truediv,), "fdiv")


def _on_vectors(build: Callable[..., Any], *given: Any, result: Any = _VECTOR) -> tuple[Any, Any]:
    """Return the signature and `lower` of an intrinsic that works on vectors.

    `given` are its arguments' types. `build` emits its instructions, and gets every argument as a
    vector, even one that was a plain number.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *_as_vectors(context, builder, signature, values))

    return result(*given), lower


@intrinsic
def repeat(_: Any, number: Any) -> Vector:
    """Return a vector with this number in every lane."""
    return _on_vectors(lambda builder, x: x, number)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Vector:
    """Return `then if a > b else otherwise`, lane by lane."""

    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _on_vectors(build, a, b, then, otherwise)


@intrinsic
def total(_: Any, x: Vector) -> Any:
    """Return the sum of a vector's lanes, as one number."""

    def build(builder: Any, x: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        start = ir.FloatType()(-0.0)
        return _call_llvm(builder, name, ir.FloatType(), start, x, fastmath=["reassoc"])

    return _on_vectors(build, x, result=types.float32)


@intrinsic
def _round(_: Any, x: Vector) -> Vector:
    """Round each lane to the nearest whole number."""
    return _on_vectors(
        lambda builder, x: _call_llvm(builder, f"llvm.rint.v{LANES}f32", _FLOATS, x), x
    )


@intrinsic
def _two_to(_: Any, whole: Vector) -> Vector:
    """Return 2 to the power of each lane, which must be a whole number."""

    def build(builder: Any, whole: Any) -> Any:
        # A float32 keeps its exponent, plus 127, above the 23 bits of its fraction.
        exponent = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS([127] * LANES))
        return builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANES)), _FLOATS)

    return _on_vectors(build, whole)


@inline
def exp(x: Vector) -> Vector:
    """Return e^x for x <= 0, but at least e^-50, as processors slow down on far smaller numbers."""
    x = if_above(-50, x, -50, x)
    # e^x = 2^whole * e^rest, where `rest` is small enough for a short Taylor series.
    # The two constants are 1 / ln 2 and ln 2.
    whole = _round(if_above(x, -50, x, -50) * 1.44269504)  # a NaN has no integer
    rest = x - whole * 0.69314718
    series = repeat(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + coefficient
    return series * _two_to(whole)


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address of `array[index]`, where those are a call's first two arguments."""
    array_type, index_types = signature.args[:2]
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index_types, strict=True)
    index = [context.cast(builder, part, part_type, types.intp) for part, part_type in parts]
    index += [cgutils.intp_t(0)] * (array_type.ndim - len(index))  # the rest of the axes start at 0
    array = context.make_array(array_type)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


@intrinsic
def load(_: Any, array: Array, index: Any) -> Vector:
    """Read the vector at an index of all axes but the last. A full index repeats one number."""

    def lower(context: Any, builder: Any, *call: Any) -> Any:
        pointer = _pointer(context, builder, *call)
        if len(index) == array.ndim:
            return _broadcast(builder, builder.load(pointer))
        return builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)

    return _VECTOR(array, index), lower


@intrinsic
def store(_: Any, array: Array, index: Any, x: Vector) -> Any:
    """Write a vector at an index of all axes but the last, or starting from a full index."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)

    return types.void(array, index, _VECTOR), lower


@intrinsic
def prefetch(_: Any, array: Array, index: Any) -> Any:
    """Ask for the memory of a vector that is needed soon. The index may lie past the end."""

    def lower(context: Any, builder: Any, *call: Any) -> None:
        start = builder.bitcast(_pointer(context, builder, *call), cgutils.voidptr_t)
        for line in range(0, 4 * LANES, 64):  # a cache line has 64 bytes
            place = builder.gep(start, [cgutils.intp_t(line)])
            hints = map(cgutils.int32_t, (0, 2, 1))  # to read, into the second-level cache, data
            _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, *hints)

    return types.void(array, index), lower


@intrinsic
def swapped(_: Any, array: Array) -> Array:
    """Return a view with the first two axes exchanged. NumPy's own ways would allocate."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        for field in ("shape", "strides"):
            first, second, *rest = cgutils.unpack_tuple(builder, getattr(view, field))
            setattr(view, field, cgutils.pack_array(builder, [second, first, *rest]))
        return view._getvalue()

    return array(array), lower


def _lower_masked(is_store: bool, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a load or a store of only the first `count` lanes, a call's third argument."""
    pointer = builder.bitcast(_pointer(context, builder, signature, values), _FLOATS.as_pointer())
    count = _broadcast(builder, builder.trunc(values[2], cgutils.int32_t))
    mask = builder.icmp_signed("<", _INTEGERS(list(range(LANES))), count)
    place = (pointer, cgutils.int32_t(4), mask)  # 4 is the alignment, in bytes
    if is_store:
        _call_llvm(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), values[3], *place)
        return None
    zeros = _FLOATS(None)
    return _call_llvm(builder, f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, *place, zeros)


@intrinsic
def _load_first(_: Any, array: Array, index: Any, count: Any) -> Vector:
    """Read `count` numbers into a vector's first lanes, with zeros in the others."""
    return _VECTOR(array, index, types.intp), partial(_lower_masked, False)


@intrinsic
def _store_first(_: Any, array: Array, index: Any, count: Any, x: Vector) -> Any:
    """Write only the first `count` lanes of a vector."""
    return types.void(array, index, types.intp, _VECTOR), partial(_lower_masked, True)


@inline
def load_channels(channels: Array, block: int) -> Vector:
    """Read the vector with number `block` from a contiguous row, with zeros past the row's end."""
    start = block * LANES
    if start + LANES <= len(channels):
        return _load_first(channels, (start,), LANES)
    return _load_first(channels, (start,), len(channels) - start)


@inline
def store_channels(channels: Array, block: int, x: Vector) -> None:
    """Write the vector with number `block` into a contiguous row, as far as the row goes."""
    start = block * LANES
    if start + LANES <= len(channels):
        store(channels, (start,), x)
    else:
        _store_first(channels, (start,), len(channels) - start, x)
