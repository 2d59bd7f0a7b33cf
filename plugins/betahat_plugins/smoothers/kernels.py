"""The smoothing spline's compiled loops. Only fits import this module.

The spline is the best guess at a curve whose second derivative is white noise of intensity 1 / penalty, here called
`slack`. So a filter from each end can gather what the rows on its side say about a knot's value and slope. Their
information matrix [[a, -b], [-b, c]] and its determinant d are updated by sums of positive terms, and no gap is ever
a divisor. Near ties, which ruin Reinsch's banded equations, therefore cost no digits.

The filter from the right sees the axis mirrored, so its slopes have the opposite sign.
"""

from numba import njit

from betahat.plugin import Matrix, Vector

Square = tuple[float, float, float, float]  # a 2 × 2 matrix, by rows
# a, b, c, d, and the information-weighted value and slope
Side = tuple[float, float, float, float, float, float]
_NOTHING = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@_compiled
def _observed(side: Side, weight: float, total: float) -> Side:
    a, b, c, d, value, slope = side
    return a + weight, b, c, d + weight * c, value + total, slope


@_compiled
def _carried(side: Side, gap: float, slack: float) -> tuple[Side, Square]:
    """The information on the other side of a gap, and the matrix that took its value and slope there."""
    a, b, c, d, value, slope = side
    first = slack * gap
    second, third = first * gap * 0.5, first * gap * gap * (1 / 3)
    share = 1 / ((1 + first * c) + (2 * second * b + third * a) + (0.25 * first * third) * d)
    carry = (
        share * (1 + first * c + second * b),
        share * (first * b + second * a),
        -share * (gap + second * c + 0.5 * third * b),
        share * (1 - second * b - 0.5 * third * a),
    )
    return (
        share * (a + first * d),
        share * (b + gap * a + second * d),
        share * (c + gap * (2 * b + gap * a) + third * d),
        share * d,
        carry[0] * value + carry[1] * slope,
        carry[2] * value + carry[3] * slope,
    ), carry


@_compiled
def _stored(sides: Matrix, knot: int) -> Side:
    return sides[knot, 0], sides[knot, 1], sides[knot, 2], sides[knot, 3], sides[knot, 4], sides[knot, 5]


@_compiled
def _inverse(left: Side, right: Side) -> Square:
    """Of both sides' information together."""
    share = 1 / (left[3] + right[3] + left[0] * right[2] + right[0] * left[2] + 2 * left[1] * right[1])
    across = share * (left[1] - right[1])
    return share * (left[2] + right[2]), across, across, share * (left[0] + right[0])


@_compiled
def _store(sides: Matrix, knot: int, side: Side) -> None:
    for k in range(6):
        sides[knot, k] = side[k]


@_compiled
def _estimate(left: Side, right: Side, weight: float) -> tuple[float, float, float]:
    """A knot's value, slope and leverage. One of the sides has observed the knot itself."""
    inverse, value, slope = _inverse(left, right), left[4] + right[4], left[5] - right[5]
    return inverse[0] * value + inverse[1] * slope, inverse[2] * value + inverse[3] * slope, inverse[0] * weight


@_compiled
def smooth(gaps: Vector, weights: Vector, totals: Vector, slack: float, sides: Matrix, found: Matrix) -> None:
    """Fills `found` with the values, slopes and leverages. `totals` are the responses times their weights.

    The first filter to reach a knot leaves what it knows in `sides`, for the other.
    """
    last = len(gaps)
    left = right = _NOTHING
    # Each filter waits on its own division, so the two take little longer than one.
    for i in range(last + 1):
        j = last - i
        if i <= j:
            _store(sides, i, left)
            _store(sides, j, right)
        left, right = _observed(left, weights[i], totals[i]), _observed(right, weights[j], totals[j])
        if i >= j:
            found[0, i], found[1, i], found[2, i] = _estimate(left, _stored(sides, i), weights[i])
        if i > j:
            found[0, j], found[1, j], found[2, j] = _estimate(_stored(sides, j), right, weights[j])
        if j:
            left, right = _carried(left, gaps[i], slack)[0], _carried(right, gaps[j - 1], slack)[0]


@_compiled
def _times(x: Square, y: Square) -> Square:
    return x[0] * y[0] + x[1] * y[2], x[0] * y[1] + x[1] * y[3], x[2] * y[0] + x[3] * y[2], x[2] * y[1] + x[3] * y[3]


@_compiled
def _plus(x: Square, y: Square) -> Square:
    return x[0] + y[0], x[1] + y[1], x[2] + y[2], x[3] + y[3]


@_compiled
def _turned(x: Square) -> Square:
    return x[0], x[2], x[1], x[3]


@_compiled
def covariances(gaps: Vector, weights: Vector, slack: float, rights: Matrix, found: Matrix) -> None:
    """Fills `found` with the covariances, over repeated samples, of each knot's value v and slope s.

    Its columns are vv, vs and ss, then vv, vs, sv and ss with the next knot. `rights` is room to work in.
    """
    last, left, right = len(gaps), _NOTHING, _NOTHING
    # From the right: the covariance of what a knot hears from that side, which waits in `found`, and its
    # covariance with what the next knot passed on.
    noise = link = (0.0, 0.0, 0.0, 0.0)
    for i in range(last, -1, -1):
        found[i, 0], found[i, 1], found[i, 2] = noise[0], noise[1], noise[3]
        found[i, 3], found[i, 4], found[i, 5], found[i, 6] = link
        _store(rights, i, right)
        if i > 0:
            right, mirrored = _carried(_observed(right, weights[i], 0.0), gaps[i - 1], slack)
            carry = mirrored[0], -mirrored[1], -mirrored[2], mirrored[3]
            link = _times(carry, _plus(noise, (weights[i], 0.0, 0.0, 0.0)))
            noise = _times(link, _turned(carry))
    noise = link = (0.0, 0.0, 0.0, 0.0)
    for i in range(last + 1):
        left = _observed(left, weights[i], 0.0)
        inverse = _inverse(left, _stored(rights, i))
        if i > 0:
            found[i - 1, 3], found[i - 1, 4], found[i - 1, 5], found[i - 1, 6] = _times(link, inverse)
        noise = _plus(noise, (weights[i], 0.0, 0.0, 0.0))
        own = _times(_times(inverse, _plus(noise, (found[i, 0], found[i, 1], found[i, 1], found[i, 2]))), inverse)
        found[i, 0], found[i, 1], found[i, 2] = own[0], own[1], own[3]
        if i < last:
            left, carry = _carried(left, gaps[i], slack)
            passed = _times(noise, _turned(carry))
            link = _times(inverse, _plus(passed, (found[i, 3], found[i, 4], found[i, 5], found[i, 6])))
            noise = _times(carry, passed)
