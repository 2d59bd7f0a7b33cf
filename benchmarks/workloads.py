"""What `everything` runs: a case for each estimator, and shapes of data that none was tuned to."""

import functools
import re
from typing import NamedTuple

import numpy as np

from fit import LOGISTIC
from predict import named, simulate

TERMS = "x1..x20"
NUMBER, CLASSES, EVENT, ALONE, CURVE = f"y ~ {TERMS}", f"class ~ {TERMS}", f"event ~ {TERMS}", f"~ {TERMS}", "y ~ x1"
LEVELS, WIDE, ANY = ("levels",), ("wide", "spectra"), ("levels", "wide", "spectra")


class Case(NamedTuple):
    formula: str
    params: dict | None = None
    large: int = 100_000  # rows: fewer where the cost grows faster than they do
    shapes: tuple[str, ...] = ()  # besides those that every estimator takes
    has_path: bool = True
    weights: str | None = None

    @property
    def all_shapes(self):
        return ("large", "weights", "tall", *self.shapes)

    @property
    def width(self):
        """The columns that it uses."""
        run = re.search(r"\.\.x(\d+)", self.formula)
        names = set(re.findall(r"\b(?:x\d+|y|event|class|site)\b", self.formula))
        return len(names) + bool(self.weights) + (int(run[1]) - 2 if run else 0)


CASES = {
    "ols": Case(NUMBER, shapes=LEVELS, has_path=False),
    "glm": Case(EVENT, LOGISTIC, shapes=LEVELS, has_path=False),
    "mixed": Case("y ~ x1 + x2 + (1 | site)", has_path=False),
    "gam": Case("y ~ s(x1) + s(x2) + x3", shapes=LEVELS, has_path=False),
    "subset": Case(NUMBER),
    "lars": Case(NUMBER, shapes=ANY),
    "ridge": Case(NUMBER, shapes=ANY),
    "lasso": Case(NUMBER, shapes=ANY),
    "elastic_net": Case(EVENT, LOGISTIC, 5000, WIDE),
    "pca": Case(ALONE, {"components": 5}, shapes=ANY, has_path=False),
    "sparse_pca": Case(ALONE, {"components": 2, "nonzero": 5}, shapes=WIDE, has_path=False),
    "pcr": Case(NUMBER, shapes=ANY),
    "pls": Case(NUMBER, shapes=ANY),
    "lda": Case(CLASSES, {"shrinkage": 0.1}, shapes=ANY),
    "qda": Case(CLASSES),
    "fda": Case(CLASSES, {"penalty": 1.0}, shapes=ANY),
    "shrunken_centroids": Case(CLASSES, shapes=WIDE),
    "knn": Case(CLASSES, large=5000, shapes=WIDE),
    "svm": Case(EVENT, large=500, shapes=WIDE),
    "kernel_smoother": Case(CURVE, large=5000),
    "local_polynomial": Case(CURVE, large=5000),
    "smoothing_spline": Case(CURVE),
    "kernel_density": Case("class ~ x1", large=5000),
}


class Table:
    def __init__(self, title, numbers):
        rows, random = len(numbers), np.random.default_rng(0)
        first, second, last = ((column - column.mean()) / column.std() for column in numbers.T[[0, 1, -1]])
        site = random.integers(min(300, rows // 10), size=rows)
        y = np.sin(2 * first) + second - last / 2 + np.cos(site) / 2 + random.normal(size=rows)
        self.title, self.numbers = title, np.asfortranarray(numbers)
        self._inputs = named(self.numbers) | {"site": np.array([f"site {code}" for code in range(300)])[site]}
        self.columns = self._inputs | {
            "y": y,
            "event": (y > 0) * 1.0,
            "class": np.array(["low", "middle", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))],
            "w": random.lognormal(size=rows),
        }

    def new_rows(self, count):
        return {name: np.resize(values[:count], count) for name, values in self._inputs.items()}


@functools.cache
def measurements(rows, title=""):
    return Table(f"{rows:,} x 20{title}", simulate(np.random.default_rng(rows), rows, 20)[0])


@functools.cache
def _genes():
    return Table("60 x 20,000 named", np.random.default_rng(1).normal(size=(60, 20_000)))


@functools.cache
def _spectra():
    random = np.random.default_rng(1)
    bands = np.exp(-0.5 * ((np.arange(1000) - random.uniform(0, 1000, (30, 1))) / 25) ** 2)
    return Table(
        "300 x 1,000 spectra", random.lognormal(size=(300, 30)) @ bands + 0.05 * random.normal(size=(300, 1000))
    )


def _on_every_column(table, case):
    return table, case._replace(formula=case.formula.replace(TERMS, f"x1..x{table.numbers.shape[1]}"))


# Each gives a table, and the case as it runs on that.
SHAPES = {
    "small": lambda case: (measurements(200), case),
    "large": lambda case: (measurements(case.large), case),
    "weights": lambda case: (measurements(case.large), case._replace(weights="w")),
    "tall": lambda case: (measurements(10 * case.large), case),
    "levels": lambda case: (measurements(20_000, ", 300 levels"), case._replace(formula=f"{case.formula} + site")),
    "wide": lambda case: _on_every_column(_genes(), case),
    "spectra": lambda case: _on_every_column(_spectra(), case),
}
