"""The training rows that count, and the columns that a formula uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from betahat import limits
from betahat.design.frame import Frame, Layout, Texts, as_slice, cell_names, column_extremes, take_cells
from betahat.design.levels import NUMBER, numbers_as_texts, used_levels
from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal, listed, quoted
from betahat.numerics.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.numerics.blocks import map_blocks


@dataclass(frozen=True)
class Gathered:
    """Numeric columns side by side, all finite."""

    values: Matrix
    minimum: Vector
    maximum: Vector


class Sample:
    """Leaves out each row of weight 0, and each with a missing value in a used column."""

    def __init__(self, frame: Frame, layout: Layout, used: Sequence[str], weights: str | None) -> None:
        self._frame, self._layout = frame, layout
        self._rows: slice | Indices
        self._extremes: Matrix | None = None  # of the frame's columns, if every row is kept
        rows = len(frame.numbers)
        if not rows:
            raise Refusal("NO_ROWS", "the data has no rows")
        all_weights = np.ones(rows) if weights is None else self._read_weights(weights)
        numeric = layout.positions(list(filter(layout.width.__getitem__, used)))
        if (extremes := frame.extremes) is None:
            extremes = np.zeros((2, frame.numbers.shape[1]))
            extremes[:, numeric] = _extremes(frame.numbers, numeric)

        missing = np.isnan(all_weights)
        for column in numeric[np.isnan(extremes[0, numeric])]:
            missing |= np.isnan(frame.numbers[:, column])
        for name in frame.texts.keys() & used:
            missing |= frame.texts[name][1] < 0
        counted = all_weights != 0
        kept = counted & ~missing
        self.dropped = int(np.count_nonzero(counted & missing))
        if not kept.any():
            self._refuse_empty(used, weights, counted)
        if kept.all():
            self._rows, self._extremes, self.row_numbers = slice(None), extremes, np.arange(1, rows + 1)
        else:
            self._rows, self.row_numbers = as_slice(places := np.flatnonzero(kept)), places + 1
        self.weights = all_weights[self._rows]

    def __len__(self) -> int:
        return len(self.weights)

    def numbers(self, names: Sequence[str]) -> Gathered:
        for name in self._frame.texts.keys() & names:
            self._refuse_text(name, self._rows)
        positions = self._layout.positions(names)
        values = take_cells(self._frame.numbers, self._rows, positions)
        known = self._extremes
        found = _extremes(values, np.arange(len(positions))) if known is None else known[:, positions]
        minimum, maximum = np.add(found, 0.0, order="C")  # which of 0 and -0 was found depends on the chunks
        sizes = np.maximum(-minimum, maximum)
        wild = np.flatnonzero((sizes > limits.MAGNITUDE) | ((sizes > 0) & (sizes < 1 / limits.MAGNITUDE)))
        if len(wild):
            label = cell_names(names, [self._layout.width[name] for name in names])[wild[0]]
            verdicts = Verdicts(len(values))
            verdicts.refuse_unusable(values[:, wild[:1]], [label])
            verdicts.raise_refusal(self.row_numbers.__getitem__)
            raise Refusal(
                "LIMIT_EXCEEDED", f"all of {quoted(label)} is within {1 / limits.MAGNITUDE:g} of 0; rescale it"
            )
        return Gathered(values, minimum, maximum)

    def levels(self, name: str) -> tuple[list[str], Codes]:
        """Text in order of code point, or numbers in order of value."""
        if name in self._frame.texts:
            levels, codes = self._frame.texts[name]
            return used_levels(levels, codes[self._rows], keep_order=False)
        if self._layout.width[name] > 1:
            raise Refusal("WRONG_WIDTH", f"{quoted(name)} is a block, so it cannot be categorical")
        return used_levels(*numbers_as_texts(self.numbers([name]).values[:, 0]), keep_order=True)

    def _read_weights(self, name: str) -> Vector:
        if self._layout.require(name) == 0:
            self._refuse_text(name, slice(None))
        if self._layout.width[name] > 1:
            raise Refusal("WRONG_WIDTH", f"{quoted(name)} is a block, so it cannot be the weights")
        weights = self._frame.numbers[:, self._layout.start[name]]
        wrong = (weights < 0) | (weights > limits.MAGNITUDE)
        if wrong.any():
            row = int(wrong.argmax())
            raise Refusal(
                "INVALID_WEIGHT",
                f"row {row + 1}: the weight {quoted(name)} is {weights[row]:g}, but must be finite and not negative",
            )
        return weights

    def _refuse_text(self, name: str, rows: slice | Indices) -> NoReturn:
        texts: Texts = self._frame.texts[name]
        levels, codes = texts[0], texts[1][rows]
        place = int(np.array([*(not NUMBER.fullmatch(level) for level in levels), False])[codes].argmax())
        row = np.arange(len(texts[1]))[rows][place]
        example = f": row {row + 1} has {quoted(levels[codes[place]])}" if codes[place] >= 0 else ""
        raise Refusal("NOT_A_NUMBER", f"{quoted(name)} is used as a number, but is text{example}")

    def _refuse_empty(self, used: Sequence[str], weights: str | None, counted: Mask) -> NoReturn:
        if weights and not counted.any():
            raise Refusal("NO_ROWS", f"every weight in {quoted(weights)} is 0")

        def gaps(name: str) -> int:
            if name in self._frame.texts:
                return int(np.count_nonzero(self._frame.texts[name][1] < 0))
            start = self._layout.start[name]
            return int(np.isnan(self._frame.numbers[:, start : start + self._layout.width[name]]).any(axis=1).sum())

        counts = {name: gaps(name) for name in [*used, *filter(None, [weights])]}
        worst = sorted(filter(counts.__getitem__, counts), key=counts.__getitem__, reverse=True)
        raise Refusal("NO_ROWS", f"every row has a missing value; they are in {listed(worst, 5)}, the emptiest first")


def _extremes(numbers: Matrix, columns: Indices) -> Matrix:
    blocks = map_blocks(lambda run: column_extremes(numbers[:, as_slice(columns[run])]), len(columns), len(numbers))
    return np.concatenate(blocks, axis=1)
