"""exp and log, in forms that a compiled loop can vectorise. The C library's take one number at a time."""

import math

import numpy as np
from numba import njit

from betahat.numerics.arrays import Vector

# Adding it rounds a number to a whole one, which is then the last bits of the sum.
_ROUNDER = 1.5 * 2.0**52
# Their sum is log 2, and the first is short enough for its multiples to be exact.
_LOG_2_HEAD, _LOG_2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(14)])
_ATANH_SERIES = 1 / np.arange(1.0, 33, 2)
_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"}, forceinline=True)


@_compiled
def exp_down(x: float) -> float:
    """exp(x) for x up to 0. It stops falling at the least normal number."""
    x = max(x, -708.0)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = x - twos * _LOG_2_HEAD - twos * _LOG_2_TAIL
    even = odd = 0.0
    for power in range(12, -1, -2):
        even, odd = even * (rest * rest) + _EXP_SERIES[power], odd * (rest * rest) + _EXP_SERIES[power + 1]
    return float((even + odd * rest) * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64))


@_compiled
def log1p_unit(x: float) -> float:
    """log(1 + x) for x from 0 to 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2 + x)
    square = max(ratio, 1e-20) ** 2  # any less could lead to subnormal numbers, which are slow
    even = odd = 0.0
    for term in range(14, -1, -2):
        even, odd = even * square**2 + _ATANH_SERIES[term], odd * square**2 + _ATANH_SERIES[term + 1]
    return float(2 * ratio * (even + odd * square))


@_compiled
def logistic(y: float, eta: float) -> tuple[float, float, float]:
    """Under the logit link, a proportion's loss (the negative log-likelihood), its residual and its variance."""
    odds = exp_down(-abs(eta))
    likelier = 1 / (1 + odds)
    rarer, against = odds * likelier, (1 - y if eta > 0 else y)
    return log1p_unit(odds) + against * abs(eta), (rarer - against if eta > 0 else against - rarer), rarer * likelier


@njit(cache=True, nogil=True)
def logistic_rows(y: Vector, eta: Vector) -> tuple[Vector, Vector, Vector]:
    losses, residuals, variances = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        losses[i], residuals[i], variances[i] = logistic(y[i], eta[i])
    return losses, residuals, variances
