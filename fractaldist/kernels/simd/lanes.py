"""The intrinsics for the vectors of `vector_types`."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fractaldist.kernels.simd.vector_types import (
    BATCH_TYPE,
    DOUBLES,
    LANES,
    LANES_TYPE,
    find_vector_type,
    lower_lanewise,
    register_unary_operator,
    shuffle,
    splat,
)

_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


def pad_to_lanes(count: int) -> int:
    """`count` rounded up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


def _get_loaded_type(pointer: Any) -> Any:
    return BATCH_TYPE if pointer.dtype == BATCH_TYPE else LANES_TYPE


@intrinsic
def get_width(typing_context: Any, pointer: Any) -> Any:
    """The number of entries that `load` reads: `LANES` of one session, or 1 of a batch."""
    width = ir.IntType(64)(1 if pointer.dtype == BATCH_TYPE else LANES)
    return types.intp(pointer), lambda *_: width


@intrinsic
def zeros_like(typing_context: Any, pointer: Any) -> Any:
    """A vector of zeros, of the type that `load` returns for `pointer`."""
    return _get_loaded_type(pointer)(pointer), lambda *_: DOUBLES([0.0] * LANES)


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    return LANES_TYPE(types.float64), lower_lanewise(lambda builder, vector: vector)


def _get_address(builder: Any, pointer: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [start], inbounds=True), DOUBLES.as_pointer())


@intrinsic
def load(typing_context: Any, pointer: Any, start: Any) -> Any:
    """``pointer[start : start + get_width(pointer)]``"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_address(builder, *arguments), align=8, typ=DOUBLES)

    return _get_loaded_type(pointer)(pointer, types.intp), generate


@intrinsic
def store(typing_context: Any, pointer: Any, start: Any, value: Any) -> Any:
    """``pointer[start : start + get_width(pointer)] = value``"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(splat(builder, arguments[2]), _get_address(builder, *arguments[:2]), align=8)
        return context.get_dummy_value()

    return types.none(pointer, types.intp, value), generate


def _create_llvm_call(name: str) -> Callable[..., Any]:
    """An emitter of calls to the LLVM intrinsic `name`, for vectors or scalars."""

    def emit(builder: Any, *values: Any) -> Any:
        value_type = values[0].type
        symbol = f"llvm.{name}.v{LANES}f64" if value_type == DOUBLES else f"llvm.{name}.f64"
        prototype = ir.FunctionType(value_type, [value_type] * len(values))
        function = cgutils.get_or_insert_function(builder.module, prototype, symbol)
        return builder.call(function, values)

    return emit


