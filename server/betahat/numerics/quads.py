"""Four numbers at a time, for the compiled loops. numba vectorises long loops only, and these have a length of four.

A quad is a tuple of four floats, which LLVM keeps in one register. Arrays must be C-contiguous, and are indexed flat.
numba's cache watches only a kernel's own file, so after a change here touch every file that imports this one.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types

# Callers leave out the first argument, which its annotations do not say.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_QUAD = types.UniTuple(types.float64, 4)  # type: ignore[no-untyped-call]
_REGISTER = ir.VectorType(ir.DoubleType(), 4)


def _to_register(builder: Any, values: list[Any]) -> Any:
    register = _REGISTER(ir.Undefined)
    for lane, value in enumerate(values):
        register = builder.insert_element(register, value, ir.IntType(32)(lane))
    return register


def _unpack(builder: Any, quad: Any) -> Any:
    return _to_register(builder, [builder.extract_value(quad, lane) for lane in range(4)])


def _pack(context: Any, builder: Any, register: Any) -> Any:
    lanes = [builder.extract_element(register, ir.IntType(32)(lane)) for lane in range(4)]
    return context.make_tuple(builder, _QUAD, lanes)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _REGISTER.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _pack(context, builder, builder.load(_address(context, builder, array, *arguments), align=8))

    return (_QUAD(array, types.intp), generate) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, index: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(_unpack(builder, arguments[2]), _address(context, builder, array, *arguments[:2]), align=8)

    return (types.void(array, types.intp, _QUAD), generate) if array.layout == "C" else None


@intrinsic
def scale_add(typing: Any, factor: Any, quad: Any, addend: Any) -> Any:
    """factor × quad + addend."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors, scaled, added = (
            _to_register(builder, [arguments[0]] * 4),
            *(_unpack(builder, one) for one in arguments[1:]),
        )
        product = builder.fmul(factors, scaled, flags=["contract"])
        return _pack(context, builder, builder.fadd(product, added, flags=["contract"]))

    return _QUAD(types.float64, _QUAD, _QUAD), generate
