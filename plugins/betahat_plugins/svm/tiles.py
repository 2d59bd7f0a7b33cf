"""Kernel values, compiled, in tiles that stay in the processor's cache.

`panels` holds the partners, by panel, column and partner, and a panel is two quads wide. The work is done in its
precision. A point's values do not depend on the points beside it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, njit

from betahat.numerics.quads import filled, load, multiply_add, scale_add, store
from betahat.plugin import Vector
from betahat_plugins.svm.kernel import Numbers

PANEL_BYTES = 64  # in each column
_SPAN = 128  # partners in a tile, which has four points
_numba: Any = extending

Pair = tuple[Any, Any]  # of quads


@njit(nogil=True)
def _add_scaled(factor: float, pair: Pair, total: Pair) -> Pair:
    return scale_add(factor, pair[0], total[0]), scale_add(factor, pair[1], total[1])


@njit(nogil=True)
def _load_pair(panels: Numbers, panel: int, column: int) -> Pair:
    _, columns, width = panels.shape
    at = (panel * columns + column) * width
    return load(panels, at), load(panels, at + width // 2)


@njit(nogil=True)
def _products(points: Numbers, panels: Numbers, tile: Numbers) -> None:
    (count, columns, width), last = panels.shape, len(points) - 1
    second, third = min(1, last), min(2, last)
    for panel in range(count):
        a = b = c = d = _load_pair(panels, panel, columns - 1)  # a point ends in 1
        for k in range(columns - 1):
            pair = _load_pair(panels, panel, k)
            a, b = _add_scaled(points[0, k], pair, a), _add_scaled(points[second, k], pair, b)
            c, d = _add_scaled(points[third, k], pair, c), _add_scaled(points[last, k], pair, d)
        for row, pair in enumerate((a, b, c, d)):
            store(tile, (row * count + panel) * width, pair[0])
            store(tile, (row * count + panel) * width + width // 2, pair[1])


@njit(nogil=True)
def _differences(points: Numbers, panels: Numbers, tile: Numbers) -> None:
    """What `_products` would give for a radial kernel, without the cancellation."""
    count, columns, width = panels.shape
    zeros, ones = filled(panels, 0), filled(panels, 1)
    for row in range(len(points)):
        for panel in range(count):
            for lane in (0, width // 2):
                total = zeros
                for k in range(columns - 2):
                    difference = scale_add(-points[row, k], ones, load(panels, (panel * columns + k) * width + lane))
                    total = multiply_add(difference, difference, total)
                store(tile, (row * count + panel) * width + lane, scale_add(-0.5, total, zeros))


def _exponentiate(left: Numbers, right: Numbers) -> None:
    """In place, to base 2. NaN, from a point so far off that it overflowed, counts as very low."""
    raise NotImplementedError


def _exponentiate_for(left: Any, right: Any) -> Callable[..., None]:
    """The C library takes one number at a time. Here 2^r is 1 + r times a polynomial, for r from -1/2 to 1/2."""
    forms: Any = (np.float64, np.int64, 9) if left.dtype.bitwidth == 64 else (np.float32, np.int32, 5)
    real, whole, degree = forms
    slope = np.polynomial.Chebyshev.interpolate(lambda r: np.expm1(r * math.log(2)) / r, degree, [-0.5, 0.5])
    polynomial = np.append(slope.convert(kind=np.polynomial.Polynomial).coef[::-1], 1).astype(real)
    bits = np.finfo(real).nmant
    # Adding `rounder` rounds a number to a whole one, which is then the last bits of the sum.
    # Any lower than `least` could lead to subnormal numbers, which are slow.
    rounder, least = real(1.5 * 2.0**bits), real(np.finfo(real).minexp / 2)

    def exponentiate(left: Any, right: Any) -> None:
        def split(exponent: Any) -> tuple[Any, Any]:
            """What its whole part adds to a number's bits, and the rest."""
            exponent = exponent if exponent > least else least
            shifted = exponent + rounder
            return real(shifted).view(whole) << bits, exponent - (shifted - rounder)

        # Two at a time, step by step, so that neither waits for its own last step.
        for i in range(len(left)):
            left_power, left_rest = split(left[i])
            right_power, right_rest = split(right[i])
            left_sum = right_sum = polynomial[0]
            for k in range(1, degree + 2):
                left_sum, right_sum = left_sum * left_rest + polynomial[k], right_sum * right_rest + polynomial[k]
            left[i] = whole(real(left_sum).view(whole) + left_power).view(real)
            right[i] = whole(real(right_sum).view(whole) + right_power).view(real)

    return exponentiate


_numba.overload(_exponentiate, jit_options={"fastmath": {"contract"}}, strict=False)(_exponentiate_for)


@njit(fastmath={"contract", "reassoc"})
def _dot(weights: Numbers, values: Numbers) -> Any:
    total = weights.dtype.type(0)
    for k in range(len(weights)):
        total += weights[k] * values[k]
    return total


@njit(cache=True, nogil=True)
def evaluate(
    points: Numbers,
    panels: Numbers,
    radial: bool,
    by_differences: bool,
    degree: int,
    weights: Numbers,
    totals: Vector,
    values: Numbers,
) -> None:
    """Adds each point's values times `weights` to `totals`, or if that is empty, writes them to `values`."""
    if points.shape[1] != panels.shape[1]:
        raise ValueError("the points and the partners differ in width")  # as an imported version's might
    width = panels.shape[2]
    tile, bases = np.empty(4 * _SPAN, panels.dtype), np.empty(4 * _SPAN, panels.dtype)
    for start in range(0, len(panels) * width, _SPAN):
        span, its_weights = panels[start // width : (start + _SPAN) // width], weights[start : start + _SPAN]
        length = len(span) * width
        for first in range(0, len(points), 4):
            four = points[first : first + 4]
            size = len(four) * length
            if by_differences:
                _differences(four, span, tile)
            else:
                _products(four, span, tile)
            if radial:
                _exponentiate(tile[: size // 2], tile[size // 2 : size])
            for power in range(1, degree):
                for i in range(size):
                    bases[i] = tile[i] if power == 1 else bases[i]
                    tile[i] *= bases[i]
            for row in range(len(four)):
                found = tile[row * length :]
                if len(totals):
                    totals[first + row] += _dot(its_weights, found)
                else:
                    target = values[first + row, start : start + _SPAN]
                    for i in range(len(target)):
                        target[i] = found[i]
