"""Compiles the loops that NumPy cannot express.

Numba does not vectorise a loop as short as an embedding, so kernels can work on lanes of sixteen numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

N_LANES = 16
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), N_LANES)
_INTS = ir.VectorType(_INT, N_LANES)
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return Numba's `njit`, with its machine code cached on disk wherever a folder can be written."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # The install and the home are both read-only, as in a container.
            return njit(**options)(function)

    return compiled


class _LanesType(types.Type):
    """Arithmetic on lanes is in fp32, whatever the array holds. NumPy has no bfloat16, so that is uint16."""


_LANES = _LanesType("lanes")


@extending.register_model(_LanesType)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The numbers from `array[index]` on, along the last axis. Beyond its end they are zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, mask = _place(context, builder, array, index, arguments)
        stored = ir.VectorType(context.get_data_type(array.dtype), N_LANES)
        found = _masked(builder, "load", stored, [pointer, _INT(1), mask, stored(None)])
        if array.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(found, _INTS), _INTS(16)), _FLOATS)
        return builder.uitofp(found, _FLOATS) if array.dtype == types.uint8 else found

    return _LANES(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write from `array[index]` on, as far as the end of the last axis."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, mask = _place(context, builder, array, index, arguments)
        values = arguments[2]
        if array.dtype == types.uint16:  # Rounded to the nearest, and a tie away from zero.
            rounded = builder.add(builder.bitcast(values, _INTS), _INTS(1 << 15))
            values = builder.trunc(builder.lshr(rounded, _INTS(16)), ir.VectorType(ir.IntType(16), N_LANES))
        _masked(builder, "store", values.type, [values, pointer, _INT(1), mask])

    return types.none(array, index, lanes), emit


@intrinsic
def zeros(typing: Any) -> Any:
    return _LANES(), lambda *_: _FLOATS(None)


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{N_LANES}f32"
        return _call(builder, name, ir.FloatType(), [ir.FloatType()(-0.0), *arguments], fastmath=["reassoc"])

    return types.float32(lanes), emit


@intrinsic
def sqrt(typing: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{N_LANES}f32", _FLOATS, arguments)

    return _LANES(lanes), emit


@intrinsic
def kept_where_positive(typing: Any, values: Any, signs: Any) -> Any:
    """The values, with zero wherever the sign is zero or less. A NaN keeps its value, and so spreads."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_kept = builder.fcmp_unordered(">", arguments[1], _FLOATS(None))
        return builder.select(is_kept, arguments[0], _FLOATS(None))

    return _LANES(values, signs), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Give lanes an operator, whose other side may be a single number."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sides = [
                side if kind == _LANES else _filled(builder, context.cast(builder, side, kind, types.float32))
                for side, kind in zip(arguments, signature.args, strict=True)
            ]
            return getattr(builder, instruction)(*sides, flags=["contract"])

        return _LANES(left, right), emit

    @extending.overload(operation)
    def for_lanes(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _LANES in (left, right) else None


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), f"f{_name}")
_define(operator.truediv, "fdiv")


def _place(context: Any, builder: Any, array: Any, index: Any, arguments: Any) -> tuple[Any, Any]:
    """The address of the first number, and which lanes lie within the array."""
    assert array.layout == "C"
    view = context.make_array(array)(context, builder, arguments[0])
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index, strict=True)
    indices = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    n_left = builder.sub(cgutils.unpack_tuple(builder, view.shape)[-1], indices[-1])
    mask = builder.icmp_signed(
        "<", _INTS(list(range(N_LANES))), _filled(builder, builder.trunc(n_left, _INT))
    )
    return cgutils.get_item_pointer(context, builder, array, view, indices), mask


def _filled(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, N_LANES)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _masked(builder: Any, action: str, stored: Any, arguments: list[Any]) -> Any:
    name = f"llvm.masked.{action}.v{N_LANES}{stored.element.intrinsic_name}.p0"
    return _call(builder, name, stored if action == "load" else ir.VoidType(), arguments)


def _call(builder: Any, name: str, result: Any, arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)
