"""Comparisons and selection, which replace branches in a kernel that also compiles for a batch."""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from fractaldist.kernels.simd.vector_types import (
    BATCH_TYPE,
    LANES,
    find_vector_type,
    lower_lanewise,
    register_binary_operator,
    splat,
)

Mask = Any
"""A bool, or one for each lane. It supports `&`, `|` and `~`."""

_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _MaskType(types.Type):
    def __init__(self, vector_type: Any) -> None:
        super().__init__(f"{vector_type}Mask")
        self.vector_type = vector_type

    def can_convert_from(self, typing_context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Boolean) else None


@lower_cast(types.Boolean, _MaskType)
def _cast_flag(context: Any, builder: Any, source: Any, destination: Any, flag: Any) -> Any:
    return splat(builder, flag)


@register_model(_MaskType)
class _MaskModel(models.PrimitiveModel):
    def __init__(self, manager: Any, mask_type: Any) -> None:
        super().__init__(manager, mask_type, _FLAGS)


def _get_comparison_type(a: Any, b: Any) -> Any:
    vector_type = find_vector_type(a, b)
    return vector_type and _MaskType(vector_type)


def _emit_comparison(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(symbol, a, b)


for _operation, _symbol in {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
}.items():
    register_binary_operator(
        _operation, functools.partial(_emit_comparison, _symbol), _get_comparison_type
    )


def _find_mask_type(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, _MaskType)), None)


for _operation, _emit in {operator.and_: ir.IRBuilder.and_, operator.or_: ir.IRBuilder.or_}.items():
    type_callable(_operation)(lambda _: lambda a, b: _find_mask_type(a, b))
    for _pair in (_MaskType, _MaskType), (_MaskType, types.Boolean), (types.Boolean, _MaskType):
        lower_builtin(_operation, *_pair)(lower_lanewise(_emit))

type_callable(operator.invert)(lambda _: lambda mask: _find_mask_type(mask))
lower_builtin(operator.invert, _MaskType)(lower_lanewise(ir.IRBuilder.not_))


@intrinsic
def where(typing_context: Any, mask: Any, a: Any, b: Any) -> Any:
    """``a if mask else b`` in each lane."""
    if not isinstance(mask, _MaskType):
        result = typing_context.unify_types(a, b)
        return result(types.boolean, result, result), lambda _, builder, __, values: builder.select(
            *values
        )
    result = mask.vector_type
    return result(mask, result, result), lower_lanewise(ir.IRBuilder.select)


@intrinsic
def is_any(typing_context: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (flags,) = arguments
        is_scalar = flags.type != _FLAGS
        return (
            flags
            if is_scalar
            else cgutils.is_true(builder, builder.bitcast(flags, ir.IntType(LANES)))
        )

    return types.boolean(mask), generate


def _get_lane_addresses(builder: Any, pointer: Any, indices: Any) -> list[Any]:
    """For each lane, the address of its entry, or of entry 0 if its index is negative."""
    zeros = splat(builder, ir.DoubleType()(0))
    indices = builder.select(builder.fcmp_ordered("<", indices, zeros), zeros, indices)
    indices = builder.fptosi(indices, ir.VectorType(ir.IntType(32), LANES))
    addresses = []
    for lane in map(ir.IntType(32), range(LANES)):
        entry = builder.gep(pointer, [builder.extract_element(indices, lane)])
        addresses.append(builder.gep(builder.bitcast(entry, ir.DoubleType().as_pointer()), [lane]))
    return addresses


@intrinsic
def gather(typing_context: Any, pointer: Any, index: Any) -> Any:
    """``pointer[index]``, where each session has an index. A negative one reads entry 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if index != BATCH_TYPE:
            return builder.load(builder.gep(arguments[0], [arguments[1]]))
        values = arguments[1]
        for lane, address in enumerate(_get_lane_addresses(builder, *arguments)):
            values = builder.insert_element(values, builder.load(address), ir.IntType(32)(lane))
        return values

    return pointer.dtype(pointer, index), generate


@intrinsic
def scatter(typing_context: Any, pointer: Any, index: Any, value: Any) -> Any:
    """``pointer[index] = value``, for the sessions of a batch whose index is not negative."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, indices, values = arguments
        if index != BATCH_TYPE:
            builder.store(values, builder.gep(pointer, [indices]))
            return context.get_dummy_value()
        for lane, address in enumerate(_get_lane_addresses(builder, pointer, indices)):
            lane_index, value = (
                builder.extract_element(v, ir.IntType(32)(lane)) for v in (indices, values)
            )
            is_skipped = builder.fcmp_ordered("<", lane_index, ir.DoubleType()(0))
            builder.store(builder.select(is_skipped, builder.load(address), value), address)
        return context.get_dummy_value()

    return types.none(pointer, index, pointer.dtype), generate
