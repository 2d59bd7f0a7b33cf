"""A fitted model, ready to answer."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from betahat import limits
from betahat.design.binding import Binding, LevelLookup, check_axes
from betahat.design.encoding import Encoder
from betahat.design.frame import Frame, Layout, Texts, cell_names, join_texts
from betahat.design.verdicts import REFUSED, STATUSES, Verdicts
from betahat.errors import Refusal, listed, quoted
from betahat.modeling.conformal import conformal_interval
from betahat.modeling.contract import check_units
from betahat.modeling.contributions import Itemizer
from betahat.modeling.decision import Costs, Decider
from betahat.modeling.manifest import Fitted
from betahat.numerics.arrays import Codes, Matrix, Vector
from betahat.plugin import Interval, Rows
from betahat.plugin.catalogue import Catalogue

_BLOCK_CELLS = 1 << 20
_KEPT_BINDINGS = 8
_DOUBLE = np.dtype(np.float64)


class Options(NamedTuple):
    interval: Interval | None = None
    level: float = 0.95
    skip_invalid: bool = False
    costs: Costs | None = None
    units: Mapping[str, str] | None = None
    contributions: bool = False


class Answers(NamedTuple):
    rows: int
    labels: Texts | None
    numbers: dict[str, Vector]
    status: Codes | None  # positions in STATUSES; None if every row is ok
    reasons: Texts | None

    def row(self, row: int) -> "Answers":
        """That row's answers, with nothing left of the others'."""
        one = slice(row, row + 1)
        return Answers(
            1,
            self.labels and (self.labels[0], self.labels[1][one]),
            {name: values[one] for name, values in self.numbers.items()},
            None if self.status is None else self.status[one],
            self.reasons and ([self.reasons[0][self.reasons[1][row]]], np.zeros(1, np.int32)),
        )

    def columns(self) -> dict[str, Vector | Texts]:
        zeros = np.zeros(self.rows, np.int32)
        return {
            **({} if self.labels is None else {"label": self.labels}),
            **self.numbers,
            "status": (STATUSES, zeros if self.status is None else self.status),
            "reason": self.reasons or ([""], zeros),
        }


class Predictor:
    """It judges results, not floating-point warnings: run it with those turned off."""

    def __init__(self, fitted: Fitted, catalogue: Catalogue) -> None:
        self._estimator = catalogue.estimator(fitted.estimator)
        state = fitted.state
        if fitted.state_version != self._estimator.state_version:
            state = self._estimator.migrate(state, fitted.state_version)
        self._model = self._estimator.prepare(state)
        self.recipe, self.intervals, self._domain = fitted.recipe, fitted.intervals, fitted.domain
        self._margins, self._units, inputs = fitted.margins, fitted.units, fitted.recipe.inputs
        self._cells = cell_names(inputs.names, inputs.widths)
        self._lookups = list(map(LevelLookup, inputs.categories))
        self._levels = {one.name: set(one.levels) for one in inputs.categories if not one.is_group}
        self._bindings: dict[tuple[tuple[str, ...], tuple[int, ...]], Binding] = {}
        self._encoder = Encoder(fitted.recipe, catalogue)
        self._decider = Decider(fitted.recipe.outcome)
        self._classes = fitted.recipe.outcome.classes
        # Sees the inputs and answers of each call that succeeds, on that call's thread.
        self.observer: Callable[[Matrix, Sequence[Codes], Answers], None] | None = None
        # The numbers that one row becomes on its way through.
        self.width = 1 + max(self._encoder.width, len(self._cells)) + len(self._classes)
        kept = fitted.state.values() if self._estimator.traits.keeps_rows else ()
        self._kept_numbers = sum(values.size for values in kept if isinstance(values, np.ndarray))

    def cost(self, rows: int, options: Options) -> int:
        """A rough measure of the work, in passes over one number."""
        # A standard error multiplies each row by a square matrix, and every term has its calls into NumPy.
        per_row = self.width * (1 + self.width // 16 if options.interval else 1) + self._kept_numbers
        calls = len(self.recipe.products) + options.contributions * len(self.recipe.inputs.names)
        return rows * per_row + 2000 * calls

    def knows(self, texts: Mapping[str, Texts]) -> bool:
        """Whether all this text is levels of the model's own categories."""
        return all(set(levels) <= self._levels.get(name, set()) for name, (levels, _) in texts.items())

    def predict(self, frame: Frame, options: Options, first_row: int = 1) -> Answers:
        if options.interval:
            self._check_interval(options)
        if options.units:
            check_units(options.units, self._units, self.recipe.inputs.names, frame.names)
        if frame.axes:
            check_axes(self.recipe.inputs, frame)
        layout = frame[:2]
        binding = self._bindings.get(layout) or self._bind(layout)
        if binding.absence and not options.skip_invalid:
            raise Refusal("UNKNOWN_COLUMN", binding.absence)
        rows = len(frame.numbers)
        if rows > 1 and rows * self.width > _BLOCK_CELLS:
            return self._predict_in_blocks(frame, options, first_row)
        verdicts = Verdicts(rows)
        numbers, codes = binding.gather(frame, verdicts)
        answers = self.answer(numbers, codes, verdicts, options)
        if answers.status is not None and not options.skip_invalid:
            verdicts.raise_refusal(lambda row: first_row + row, "; to serve the other rows, set on_invalid to skip")
        if self.observer:
            self.observer(numbers, codes, answers)
        return answers

    def _predict_in_blocks(self, frame: Frame, options: Options, first_row: int) -> Answers:
        rows = len(frame.numbers)
        limits.check(rows, limits.PREDICTION_ROWS, "rows in one request")
        limits.check(rows * len(self._classes), limits.PREDICTION_CELLS, "rows times classes in one request")
        step = max(_BLOCK_CELLS // self.width, 1)
        starts = range(0, rows, step)
        return _join([self.predict(frame.take(slice(row, row + step)), options, first_row + row) for row in starts])

    def answer(self, numbers: Matrix, codes: Sequence[Codes], verdicts: Verdicts, options: Options) -> Answers:
        """Predicts from inputs that are already gathered."""
        rows = self._encoder.encode(self._domain.screen(numbers, self._cells, verdicts), codes, verdicts)
        rows.interval, rows.level = None if self._margins else options.interval, options.level
        prediction = self._estimator.predict(self._model, rows)
        for flag in prediction.flags:
            verdicts.mark(STATUSES.index(flag.status), flag.rows, "NO_PREDICTION", flag.reason)
        for name, values in prediction.columns.items():
            if len(values) != verdicts.rows or values.dtype != _DOUBLE:
                raise TypeError(f"{name} is not an array of 64-bit floats with a row for each row")
            if values.size == 1 and math.isfinite(values.item()):
                continue
            # An interval may be open at one end.
            sound = values == values if name in ("lower", "upper") else np.isfinite(values)
            if np.count_nonzero(sound) < sound.size:
                unsound = ~sound.reshape(verdicts.rows, -1).all(axis=1)
                verdicts.mark(REFUSED, unsound, "NO_PREDICTION", f"the model's {quoted(name)} is not finite here")
        labels, columns = self._decider.decide(prediction.columns, options.costs)
        if options.interval and self._margins:
            columns |= conformal_interval(self._margins, columns["mean"], options.level)
        if options.contributions:
            columns |= self._contributions(rows)
        reasons = None
        if verdicts.reason_codes is not None:
            reasons = (verdicts.reasons, verdicts.reason_codes)
            if (refused := verdicts.refused()) is not None:
                columns = {name: np.where(refused, np.nan, values) for name, values in columns.items()}
                if labels is not None:
                    labels = np.where(refused, np.int32(-1), labels)
        labelled = None if labels is None else (self._classes, labels)
        return Answers(verdicts.rows, labelled, columns, verdicts.status_codes, reasons)

    def _contributions(self, rows: Rows) -> dict[str, Vector]:
        parts = self._estimator.contributions(self._model, rows)
        if parts is None:
            raise Refusal(
                "UNSUPPORTED",
                f"this {quoted(self._estimator.name)} model is not a sum of terms, so it has no `contributions`",
                "FAILED_PRECONDITION",
            )
        return self._itemizer.columns(parts, rows)

    @cached_property
    def _itemizer(self) -> Itemizer:
        return Itemizer(self.recipe)

    def _bind(self, layout: tuple[tuple[str, ...], tuple[int, ...]]) -> Binding:
        binding = Binding(self.recipe.inputs, self._lookups, Layout(*layout))
        if len(self._bindings) >= _KEPT_BINDINGS:
            self._bindings = {}
        # A layout swollen by unused columns would hold memory that the cache does not count.
        if sum(map(len, layout[0])) <= 100 * (100 + len(self._cells)):
            self._bindings[layout] = binding
        return binding

    def _check_interval(self, options: Options) -> None:
        if options.interval not in self.intervals:
            raise Refusal(
                "NO_INTERVAL",
                f"this {quoted(self._estimator.name)} model cannot give a {options.interval} interval; "
                f"it gives {listed(self.intervals) or 'none'}",
                "FAILED_PRECONDITION",
            )
        if not 0 < options.level < 1:
            raise Refusal("INVALID_OPTION", f"`level` is {options.level:g}, but must lie between 0 and 1, like 0.95")


def _join(parts: Sequence[Answers]) -> Answers:
    tables = [part.columns() for part in parts]

    def texts(name: str) -> Texts:
        return join_texts([cast("Texts", table[name]) for table in tables])

    return Answers(
        sum(part.rows for part in parts),
        None if parts[0].labels is None else texts("label"),
        {name: np.concatenate([part.numbers[name] for part in parts]) for name in parts[0].numbers},
        texts("status")[1],
        texts("reason"),
    )
