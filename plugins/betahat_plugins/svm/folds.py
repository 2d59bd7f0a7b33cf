"""The folds in which decisions are held out for Platt's sigmoid."""

import zlib

import numpy as np

from betahat.numerics.dealing import deal
from betahat.plugin import Indices, Matrix, Refusal, Training, quoted

_FOLDS = 5


def calibration_folds(training: Training, scaled: Matrix) -> Indices:
    """Each row's fold. They are seeded and stratified, and keep each group whole."""
    units = _units(training, scaled) if training.groups is None else training.groups
    folds = deal(units, training.response, _FOLDS, training.seed)
    for code, name in enumerate(training.classes):
        members = training.response == code
        if np.ptp(folds[members]):
            continue
        if np.ptp(units[members]):
            fault = "has all its groups in one of the folds for `probability`; change `seed`, or"
        else:
            fault = f"has one {'row' if training.groups is None else 'group'}, and `probability` needs two;"
        rare = f"the class {quoted(name)} of {quoted(training.response_name)}"
        raise Refusal("RARE_CLASS", f"{rare} {fault} merge it into another class")
    return folds


def _units(training: Training, scaled: Matrix) -> Indices:
    """Numbers the rows, whatever their order or the columns'."""
    mixture = np.array([zlib.crc32(name.encode(errors="replace")) for name in training.column_names], float)
    return np.argsort(np.lexsort([training.weights, np.vecdot(scaled, mixture), training.response]))
