"""Thirty-two floats as one value in compiled code, held in the CPU's vector registers.

Left to itself, Numba vectorises only long loops, and keeps their sums in memory. An array of three
or more axes has lanes as its last; a smaller one holds plain numbers. `load`, `store`, `like`,
arithmetic, `min` and `max` take both, so one function serves whichever of its arrays has lanes.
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

LANES = 32
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FAST = ("fast",)


def aligned(shape: tuple[int, ...], values: np.ndarray | float = 0.0) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to fetch."""
    size = math.prod(shape)
    room = np.empty(size + LANES, np.float32)
    array = room[-room.ctypes.data // room.itemsize % LANES :][:size].reshape(shape)
    array[:] = values
    return array


def into_lanes(values: np.ndarray) -> np.ndarray:
    """From [count, ...] to [blocks, ..., LANES], padded with zeros."""
    (full, rest), inner = divmod(len(values), LANES), values.shape[1:]
    blocks = aligned((full + (rest > 0), *inner, LANES))
    lanes_second = blocks.transpose(0, -1, *range(1, values.ndim))
    lanes_second[:full] = values[: full * LANES].reshape(full, LANES, *inner)
    lanes_second[full:, :rest] = values[full * LANES :]
    return blocks


def out_of_lanes(array: np.ndarray, count: int) -> np.ndarray:
    """A copy as [count, n], whether the array is that already or is [blocks, n, LANES]."""
    if array.ndim == 2:
        return array.copy()
    return array.transpose(0, 2, 1).copy().reshape(len(array) * LANES, -1)[:count]


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _VECTOR)


def _item_type(array: Any) -> Any:
    return _LANES if array.ndim > 2 else types.float32


def _address(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    (array_type, place_type, *_), (array, place, *_) = signature.args, arguments
    indices = zip(cgutils.unpack_tuple(code, place), place_type, strict=True)
    wide = [context.cast(code, index, kind, types.intp) for index, kind in indices]
    wide += [wide[0].type(0)] * (array_type.ndim - len(wide))
    array = context.make_array(array_type)(context, code, array)
    first = cgutils.get_item_pointer(context, code, array_type, array, wide)
    return code.bitcast(first, context.get_value_type(_item_type(array_type)).as_pointer())


def _converted(context: Any, code: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if _LANES not in (kind, wanted) or kind == wanted:
        return context.cast(code, value, kind, wanted)
    if wanted == _LANES:
        number, index = context.cast(code, value, kind, types.float32), ir.IntType(32)
        first = code.insert_element(_VECTOR(None), number, index(0))
        return code.shuffle_vector(first, first, ir.VectorType(index, LANES)(None))
    summing = ir.FunctionType(_VECTOR.element, (_VECTOR.element, _VECTOR))
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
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
    """The value as `array` holds them: a number fills every lane, and lanes are summed."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return _converted(context, code, arguments[1], value, signature.return_type)

    return _item_type(array)(array, value), emit


def _define(instruction: Callable[[Any, Any, Any], Any], *functions: Callable[..., Any]) -> None:
    """Makes these functions of two numbers work lane by lane."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
            both = zip(arguments, signature.args, strict=True)
            return instruction(code, *(_converted(context, code, *each, _LANES) for each in both))

        return _LANES(a, b), emit

    for function in functions:
        overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_define(lambda code, a, b: code.fadd(a, b, flags=_FAST), operator.add, operator.iadd)
_define(lambda code, a, b: code.fsub(a, b, flags=_FAST), operator.sub)
_define(lambda code, a, b: code.fmul(a, b, flags=_FAST), operator.mul, operator.imul)
_define(lambda code, a, b: code.fdiv(a, b, flags=("arcp",)), operator.truediv)
_define(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b), max)
_define(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), a, b), min)
