"""A SIMD vector of 32 floats as one value in Numba code.

Numba vectorises only long loops, and keeps their sums in memory. The router's loops run over a
switch's few next hops, so this module adds a vector type that LLVM holds in registers.

The rule is set by an array's number of axes. With three or more, its last axis has `VECTOR_SIZE`
floats, and `load` and `store` move a whole vector. With fewer, they move one float. Arithmetic,
`min` and `max` take any mix of the two, and `like` converts between them. So one function serves
whether the racks or the matrices are packed, and Numba compiles it once for each layout.

Nothing checks bounds or the length of the last axis: make such arrays with `aligned` or
`into_vectors`. The intrinsics use Numba's extension API, whose types are untyped, hence `Any`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

VECTOR_SIZE = 32
_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_SIZE)
_FAST = ("fast",)


def aligned(shape: tuple[int, ...], values: np.ndarray | float = 0.0) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to fetch."""
    size = math.prod(shape)
    room = np.empty(size + VECTOR_SIZE, np.float32)
    array = room[-room.ctypes.data // room.itemsize % VECTOR_SIZE :][:size].reshape(shape)
    array[:] = values
    return array


def into_vectors(values: np.ndarray) -> np.ndarray:
    """From [count, ...] to [blocks, ..., VECTOR_SIZE], padded with zeros."""
    (full, rest), inner = divmod(len(values), VECTOR_SIZE), values.shape[1:]
    blocks = aligned((full + (rest > 0), *inner, VECTOR_SIZE))
    vector_second = blocks.transpose(0, -1, *range(1, values.ndim))
    vector_second[:full] = values[: full * VECTOR_SIZE].reshape(full, VECTOR_SIZE, *inner)
    vector_second[full:, :rest] = values[full * VECTOR_SIZE :]
    return blocks


def out_of_vectors(array: np.ndarray, count: int) -> np.ndarray:
    """A copy as [count, n], whether the array is that already or is [blocks, n, VECTOR_SIZE]."""
    if array.ndim == 2:
        return array.copy()
    return array.transpose(0, 2, 1).copy().reshape(len(array) * VECTOR_SIZE, -1)[:count]


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR_TYPE = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _VECTOR)


def _item_type(array: Any) -> Any:
    return _VECTOR_TYPE if array.ndim > 2 else types.float32


def _address(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    (array_type, place_type, *_), (array, place, *_) = signature.args, arguments
    indices = zip(cgutils.unpack_tuple(code, place), place_type, strict=True)
    wide = [context.cast(code, index, kind, types.intp) for index, kind in indices]
    wide += [wide[0].type(0)] * (array_type.ndim - len(wide))
    array = context.make_array(array_type)(context, code, array)
    first = cgutils.get_item_pointer(context, code, array_type, array, wide)
    return code.bitcast(first, context.get_value_type(_item_type(array_type)).as_pointer())


def _converted(context: Any, code: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if _VECTOR_TYPE not in (kind, wanted) or kind == wanted:
        return context.cast(code, value, kind, wanted)
    if wanted == _VECTOR_TYPE:
        number, index = context.cast(code, value, kind, types.float32), ir.IntType(32)
        first = code.insert_element(_VECTOR(None), number, index(0))
        return code.shuffle_vector(first, first, ir.VectorType(index, VECTOR_SIZE)(None))
    summing = ir.FunctionType(_VECTOR.element, (_VECTOR.element, _VECTOR))
    name = f"llvm.vector.reduce.fadd.v{VECTOR_SIZE}f32"
    function = cgutils.get_or_insert_function(code.module, summing, name)
    return code.call(function, (_VECTOR.element(0), value), fastmath=_FAST)


@intrinsic
def load(_: Any, array: Any, place: Any) -> Any:
    """`array[place]`, of a float32 array."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.load(_address(context, code, signature, arguments), align=4)

    return _item_type(array)(array, place), emit


@intrinsic
def store(_: Any, array: Any, place: Any, value: Any) -> Any:
    """`array[place] = like(array, value)`"""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        item = _converted(context, code, arguments[2], value, _item_type(array))
        code.store(item, _address(context, code, signature, arguments), align=4)

    return types.none(array, place, value), emit


@intrinsic
def like(_: Any, array: Any, value: Any) -> Any:
    """The value as `array` holds them: a number fills a vector, and a vector is summed."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return _converted(context, code, arguments[1], value, signature.return_type)

    return _item_type(array)(array, value), emit


def _define(instruction: Callable[[Any, Any, Any], Any], *functions: Callable[..., Any]) -> None:
    """Makes these functions of two numbers work element by element."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
            both = zip(arguments, signature.args, strict=True)
            return instruction(
                code, *(_converted(context, code, *each, _VECTOR_TYPE) for each in both)
            )

        return _VECTOR_TYPE(a, b), emit

    for function in functions:
        overload(function)(
            lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR_TYPE in (a, b) else None
        )


_define(lambda code, a, b: code.fadd(a, b, flags=_FAST), operator.add, operator.iadd)
_define(lambda code, a, b: code.fsub(a, b, flags=_FAST), operator.sub)
_define(lambda code, a, b: code.fmul(a, b, flags=_FAST), operator.mul, operator.imul)
_define(lambda code, a, b: code.fdiv(a, b, flags=("arcp",)), operator.truediv)
_define(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b), max)
_define(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), a, b), min)
