"""Finds a recipe's inputs, by name, in the rows that a caller sends."""

from collections.abc import Sequence

import numpy as np

from betahat.design.frame import Frame, Layout, Texts, as_slice, recode
from betahat.design.levels import NUMBER, group_digest, numbers_as_texts
from betahat.design.recipe import Category, Inputs
from betahat.design.verdicts import REFUSED, Verdicts
from betahat.errors import Refusal, listed, quoted
from betahat.numerics.arrays import Codes, Matrix, Vector

_UNSEEN = -2


class Binding:
    """The plan for one layout of columns. Making it is the slow part, so it is kept for later calls."""

    def __init__(self, inputs: Inputs, level_codes: Sequence[dict[str, int]], layout: Layout) -> None:
        self._categories = list(zip(inputs.categories, level_codes, strict=True))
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
        return numbers, [self._codes(category, known, frame, verdicts) for category, known in self._categories]

    def _codes(self, category: Category, known: dict[str, int], frame: Frame, verdicts: Verdicts) -> Codes:
        name = category.name
        levels, sent = frame.texts.get(name) or numbers_as_texts(frame.numbers[:, self._start[name]])
        keys = [group_digest(name, level) for level in levels] if category.is_group else levels
        codes = recode(sent, [known.get(key, _UNSEEN) for key in keys])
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
