"""Finds a recipe's inputs, by name, in the rows that a caller sends."""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

from betahat.design.frame import Frame, Layout, Texts, as_slice, recode
from betahat.design.levels import NUMBER, group_digest, keyed_digests, number_level, numbers_as_texts
from betahat.design.recipe import Category, Inputs
from betahat.design.verdicts import REFUSED, Verdicts
from betahat.errors import Refusal, listed, quoted
from betahat.numerics.arrays import Codes, Matrix, Vector

_UNSEEN = -2


class LevelLookup:
    """Finds a category's levels, also where a file's reader has taken `01` for a number or `TRUE` for a boolean."""

    def __init__(self, category: Category) -> None:
        self.category = category
        self._of_text = {level: code for code, level in enumerate(category.levels)}
        self._of_number: dict[str, int] = {}
        if category.is_group:
            return
        for code, level in enumerate(category.levels):
            if NUMBER.fullmatch(level):
                number = number_level(float(level))
                self._of_number[number] = _UNSEEN if number in self._of_number else code
        for word in ("false", "true"):
            if len(spellings := [code for code, level in enumerate(category.levels) if level.lower() == word]) == 1:
                self._of_text[word] = spellings[0]

    def codes(self, levels: Sequence[str], were_numbers: bool) -> list[int]:
        if self.category.is_group:
            digests = (group_digest(self.category.name, level) for level in levels)
            levels, were_numbers = keyed_digests(self.category.key, digests), False
        if were_numbers:
            return [self._of_number.get(level, _UNSEEN) for level in levels]
        known = self._of_text
        return [known[level] if level in known else self._composed.get(_compose(level), _UNSEEN) for level in levels]

    @functools.cached_property
    def _composed(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for code, level in enumerate(map(_compose, self.category.levels)):
            found[level] = _UNSEEN if level in found else code
        return found


def _compose(text: str) -> str:
    """An accented letter may be one character or, as macOS saves it, two."""
    # Sorting a long run of accents would take quadratic time.
    return unicodedata.normalize("NFC", text) if len(text) <= 200 else text


class Binding:
    """The plan for one layout of columns. Making it is the slow part, so it is kept for later calls."""

    def __init__(self, inputs: Inputs, lookups: Sequence[LevelLookup], layout: Layout) -> None:
        self._categories = lookups
        self._start = layout.start
        self._width = sum(inputs.widths)
        wanted = [*zip(inputs.names, inputs.widths, strict=True), *((one.name, 1) for one in inputs.categories)]
        absent = [name for name, _ in wanted if name not in layout.width]
        self.absence = ""
        if absent:
            self.absence = layout.absence(absent[0]) + (f", nor {listed(absent[1:], 5)}" if absent[1:] else "")
        for name, width in wanted:
            if max(layout.width.get(name, width), 1) != width:
                raise Refusal(
                    "WRONG_WIDTH",
                    f"{quoted(name)} has {max(layout.width[name], 1):,} values a row, but had {width:,} in training",
                )
        target = Layout(inputs.names, inputs.widths)
        numeric = [name for name in inputs.names if layout.width.get(name)]
        self._source = as_slice(layout.positions(numeric))
        self._as_sent = numeric == [name for name in layout.names if layout.width[name]]
        self._target = target.positions(numeric)
        self._as_text = [(name, target.start[name]) for name in inputs.names if layout.width.get(name) == 0]

    def gather(self, frame: Frame, verdicts: Verdicts) -> tuple[Matrix, list[Codes]]:
        """The numeric inputs, and each category's codes. A refused row gets the first level."""
        if self.absence:
            verdicts.mark(REFUSED, np.ones(verdicts.rows, bool), "UNKNOWN_COLUMN", self.absence)
            return np.zeros((verdicts.rows, self._width)), [np.zeros(verdicts.rows, np.int32)] * len(self._categories)
        numbers = frame.numbers if self._as_sent else frame.numbers[:, self._source]
        if self._as_text:
            whole = np.empty((verdicts.rows, self._width), order="F")
            whole[:, self._target] = numbers
            for name, position in self._as_text:
                whole[:, position] = _read_numbers(name, frame.texts[name], verdicts)
            numbers = whole
        if not self._categories:
            return numbers, []
        return numbers, [self._codes(lookup, frame, verdicts) for lookup in self._categories]

    def _codes(self, lookup: LevelLookup, frame: Frame, verdicts: Verdicts) -> Codes:
        category, name = lookup.category, lookup.category.name
        levels, sent = frame.texts.get(name) or numbers_as_texts(frame.numbers[:, self._start[name]])
        codes = recode(sent, lookup.codes(levels, were_numbers=name not in frame.texts))
        if not np.count_nonzero(codes < 0):
            return codes
        verdicts.mark(REFUSED, codes == -1, "MISSING_VALUE", f"{quoted(name)} is missing")
        if category.is_group:
            return np.maximum(codes, -1)
        expected = listed(category.levels, 5)
        verdicts.mark_each(
            REFUSED,
            codes == _UNSEEN,
            "UNSEEN_LEVEL",
            sent,
            lambda level: f"{quoted(name)} is {quoted(levels[level])}, but training had only {expected}",
        )
        return np.maximum(codes, 0)


def same_axis(one: Sequence[float], other: Sequence[float]) -> bool:
    """To the precision of a 32-bit float, in which instruments often keep it."""
    return len(one) == len(other) and np.allclose(one, other, rtol=2e-7, atol=0)


def check_axes(inputs: Inputs, frame: Frame) -> None:
    for name in inputs.axes.keys() & frame.axes.keys():
        sent, trained = frame.axes[name], inputs.axes[name]
        if not same_axis(sent, trained):
            sent_span, span = (f"{len(axis)} points from {axis[0]:.9g} to {axis[-1]:.9g}" for axis in (sent, trained))
            raise Refusal(
                "WRONG_AXIS",
                f"{quoted(name)} lies on another axis ({sent_span}) than in training ({span}); resample it",
            )


def _read_numbers(name: str, texts: Texts, verdicts: Verdicts) -> Vector:
    """One stray cell, such as `<5`, turns a whole column into text. It should cost only its own row."""
    levels, codes = texts
    values = np.array([*(float(level) if NUMBER.fullmatch(level) else np.nan for level in levels), np.nan])[codes]
    verdicts.mark_each(
        REFUSED,
        np.isnan(values) & (codes >= 0),
        "NOT_A_NUMBER",
        codes,
        lambda level: f"{quoted(name)} is {quoted(levels[level])}, where a number is expected",
    )
    return values