def _create_select(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


_emit_fma, _emit_minimum, _emit_maximum = (
    _create_llvm_call("fma"),
    _create_select("<"),
    _create_select(">"),
)

register_unary_operator(abs, _create_llvm_call("fabs"))
register_unary_operator(math.sqrt, _create_llvm_call("sqrt"))


def _define_lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The signature and the lowering of an operation on vectors, or else on floats."""
    if vector_type := find_vector_type(*operands):
        return vector_type(*operands), lower_lanewise(emit)
    scalars = types.float64(*[types.float64] * len(operands))
    return scalars, lambda context, builder, signature, arguments: emit(builder, *arguments)


@intrinsic
def copysign(typing_context: Any, magnitude: Any, sign: Any) -> Any:
    return _define_lanewise(_create_llvm_call("copysign"), magnitude, sign)


@intrinsic
def heaviside(typing_context: Any, value: Any) -> Any:
    """1 in the lanes that are above 0, and 0 in the others."""

    def emit(builder: Any, value: Any) -> Any:
        zeros, ones = DOUBLES([0.0] * LANES), DOUBLES([1.0] * LANES)
        return builder.select(builder.fcmp_ordered(">", value, zeros), ones, zeros)

    return _define_lanewise(emit, value)


@intrinsic
def minimum(typing_context: Any, a: Any, b: Any) -> Any:
    return _define_lanewise(_emit_minimum, a, b)


@intrinsic
def maximum(typing_context: Any, a: Any, b: Any) -> Any:
    return _define_lanewise(_emit_maximum, a, b)


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c with one rounding, for lanes or scalars."""
    return _define_lanewise(_emit_fma, a, b, c)


@intrinsic
def clip(typing_context: Any, value: Any, limit: Any) -> Any:
    """Each lane clamped to ± limit."""

    def emit(builder: Any, value: Any, high: Any) -> Any:
        return _emit_maximum(builder, _emit_minimum(builder, value, high), builder.fneg(high))

    return _define_lanewise(emit, value, limit)


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def to_bits(typing_context: Any, value: Any) -> Any:
    """A double's bits as an integer: NumPy's `view`, with no function to compile."""
    return types.int64(types.float64), _reinterpret


@intrinsic
def from_bits(typing_context: Any, bits: Any) -> Any:
    return types.float64(types.int64), _reinterpret


def _lower_shifted_add(bit: int) -> Callable[..., Any]:
    def emit(builder: Any, value: Any, low_bits: Any) -> Any:
        shifted = builder.shl(builder.bitcast(low_bits, _INTEGERS), _INTEGERS([bit] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(value, _INTEGERS), shifted), DOUBLES)

    return lower_lanewise(emit)


@intrinsic
def add_to_exponent(typing_context: Any, value: Any, low_bits: Any) -> Any:
    """value · 2^k, for the integer k stored in the lowest bits of each lane of `low_bits`."""
    return value(value, low_bits), _lower_shifted_add(52)


@intrinsic
def negate_if_odd(typing_context: Any, value: Any, low_bits: Any) -> Any:
    """value · (−1)^k, for the integer k in the lowest bits of each lane of `low_bits`."""
    return value(value, low_bits), _lower_shifted_add(63)


@intrinsic
def evaluate_polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Σ c_k x^k for a tuple of c, by second-order Horner, which halves the dependency chain."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, square = arguments[0], builder.fmul(arguments[0], arguments[0])
        terms = [splat(builder, c) for c in cgutils.unpack_tuple(builder, arguments[1])]
        even, odd = (
            functools.reduce(lambda high, c: _emit_fma(builder, high, square, c), reversed(half))
            for half in (terms[::2], terms[1::2])
        )
        return _emit_fma(builder, odd, x, even)

    return x(x, coefficients), generate


def _reduce_by_halves(builder: Any, vector: Any, lanes: int) -> Any:
    """Add the upper half of `vector` to the lower until `lanes` lanes are left."""
    while (half := vector.type.count // 2) >= lanes:
        lower = shuffle(builder, vector, list(range(half)))
        vector = builder.fadd(lower, shuffle(builder, vector, list(range(half, 2 * half))))
    return vector


@intrinsic
def reduce_sum(typing_context: Any, value: Any) -> Any:
    """The sum of a session's entries: of all the lanes, or in a batch of each lane alone."""
    if value == BATCH_TYPE:
        return value(value), lower_lanewise(lambda builder, vector: vector)

    def emit(builder: Any, vector: Any) -> Any:
        return builder.extract_element(_reduce_by_halves(builder, vector, 1), ir.IntType(32)(0))

    return types.float64(LANES_TYPE), lower_lanewise(emit)


def _reduce_each(builder: Any, vectors: list[Any]) -> Any:
    """A vector with the `reduce_sum` of each of four or eight vectors, bit for bit."""
    count = len(vectors)
    vectors = [_reduce_by_halves(builder, vector, count) for vector in vectors]
    mask_type = ir.VectorType(ir.IntType(32), count)
    while half := len(vectors) // 2:
        lower = [i for i in range(2 * count) if not i & half]
        masks = mask_type(lower), mask_type([i + half for i in lower])
        vectors = [
            builder.fadd(*(builder.shuffle_vector(*pair, mask) for mask in masks))
            for pair in itertools.batched(vectors, 2, strict=True)
        ]
    return vectors[0]


@intrinsic
def reduce_rows(typing_context: Any, pointer: Any, start: Any) -> Any:
    """In lane k, the `reduce_sum` of the k-th vector from ``pointer[start]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _get_address(builder, *arguments)
        addresses = (builder.gep(first, [ir.IntType(32)(k)]) for k in range(LANES))
        return _reduce_each(
            builder, [builder.load(address, align=8, typ=DOUBLES) for address in addresses]
        )

    return LANES_TYPE(pointer, types.intp), generate


@intrinsic
def accumulate_sums(
    typing_context: Any, row: Any, next_row: Any, start: Any, factor: Any, vectors: Any
) -> Any:
    """Add `factor` times the `reduce_sum` of four or eight vectors to a tile of two rows."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *rows, start, factor, vectors = arguments
        factor, parts = splat(builder, factor), cgutils.unpack_tuple(builder, vectors)
        columns = list(range(len(parts) // 2))
        if row.dtype == BATCH_TYPE:
            parts = [builder.fmul(factor, part) for part in parts]
            offsets = [builder.add(start, start.type(k)) for k in columns]
        else:
            sums = builder.fmul(shuffle(builder, factor, columns * 2), _reduce_each(builder, parts))
            parts = [
                shuffle(builder, sums, [k + shift for k in columns]) for shift in (0, len(columns))
            ]
            offsets = [start]
        for (pointer, offset), part in zip(itertools.product(rows, offsets), parts, strict=True):
            address = builder.bitcast(builder.gep(pointer, [offset]), part.type.as_pointer())
            builder.store(
                builder.fadd(builder.load(address, align=8, typ=part.type), part), address, 8
            )
        return context.get_dummy_value()

    return types.none(row, next_row, types.intp, types.float64, vectors), generate
