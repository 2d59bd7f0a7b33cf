"""One row's prediction, in words."""

import math

import numpy as np

from betahat.display import words
from betahat.display.chart import COLOURS, Axis, Chart, bars, upright
from betahat.display.plots.terms import leading
from betahat_client import Prediction, Version

_MOST_DETAILS, _MOST_TERMS = 20, 10
_COVERS = {
    "confidence": "95% confidence interval, for the mean of cases like this",
    "prediction": "95% prediction interval, for this one case",
}
_SAID_APART = ("mean", "lower", "upper", "baseline")


class Answer:
    def __init__(self, version: Version, prediction: Prediction, interval: str | None) -> None:
        row = {name: values[0] for name, values in prediction.items()}
        self.status, self.reason = row.pop("status"), row.pop("reason")
        self._label: str | None = row.pop("label", None)
        self._numbers = numbers = {name: float(value) for name, value in row.items() if not math.isnan(value)}
        self.title, self.value, self.unit = "No prediction", "", ""
        self.interval: tuple[str, str] | None = None
        if self.status == "refused":
            self._label, self._numbers = None, {}
        elif "mean" in numbers:
            mean, lower, upper = (numbers.get(name, math.nan) for name in ("mean", "lower", "upper"))
            digits = words.digits_for(mean, upper - lower) if interval else 4
            show = words.percent if version.event else lambda value: words.number(value, digits)
            self.title = f"Predicted {version.response}"
            if version.event:
                self.title = f"Chance that {version.response} is {version.event}"
            self.value, self.unit = show(mean), version.response_unit or ""
            if interval:
                self.interval = f"{show(lower)} to {show(upper)}", _COVERS[interval]
        elif self._label is not None:
            self.title, self.value, self._label = f"Predicted {version.response}", self._label, None
        else:
            self.title = "This row"

    @property
    def details(self) -> list[tuple[str, str]]:
        found = [] if self._label is None else [("Label", self._label)]
        for name, value in self._numbers.items():
            if name.startswith("probability["):
                found.append((words.title(name).replace(" ", " of ", 1), words.percent(value)))
            elif name not in _SAID_APART and not name.startswith("contribution["):
                found.append((words.title(name), words.number(value)))
        return found[:_MOST_DETAILS]

    @property
    def charts(self) -> list[Chart]:
        names = [name for name in self._numbers if name.startswith("contribution[")]
        if len(names) < 2:
            return []
        values = np.array([self._numbers[name] for name in names])
        kept = leading({"estimate": values}, _MOST_TERMS)
        values, rows = values[kept], np.arange(len(kept))
        marks = [upright(0)]
        for side, colour in zip((values < 0, values > 0), COLOURS, strict=False):
            marks.append(bars(values[side], rows[side], colour))
        terms = Axis.of_names([names[place].removeprefix("contribution[")[:-1] for place in kept])
        caption = "Against a typical training row. These are associations, not causes."
        caption += f" They are the {len(kept)} largest of {len(names):,}." * (len(kept) < len(names))
        x = Axis.over("Added to the linear predictor", 0, values)
        return [Chart("What moves this prediction", caption, x, terms, marks)]
