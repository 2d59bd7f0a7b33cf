"""Four numbers at a time, for the compiled loops that numba would not vectorise by itself.

A quad lives in one register, and can be indexed. A tuple of four floats serves as one.
Arrays must be C-contiguous, and are indexed flat. One in single precision gives eight numbers at a time.
numba's cache watches only a kernel's own file, so after a change here touch every file that imports this one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core.typeconv.castgraph import Conversion

# Callers leave out the first argument, which its annotations do not say.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_numba: Any = extending
ZEROS = (0.0, 0.0, 0.0, 0.0)
_INTEGER = ir.IntType(32)
_REGISTERS = {types.float64: ir.VectorType(ir.DoubleType(), 4), types.float32: ir.VectorType(ir.FloatType(), 8)}
_TUPLE = types.UniTuple(types.float64, 4)  # type: ignore[no-untyped-call]


class Quad(types.Type):
    """A tuple would be split into four registers wherever a loop carries it."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(f"quad of {dtype}")
        self.dtype = dtype

    def can_convert_from(self, typing: Any, other: Any) -> Any:
        return Conversion.safe if (self, other) == (_QUAD, _TUPLE) else None


_QUAD = Quad(types.float64)
_numba.register_model(Quad)(lambda manager, kind: _numba.models.PrimitiveModel(manager, kind, _REGISTERS[kind.dtype]))


def _to_register(builder: Any, kind: Quad, values: list[Any]) -> Any:
    """Repeats the values until it is full."""
    register = _REGISTERS[kind.dtype](ir.Undefined)
    for lane in range(register.type.count):
        register = builder.insert_element(register, values[lane % len(values)], _INTEGER(lane))
    return register


def _from_tuple(context: Any, builder: Any, source: Any, target: Any, values: Any) -> Any:
    return _to_register(builder, _QUAD, [builder.extract_value(values, lane) for lane in range(4)])


_numba.lower_cast(types.UniTuple, Quad)(_from_tuple)


@intrinsic
def _lane(typing: Any, quad: Any, index: Any) -> Any:
    return types.float64(_QUAD, types.intp), lambda context, builder, _, arguments: builder.extract_element(*arguments)


@extending.overload(operator.getitem, strict=False)  # or it compares annotations with the lambda
def _index(quad: Any, index: Any) -> Any:
    return (lambda quad, index: _lane(quad, index)) if quad == _QUAD else None


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _REGISTERS[kind.dtype].as_pointer())


@intrinsic
def filled(typing: Any, array: Any, value: Any) -> Any:
    """A quad of that value, in the array's precision."""
    kind = Quad(array.dtype)
    return kind(array, array.dtype), lambda context, builder, _, arguments: _to_register(builder, kind, [arguments[1]])


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return (Quad(array.dtype)(array, types.intp), generate) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, index: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return (types.void(array, types.intp, Quad(array.dtype)), generate) if array.layout == "C" else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Starts to bring that place into the second-level cache. An index past the end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, *arguments)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[_INTEGER] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, *map(_INTEGER, (0, 2, 1))])

    return (types.void(array, types.intp), generate) if array.layout == "C" else None


def _fused(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


@intrinsic
def scale_add(typing: Any, factor: Any, quad: Any, addend: Any) -> Any:
    """factor × quad + addend."""
    kind = Quad(quad.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _fused(builder, _to_register(builder, kind, [arguments[0]]), *arguments[1:])

    return kind(kind.dtype, kind, kind), generate


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left × right + addend, lane by lane."""
    kind = Quad(left.dtype)
    return kind(kind, kind, kind), lambda context, builder, _, arguments: _fused(builder, *arguments)


@intrinsic
def totals(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The quad of these four quads' sums."""

    def generate(context: Any, builder: Any, signature: Any, quads: Any) -> Any:
        def fold(left: Any, right: Any, *picks: list[int]) -> Any:
            return builder.fadd(
                *(builder.shuffle_vector(left, right, ir.VectorType(_INTEGER, 4)(one)) for one in picks)
            )

        pairs = [0, 4, 2, 6], [1, 5, 3, 7]
        return fold(fold(*quads[:2], *pairs), fold(*quads[2:], *pairs), [0, 1, 4, 5], [2, 3, 6, 7])

    return _QUAD(_QUAD, _QUAD, _QUAD, _QUAD), generate
