"""The innermost loops, in LLVM's own vectors, which any processor can run. Arrays must be C-contiguous.

Each scores a tile of points, writes the scores to `tile`, and returns a bit for each that is under its cutoff.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from betahat.numerics.quads import intrinsic

TILE_POINTS = 32
PANEL_POINTS, PANEL_QUERIES = 16, 4
_LANES = 8
_SHORT, _INTEGER, _LONG, _DOUBLE = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_utilities: Any = cgutils


class _Code:
    """Writes the instructions of one intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def length(self, array: Any, axis: int) -> Any:
        return self.builder.extract_value(array.shape, axis)

    def _address(self, array: Any, kind: Any, offsets: tuple[Any, ...]) -> Any:
        address = array.data
        for offset in offsets:
            address = self.builder.gep(address, [_LONG(offset) if isinstance(offset, int) else offset])
        return self.builder.bitcast(address, kind.as_pointer())

    def load(self, array: Any, kind: Any, lanes: int, *offsets: Any) -> Any:
        return self.builder.load(self._address(array, ir.VectorType(kind, lanes), offsets), align=1)

    def pick(self, values: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(values, values, ir.VectorType(_INTEGER, len(lanes))(list(lanes)))

    def repeated(self, array: Any, kind: Any, *offsets: Any) -> Any:
        return self.pick(self.load(array, kind, 1, *offsets), [0] * _LANES)

    def sums(self, starts: list[Any], parts: Sequence[Any], steps: Any, squared: Any, add: Callable[..., Any]) -> Any:
        """Carries each part's sum through `add(sum, step, part, square)`, in a loop for each value of `squared`."""
        builder = self.builder
        slots = [_utilities.alloca_once_value(builder, start) for start in starts]
        with builder.if_else(squared) as branches:
            for branch, square in zip(branches, (True, False), strict=True):
                with branch, _utilities.for_range(builder, steps) as loop:
                    for slot, part in zip(slots, parts, strict=True):
                        builder.store(add(builder.load(slot), loop.index, part, square), slot)
        return list(map(builder.load, slots))

    def first_bits(self, bits: Any, count: Any) -> Any:
        builder = self.builder
        count = builder.select(builder.icmp_signed("<", count, _LONG(63)), count, _LONG(63))
        return builder.and_(bits, builder.not_(builder.shl(_LONG(-1), count)))

    def passes(self, tile: Any, scores: list[Any], cutoffs: list[Any]) -> Any:
        builder, bits = self.builder, _LONG(0)
        for place, (some, cutoff) in enumerate(zip(scores, cutoffs, strict=True)):
            builder.store(some, self._address(tile, some.type, (place * _LANES,)), align=1)
            under = builder.bitcast(builder.icmp_signed("<", some, cutoff), ir.IntType(_LANES))
            bits = builder.or_(bits, builder.shl(builder.zext(under, _LONG), _LONG(place * _LANES)))
        return bits


def _gaps(boxes: bool) -> Any:
    def score(
        typing: Any, lows: Any, highs: Any, start: Any, stop: Any, query: Any, squared: Any, cutoff: Any, tile: Any
    ) -> Any:
        """The corners have a row for each column. A score is the first 32 bits of the sum, which sort as it does."""

        def generate(*call: Any) -> Any:
            code = _Code(*call)
            builder, (lows, highs, start, stop, query, squared, cutoff, tile) = code.builder, code.arguments
            zeros, firsts = ir.VectorType(_DOUBLE, _LANES)(None), range(0, TILE_POINTS, _LANES)

            def larger(one: Any, other: Any) -> Any:
                return builder.select(builder.fcmp_ordered(">", one, other), one, other)

            def add(total: Any, column: Any, first: int, square: bool) -> Any:
                place = builder.mul(column, code.length(lows, 1)), start, first
                value = code.repeated(query, _DOUBLE, column)
                gaps = builder.fsub(code.load(lows, _DOUBLE, _LANES, *place), value)
                if boxes:
                    gaps = larger(larger(gaps, builder.fsub(value, code.load(highs, _DOUBLE, _LANES, *place))), zeros)
                terms = builder.fmul(gaps, gaps, flags=["contract"]) if square else larger(gaps, builder.fneg(gaps))
                return builder.fadd(total, terms, flags=["contract"])

            sums = code.sums([zeros] * len(firsts), firsts, code.length(lows, 0), squared, add)
            longs, integers = ir.VectorType(_LONG, _LANES), ir.VectorType(_INTEGER, _LANES)
            scores = [builder.trunc(builder.lshr(builder.bitcast(one, longs), longs(32)), integers) for one in sums]
            cutoffs = code.pick(builder.bitcast(cutoff, ir.VectorType(_INTEGER, 1)), [0] * _LANES)
            return code.first_bits(code.passes(tile, scores, [cutoffs] * len(scores)), builder.sub(stop, start))

        arguments = lows, highs, types.intp, types.intp, query, types.boolean, types.int32, tile
        return types.uint64(*arguments), generate

    return intrinsic(score)


score_points, score_boxes = _gaps(boxes=False), _gaps(boxes=True)


@intrinsic
def score_panel(
    typing: Any, panel: Any, levels: Any, queries: Any, own_levels: Any, squared: Any, cutoffs: Any, tile: Any
) -> Any:
    """A score is the two levels, less the sum of the coordinates' products, or unless `squared`, of their minima.

    `panel` and `queries` go by pair of columns and then by point, and each pair is two 16-bit numbers in 32 bits.
    """

    def generate(*call: Any) -> Any:
        code = _Code(*call)
        builder, (panel, levels, queries, own_levels, squared, cutoffs, tile) = code.builder, code.arguments
        shorts, wide = ir.VectorType(_SHORT, 2 * _LANES), ir.VectorType(_INTEGER, 2 * _LANES)
        cells = [(row, first) for row in range(PANEL_QUERIES) for first in range(0, PANEL_POINTS, _LANES)]

        def add(total: Any, pair: Any, cell: tuple[int, int], square: bool) -> Any:
            row, first = cell
            points = code.load(panel, _SHORT, 2 * _LANES, builder.mul(pair, _LONG(PANEL_POINTS)), first)
            pairs = code.repeated(queries, _INTEGER, builder.mul(pair, _LONG(PANEL_QUERIES)), row)
            query = builder.bitcast(pairs, shorts)
            if square:
                terms = builder.mul(builder.sext(points, wide), builder.sext(query, wide))
            else:
                terms = builder.sext(builder.select(builder.icmp_signed("<", points, query), points, query), wide)
            return builder.sub(total, builder.add(*(code.pick(terms, range(half, 2 * _LANES, 2)) for half in (0, 1))))

        starts = [
            builder.add(code.load(levels, _INTEGER, _LANES, first), code.repeated(own_levels, _INTEGER, row))
            for row, first in cells
        ]
        scores = code.sums(starts, cells, code.length(panel, 0), squared, add)
        return code.passes(tile, scores, [code.repeated(cutoffs, _INTEGER, row) for row, _ in cells])

    return types.uint64(panel, levels, queries, own_levels, types.boolean, cutoffs, tile), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    return types.intp(types.uint64), lambda context, builder, _, values: builder.cttz(values[0], ir.IntType(1)(1))


@intrinsic
def add_in_any_order(typing: Any, total: Any, term: Any) -> Any:
    """Lets a sum be vectorised. `fastmath` would also let the compiler rearrange its terms."""
    signature = types.float64(types.float64, types.float64)
    return signature, lambda context, builder, _, values: builder.fadd(*values, flags=["reassoc"])
