"""Draws a path's report."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.errors import Refusal
from betahat_client import Report, Table

_MOST_LINES, _MOST_LABELS = 200, 10


def plot_path(report: Report, file: Path) -> None:
    """The error curve and, for a linear model, the coefficient path."""
    path, coefficients = report.tables["path"], report.tables.get("coefficients")
    values = path["value"]
    if np.isnan(values).any() or len(set(values)) < len(values):
        raise Refusal("UNSUPPORTED", "--plot needs a grid of one parameter, with no value repeated")
    # A column's name is text, even with dollar signs in it.
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11 if coefficients else 6, 4.2), layout="constrained")
        panels = figure.subplots(1, 2 if coefficients else 1, sharex=True, squeeze=False)[0]
        _draw_losses(panels[0], report)
        if coefficients:
            _draw_coefficients(panels[1], values, coefficients)
        if values.min() > 0 and values.max() > 50 * values.min():
            panels[0].set_xscale("log")
            panels[0].xaxis.set_major_formatter("{x:g}")
            panels[0].minorticks_off()
        try:
            figure.savefig(file, dpi=130)
        except (OSError, ValueError) as error:
            raise Refusal("INVALID_FILE", f"cannot write {file}: {error}") from None


def _draw_losses(axes: Axes, report: Report) -> None:
    order = np.argsort(report.tables["path"]["value"])
    path = {name: column[order] for name, column in report.tables["path"].items()}
    for name, label in (("cv_loss", "cross-validated"), ("train_loss", "training"), ("test_loss", "test")):
        if name in path:
            axes.plot(path["value"], path[name], label=label)
    if "cv_loss" in path:
        reach = path["cv_std_error"]
        axes.fill_between(path["value"], path["cv_loss"] - reach, path["cv_loss"] + reach, alpha=0.2)
        for name, style in (("best", "--"), ("one_se", ":")):
            axes.axvline(report.stats[name], color="grey", linestyle=style, label=name)
    axes.set(xlabel="value", ylabel="loss")
    axes.legend(framealpha=1)


def _draw_coefficients(axes: Axes, values: np.typing.NDArray[np.float64], table: Table) -> None:
    lines: dict[str, np.typing.NDArray[np.float64]] = {}
    for row, term in enumerate(table["term"]):
        if term != "(Intercept)":
            name = f"{table['class'][row]}: {term}" if "class" in table else term
            lines.setdefault(name, np.zeros(len(values)))[int(table["step"][row]) - 1] = table["estimate"][row]
    order = np.argsort(values)
    largest = sorted(lines, key=lambda name: -np.abs(lines[name]).max())[:_MOST_LINES]
    for rank, name in enumerate(largest):
        if rank < _MOST_LABELS:
            axes.plot(values[order], lines[name][order], label=name)
        else:
            axes.plot(values[order], lines[name][order], color="lightgrey", zorder=0)
    axes.set(xlabel="value", ylabel="coefficient, in the data's units")
    if largest:
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
