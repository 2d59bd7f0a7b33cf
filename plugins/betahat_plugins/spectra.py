"""Pretreatments of spectra. Each row is one spectrum, sampled at evenly spaced positions."""

import functools
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from pydantic import Field, model_validator

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import row_products
from betahat.plugin import Mask, Matrix, Params, Refusal, State, Transform, Vector, hookimpl

# Of a spectrum's own size. Whatever is smaller may be the rounding of its values.
_ROUNDING = 64 * EPSILON


class Snv(Transform[Params]):
    """The standard normal variate: each spectrum less its mean, over its standard deviation."""

    name = "snv"
    failure = "has no finite value, because the spectrum is flat"
    Params = Params

    def apply(self, state: State, values: Matrix) -> Matrix:
        _check_width(self.name, values, 2)
        centred = _centred(values)
        lengths = _lengths(centred)
        centred /= np.where(_is_rounding(lengths, values), np.nan, lengths / np.sqrt(values.shape[1] - 1))[:, None]
        return centred


class Msc(Transform[Params]):
    """Multiplicative scatter correction: undoes each spectrum's offset and gain against the mean training spectrum."""

    name = "msc"
    failure = "has no finite value, because the spectrum is flat"
    Params = Params

    def learn(self, values: Matrix, weights: Vector, params: object) -> State:
        _check_width(self.name, values, 3)
        shares = weights / weights.sum()
        shape = shares @ _centred(values)
        length = np.linalg.norm(shape)
        if not length > _ROUNDING * (shares @ _lengths(values)):
            raise Refusal("FLAT_SPECTRUM", "the mean spectrum is flat, so no spectrum can be matched to it")
        return {"direction": shape / length, "length": length, "level": shares @ values.mean(axis=1)}

    def apply(self, state: State, values: Matrix) -> Matrix:
        centred = _centred(values)
        along = row_products(centred, state["direction"])
        centred /= np.where(_is_rounding(np.abs(along), values), np.nan, along / state["length"])[:, None]
        centred += state["level"]
        return centred


class SavgolParams(Params):
    window: int = Field(ge=3, le=1001, description="The positions that each polynomial is fitted to; an odd number.")
    order: int = Field(default=2, ge=0, le=10, description="The polynomial's degree.")
    derivative: int = Field(default=0, ge=0, description="0 smooths. A derivative is per position.")

    @model_validator(mode="after")
    def _consistent(self) -> "SavgolParams":
        if self.window % 2 == 0 or self.window <= self.order:
            raise ValueError("window must be odd, and larger than order")
        if self.derivative > self.order:
            raise ValueError("derivative cannot exceed order")
        return self


class Savgol(Transform[SavgolParams]):
    """The Savitzky-Golay filter: a moving polynomial's value or derivative."""

    name = "savgol"
    Params = SavgolParams

    def apply(self, state: State, values: Matrix) -> Matrix:
        window, half = state["window"], state["window"] // 2
        _check_width(self.name, values, window)
        if not len(values):
            return np.empty(values.shape)
        taps = _savgol_taps(window, state["order"], state["derivative"])
        # About the first value, so that a flat spectrum stays exactly flat.
        shifted = np.subtract(values, values[:, :1], order="C")
        # All the rows as one signal. They mix only at their ends, which the first and last windows then replace.
        filtered = np.correlate(shifted.ravel(), taps[half], "same").reshape(values.shape)
        filtered[:, :half] = row_products(shifted[:, :window], taps[:half].T)
        filtered[:, -half:] = row_products(shifted[:, -window:], taps[-half:].T)
        if not state["derivative"]:
            filtered += values[:, :1]
        return _without_rounding(filtered, values, np.linalg.norm(taps[half]))


class DetrendParams(Params):
    degree: int = Field(default=2, ge=0, le=10, description="The baseline's degree; 1 is a straight line.")


class Detrend(Transform[DetrendParams]):
    """Each spectrum less its own least-squares polynomial baseline."""

    name = "detrend"
    Params = DetrendParams

    def apply(self, state: State, values: Matrix) -> Matrix:
        _check_width(self.name, values, state["degree"] + 2)
        basis, centred = _baselines(values.shape[1], state["degree"]), _centred(values)
        centred -= row_products(row_products(centred, basis), basis.T)
        return _without_rounding(centred, values)


@functools.lru_cache(16)
def _savgol_taps(window: int, order: int, derivative: int) -> Matrix:
    """Row i weighs a window's values to give the answer at its position i."""
    positions = np.linspace(-1, 1, window)
    derivatives = legendre.legder(np.eye(order + 1), derivative, scl=2 / (window - 1))
    return np.asarray(legendre.legval(positions, derivatives).T @ np.linalg.pinv(legendre.legvander(positions, order)))


@functools.lru_cache(16)
def _baselines(width: int, degree: int) -> Matrix:
    """Orthonormal polynomials, a column each."""
    return np.asarray(np.linalg.qr(legendre.legvander(np.linspace(-1, 1, width), degree)).Q)


def _centred(values: Matrix) -> Matrix:
    # About the first value, so that a spectrum far from zero keeps its digits.
    centred: Matrix = np.subtract(values, values[:, :1], order="C")
    centred -= centred.mean(axis=1, keepdims=True)
    return centred


def _lengths(rows: Matrix) -> Vector:
    return np.asarray(np.sqrt(np.vecdot(rows, rows)))


def _is_rounding(lengths: Vector, values: Matrix) -> Mask:
    return lengths <= _ROUNDING * _lengths(values)


def _without_rounding(result: Matrix, values: Matrix, gain: float | np.floating = 1.0) -> Matrix:
    """Zeroes the rows of which only rounding is left, lest a later `snv` enlarge it into a spectrum."""
    result[_is_rounding(_lengths(result) / gain, values)] = 0.0
    return result


def _check_width(name: str, values: Matrix, least: int) -> None:
    if values.shape[1] < least:
        raise Refusal(
            "WRONG_WIDTH",
            f"`{name}` needs a spectrum of at least {least} columns here, not {values.shape[1]}; "
            "give it a block, or a run such as nm900..nm1700",
        )


@hookimpl
def betahat_transforms() -> list[Transform[Any]]:
    return [Snv(), Msc(), Savgol(), Detrend()]
