"""Splits the rows into folds, and draws resamples of them."""

import statistics
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from betahat import limits
from betahat.errors import Refusal, quoted
from betahat.modeling.problem import Problem
from betahat.numerics.arrays import Indices
from betahat.numerics.dealing import deal

T = TypeVar("T")
_DEFAULT_FOLDS = 10


def make_folds(problem: Problem, asked: int | str | None) -> list[Indices]:
    """The rows that each fold holds out. A group never straddles folds."""
    fold_of = _from_column(problem, asked) if isinstance(asked, str) else _dealt(problem, asked)
    limits.check(int(fold_of.max()) + 1, limits.FOLDS, "folds")
    # NumPy sorts 16-bit numbers by counting.
    folds = np.split(np.argsort(fold_of.astype(np.int16), kind="stable"), np.cumsum(np.bincount(fold_of))[:-1])
    for code, name in enumerate(problem.training.classes):
        if np.ptp(fold_of[problem.rows.response == code]) == 0:
            raise Refusal(
                "RARE_CLASS",
                f"every row of the class {quoted(name)} is in one fold, so the other folds cannot learn it; "
                "merge it into another class, or change `folds` or `groups`",
            )
    return folds


class Resamples:
    """Drawn by group where there are groups."""

    def __init__(self, problem: Problem, count: int) -> None:
        limits.check(count, limits.RESAMPLES, "resamples")
        if problem.training.groupings:
            # A group drawn twice would be one group with twice the rows, and the errors too small.
            raise Refusal("UNSUPPORTED", "the bootstrap does not take random effects, such as (1 | g)")
        self._problem, self._total = problem, int(problem.units.max()) + 1
        if self._total < 2:
            raise Refusal("INVALID_OPTION", "the bootstrap needs more than one row or group to draw from")
        self._random, self._drawn = np.random.default_rng(problem.spec.seed), 0

    def rows(self, number: int) -> Indices:
        """The numbers must rise. Those skipped are drawn all the same, so a resample is alike on any machine."""
        assert number >= self._drawn
        while self._drawn <= number:
            drawn = self._random.integers(self._total, size=self._total)
            self._drawn += 1
        units, classes = self._problem.units, self._problem.training.classes
        rows = np.repeat(np.arange(len(units)), np.bincount(drawn, minlength=self._total)[units])
        if classes and len(np.unique(self._problem.rows.response[rows])) < len(classes):
            raise Refusal("RARE_CLASS", "some class was absent")
        return rows


class _Unfitted(NamedTuple):
    why: str


def successes(problem: Problem, stage: str, attempt: Callable[[int], T], count: int, reason: str) -> list[T]:
    """The results of the folds or resamples whose rows could be fitted, provided that most could."""

    def outcome(number: int) -> T | _Unfitted:
        try:
            return attempt(number)
        except Refusal as refusal:
            if refusal.code != "INVALID_ARGUMENT":
                raise
            return _Unfitted(refusal.message)

    outcomes = problem.each(stage, outcome, count)
    found = [one for one in outcomes if not isinstance(one, _Unfitted)]
    if len(found) < max(2, count / 2):
        why = statistics.mode([one.why for one in outcomes if isinstance(one, _Unfitted)] or ["it takes at least 2"])
        raise Refusal(reason, f"only {len(found)} of {count} resamples could be fitted: {why}")
    return found


def _from_column(problem: Problem, name: str) -> Indices:
    codes = problem.labels(name)
    if not codes.any():
        raise Refusal("INVALID_OPTION", f"the column of `folds`, {quoted(name)}, has only one value")
    if problem.spec.groups:
        fold_of_unit = np.empty(problem.units.max() + 1, np.int32)
        fold_of_unit[problem.units] = codes
        if (straddles := fold_of_unit[problem.units] != codes).any():
            raise Refusal(
                "INVALID_OPTION",
                f"row {problem.rows.row_numbers[straddles.argmax()]}: its group in {quoted(problem.spec.groups)} "
                f"lies in more than one fold of {quoted(name)}",
            )
    return codes


def _dealt(problem: Problem, count: int | None) -> Indices:
    units = problem.units
    total = int(units.max()) + 1
    count = min(_DEFAULT_FOLDS, total) if count is None else count
    if not 2 <= count <= total:
        what = f"groups in {quoted(problem.spec.groups)}" if problem.spec.groups else "rows"
        raise Refusal("INVALID_OPTION", f"`folds` is {count}, but must be from 2 to the {total:,} {what}")
    return deal(units, problem.rows.response if problem.training.classes else None, count, problem.spec.seed)
