"""numba types for eight doubles, and their arithmetic. Scalars broadcast.

LLVM maps a vector to one AVX-512 register, two of AVX2 or four of NEON. The width is the same
everywhere, so every sum is reduced in the same order and has the same bits.

`Lanes` are eight consecutive entries of one session's array. A `Batch` is the same scalar of eight
sessions, and can replace a float. So a kernel that steps through its arrays by `get_width`, and
selects with `masks.where`, compiles both for one session and for a batch of sessions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

LANES = 8
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)

Lanes = Any
Real = Any
"""A float, or a `Batch` with one for each session."""


class VectorType(types.Type):
    def can_convert_from(self, typing_context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


LANES_TYPE, BATCH_TYPE = VectorType("Lanes"), VectorType("Batch")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, DOUBLES)


def find_vector_type(*operands: Any) -> Any:
    """The type of a lane-wise result, or None if no operand is a vector."""
    return next((vector for vector in (BATCH_TYPE, LANES_TYPE) if vector in operands), None)


def shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def splat(builder: Any, value: Any) -> Any:
    """A vector as it is, or a scalar in every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    if isinstance(value.type, ir.IntType) and value.type.width > 1:
        value = builder.sitofp(value, ir.DoubleType())
    undefined = ir.VectorType(value.type, LANES)(ir.Undefined)
    first = builder.insert_element(undefined, value, ir.IntType(32)(0))
    return shuffle(builder, first, [0] * LANES)


@lower_cast(types.Number, VectorType)
def _cast_scalar(context: Any, builder: Any, source: Any, destination: Any, value: Any) -> Any:
    return splat(builder, context.cast(builder, value, source, types.float64))


def lower_lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *(splat(builder, value) for value in arguments))

    return generate


def register_binary_operator(
    operation: Any, emit: Callable[..., Any], get_result_type: Any = find_vector_type
) -> None:
    type_callable(operation)(lambda _: lambda a, b: get_result_type(a, b))
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(operation, *pair)(lower_lanewise(emit))


def register_unary_operator(operation: Any, emit: Callable[..., Any]) -> None:
    type_callable(operation)(lambda _: lambda value: find_vector_type(value))
    lower_builtin(operation, VectorType)(lower_lanewise(emit))


register_binary_operator(operator.add, ir.IRBuilder.fadd)
register_binary_operator(operator.iadd, ir.IRBuilder.fadd)
register_binary_operator(operator.sub, ir.IRBuilder.fsub)
register_binary_operator(operator.mul, ir.IRBuilder.fmul)
register_binary_operator(operator.truediv, ir.IRBuilder.fdiv)
register_unary_operator(operator.neg, ir.IRBuilder.fneg)
