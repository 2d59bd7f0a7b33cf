"""From JSON's values to arrays of doubles. Each function gives None where that would change or drop a value."""

import functools
import itertools
import math
import operator
import struct
from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np

from betahat.api.jsonform.long_arrays import LongArray
from betahat.api.jsonform.text import EXACT_INTEGERS
from betahat.numerics.arrays import Matrix, Vector

# Python looks through this many values faster than NumPy can start.
_FEW = 200


def exact_numbers(values: Sequence[Any]) -> Vector | None:
    """Each value must be null, a float, or an integer under 2^53."""
    numbers = _packed(values)
    if numbers is None:
        numbers = _packed([math.nan if value is None else value for value in values])
    if numbers is None:
        return None
    if len(values) > _FEW:
        # Only these can have been booleans, or integers that are too long.
        doubtful = (numbers == 0) | (numbers == 1) | (np.abs(numbers) > EXACT_INTEGERS)
        values = list(itertools.compress(values, doubtful.tobytes())) if doubtful.any() else ()
    kinds = set(map(type, values))
    if not kinds <= {float, int, NoneType} or (int in kinds and _has_long_integer(values)):
        return None
    return numbers


def _packed(values: Sequence[Any]) -> Vector | None:
    """Several times as fast as `np.array`, and it takes no text for a number."""
    try:
        return np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))
    except struct.error:
        return None


def _has_long_integer(values: Sequence[Any]) -> bool:
    is_any_large = max(map(abs, filter(None, values)), default=0) > EXACT_INTEGERS
    return is_any_large and any(type(value) is int and abs(value) > EXACT_INTEGERS for value in values)


def cells(rows: list[Any], width: int) -> list[Any] | None:
    """The elements of arrays that are all that long, row after row."""
    if set(map(type, rows)) != {list} or set(map(len, rows)) != {width}:
        return None
    return functools.reduce(operator.iadd, rows, [])


def long_numbers(array: LongArray) -> Vector | Matrix | None:
    """It has two dimensions if the array holds arrays."""
    parts, width = list[Vector](), 0
    for run in array.runs():
        if not parts and type(run[0]) is list:
            width = len(run[0])
        values = cells(run, width) if width else run
        if values is None or (numbers := exact_numbers(values)) is None or not are_faithful(numbers):
            return None
        parts.append(numbers)
    whole = np.concatenate(parts)
    return whole.reshape(-1, width) if width else whole


def are_faithful(numbers: Vector | Matrix) -> bool:
    """Whether none of a run's numbers can have been an integer that was too long."""
    return not (np.abs(numbers) >= 2.0**63).any()
