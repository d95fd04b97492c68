"""Raw pointers instead of arrays, inside the kernels.

A numba array is seven or more words, copied at every call, and every index is checked for being
negative. `borrow` replaces the arrays in a named tuple by pointers that are indexed the same way:
``vector[i]`` and ``matrix[i][j]``. Python allocates the arrays and keeps them alive.
"""

import math
import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from fractaldist.kernels.simd.vector_types import BATCH_TYPE, LANES

BATCH_DTYPE = np.dtype([("sessions", float, LANES)])
"""`borrow` turns an array of this type into a pointer to `Batch` values."""

Pointer = Any
Matrix = Any

_CACHE_LINE_BYTES = 64


def allocate_aligned(*shape: int, dtype: DTypeLike = float) -> np.ndarray:
    """Zeros, aligned to a cache line so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize // 8
    buffer = np.zeros(size + _CACHE_LINE_BYTES // 8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // 8
    return buffer[offset : offset + size].view(dtype).reshape(shape)


def as_contiguous(values: np.ndarray) -> np.ndarray:
    """A writable C-contiguous float64 array, so that an entry point has one signature."""
    return np.require(values, float, ["C", "W"])


class MatrixType(types.Type):
    def __init__(self, row: Any) -> None:
        super().__init__(f"Matrix({row.dtype})")
        self.row = row


ROW, BATCH_ROW = types.CPointer(types.float64), types.CPointer(BATCH_TYPE)
MATRIX = MatrixType(ROW)


@register_model(MatrixType)
class _MatrixModel(models.StructModel):
    def __init__(self, manager: Any, matrix_type: Any) -> None:
        super().__init__(manager, matrix_type, [("data", matrix_type.row), ("width", types.intp)])


@type_callable(operator.getitem)
def _type_row(context: Any) -> Any:
    return lambda matrix, index: matrix.row if isinstance(matrix, MatrixType) else None


@lower_builtin(operator.getitem, MatrixType, types.Integer)
def _lower_row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, width = cgutils.unpack_tuple(builder, arguments[0], 2)
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(data, [builder.mul(index, width)], inbounds=True)


def _get_borrowed_type(owner: Any) -> Any:
    if isinstance(owner, types.BaseNamedTuple):
        return types.NamedTuple([_get_borrowed_type(item) for item in owner], owner.instance_class)
    if not isinstance(owner, types.Array):
        return owner
    assert owner.layout == "C"
    assert owner.ndim in (1, 2)
    row = BATCH_ROW if isinstance(owner.dtype, types.Record) else types.CPointer(owner.dtype)
    return row if owner.ndim == 1 else MatrixType(row)


def _emit_borrow(context: Any, builder: Any, owner: Any, value: Any) -> Any:
    if isinstance(owner, types.BaseNamedTuple):
        values = cgutils.unpack_tuple(builder, value, len(owner))
        items = [_emit_borrow(context, builder, *pair) for pair in zip(owner, values, strict=True)]
        return context.make_tuple(builder, _get_borrowed_type(owner), items)
    if not isinstance(owner, types.Array):
        return value
    array = context.make_array(owner)(context, builder, value)
    data = array.data
    if isinstance(owner.dtype, types.Record):
        data = builder.bitcast(data, context.get_value_type(BATCH_ROW))
    if owner.ndim == 1:
        return data
    width = builder.extract_value(array.shape, 1)
    return cgutils.make_anonymous_struct(builder, [data, width])


@intrinsic
def borrow(typing_context: Any, owner: Any) -> Any:
    """An array as a pointer, or a named tuple with every array in it as one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_borrow(context, builder, owner, arguments[0])

    return _get_borrowed_type(owner)(owner), generate


@intrinsic
def offset_pointer(typing_context: Any, pointer: Any, start: Any) -> Any:
    """``pointer[start:]``"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]], inbounds=True)

    return pointer(pointer, types.intp), generate


@intrinsic
def as_doubles(typing_context: Any, pointer: Any) -> Any:
    """A batch's array as doubles. Entry i of a lane has the index `LANES * i + lane`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(ROW))

    return ROW(BATCH_ROW), generate


@intrinsic(prefer_literal=True)
def replace_field(typing_context: Any, owner: Any, field: Any, value: Any) -> Any:
    """`NamedTuple._replace` for one field, which numba lacks. The type must not change."""
    if not isinstance(field, types.StringLiteral):
        return None
    index = owner.fields.index(field.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_value(arguments[0], arguments[2], index)

    return owner(owner, field, owner[index]), generate
