"""Four numbers at a time, for the compiled loops that numba would not vectorise by itself.

A quad lives in one register, and can be indexed. A tuple of four floats serves as one.
Arrays must be C-contiguous, and are indexed flat.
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
_REGISTER, _INTEGER = ir.VectorType(ir.DoubleType(), 4), ir.IntType(32)
_TUPLE = types.UniTuple(types.float64, 4)  # type: ignore[no-untyped-call]


class Quad(types.Type):
    """A tuple would be split into four registers wherever a loop carries it."""

    def can_convert_from(self, typing: Any, other: Any) -> Any:
        return Conversion.safe if other == _TUPLE else None


_QUAD = Quad("quad")
_numba.register_model(Quad)(lambda manager, kind: _numba.models.PrimitiveModel(manager, kind, _REGISTER))


def _to_register(builder: Any, values: list[Any]) -> Any:
    register = _REGISTER(ir.Undefined)
    for lane, value in enumerate(values):
        register = builder.insert_element(register, value, _INTEGER(lane))
    return register


def _from_tuple(context: Any, builder: Any, source: Any, target: Any, values: Any) -> Any:
    return _to_register(builder, [builder.extract_value(values, lane) for lane in range(4)])


_numba.lower_cast(types.UniTuple, Quad)(_from_tuple)


@intrinsic
def _lane(typing: Any, quad: Any, index: Any) -> Any:
    return types.float64(_QUAD, types.intp), lambda context, builder, _, arguments: builder.extract_element(*arguments)


@extending.overload(operator.getitem, strict=False)  # or it compares annotations with the lambda
def _index(quad: Any, index: Any) -> Any:
    return (lambda quad, index: _lane(quad, index)) if quad == _QUAD else None


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _REGISTER.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=8)

    return (_QUAD(array, types.intp), generate) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, index: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    return (types.void(array, types.intp, _QUAD), generate) if array.layout == "C" else None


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

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _fused(builder, _to_register(builder, [arguments[0]] * 4), *arguments[1:])

    return _QUAD(types.float64, _QUAD, _QUAD), generate


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left × right + addend, lane by lane."""
    return _QUAD(_QUAD, _QUAD, _QUAD), lambda context, builder, _, arguments: _fused(builder, *arguments)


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
