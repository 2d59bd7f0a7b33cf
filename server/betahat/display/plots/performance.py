"""How predictions compare with what was observed."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from betahat.display import words
from betahat.display.chart import COLOURS, FAINT, GREY, Axis, Chart, Mark, boxes, level, strokes
from betahat.display.plots.source import Source
from betahat.display.plots.terms import MOST_NAMES, forest
from betahat_client import Table

_ENDS = ("lower", "upper")


def roc(source: Source) -> Iterator[Chart]:
    if table := source.table("roc", ["sensitivity", "specificity"]):
        marks = [
            Mark("dashes", [0, 1], [0, 1], GREY, "Chance"),
            Mark("line", 1 - table["specificity"], table["sensitivity"]),
        ]
        caption = "Cases found against false alarms, as the threshold moves. Nearer the top left is better."
        axes = Axis.of_shares("1 − specificity"), Axis.of_shares("Sensitivity")
        yield Chart("ROC curve", caption, *axes, marks, can_overlay=True)


def calibration(source: Source) -> Iterator[Chart]:
    if table := source.table("calibration", ["predicted", "observed", *_ENDS]):
        every = np.concatenate([table[name] for name in ("predicted", "observed", *_ENDS)])
        if source.table("roc"):
            most = float(np.clip(np.fmax.reduce(every, initial=0), 0.01, 1))
            x, y = Axis.of_shares("Predicted risk", most), Axis.of_shares("Observed share", most)
        else:
            x, y = (Axis.over(source.in_units(title), every) for title in ("Predicted", "Observed"))
        ends = [x.low, x.high]
        marks = [Mark("dashes", ends, ends, GREY, "Perfect"), *_estimates(table, "predicted", "observed")]
        caption = "Each point is a group of rows with similar predictions, with its 95% interval."
        yield Chart("Calibration", caption, x, y, marks, can_overlay=True)


def decision(source: Source) -> Iterator[Chart]:
    if table := source.table("decision", ["threshold", "net_benefit", "treat_all"]):
        cuts, most = table["threshold"], np.fmax.reduce([*table["net_benefit"], *table["treat_all"], 1e-3])
        marks = [
            level(0, "Treat none"),
            Mark("line", cuts, table["treat_all"], GREY, "Treat all"),
            Mark("line", cuts, table["net_benefit"], label="Use the model"),
        ]
        caption = "The model helps at the thresholds where its curve lies above both of the others."
        axes = Axis.of_shares("Risk at which one would act"), Axis.over("Net benefit", [-most / 8, most])
        yield Chart("Decision curve", caption, *axes, marks, can_overlay=True)


def agreement(source: Source) -> Iterator[Chart]:
    if table := source.table("agreement", ["average", "bias", *_ENDS]):
        limits = [limit for end in _ENDS if math.isfinite(limit := source.measure(f"agreement_{end}"))]
        caption = "Each point is a group of rows: its bias, and the range that holds 95% of its differences."
        titles = "Average of predicted and observed", "Predicted − observed"
        yield _around_zero(source, table, ("average", "bias"), "Bland–Altman agreement", caption, titles, limits)


def residuals(source: Source) -> Iterator[Chart]:
    if table := source.table("residuals", ["predicted", "residual", *_ENDS]):
        caption = "Groups of training rows: the mean, and 1.96 standard deviations. A trend is something missed."
        titles = "Predicted", "Observed − predicted"
        yield _around_zero(source, table, ("predicted", "residual"), "Residuals", caption, titles)


def confusion(source: Source) -> Iterator[Chart]:
    table = source.table("confusion", ["count"], ["observed", "predicted"])
    classes = list(dict.fromkeys(table.get("observed", ())))
    # Of two classes, the sensitivity and specificity say as much.
    if not 2 < len(classes) <= len(COLOURS):
        return
    counts = np.array(
        [[table["count"][(table["observed"] == a) & (table["predicted"] == b)].sum() for b in classes] for a in classes]
    )
    shares, rows = counts / counts.sum(axis=1, keepdims=True), np.arange(len(classes))
    marks = [
        Mark("area", *boxes(end - share, end, rows - 0.3, rows + 0.3), colour, name)
        for name, colour, share, end in zip(classes, COLOURS, shares.T, shares.cumsum(axis=1).T, strict=False)
    ]
    caption = "Each bar is a true class, divided by the labels that its rows were given."
    yield Chart("Labels given", caption, Axis.of_shares("Share of the class"), Axis.of_names(classes), marks)


def subgroups(source: Source) -> Iterator[Chart]:
    table = source.table("subgroups", ["estimate", *_ENDS], ["subgroup", "stat"])
    for stat in ("auc", "accuracy", "rmse", "bias", "calibration_slope") if table else ():
        if len(rows := np.flatnonzero(table["stat"] == stat)):
            caption = "With 95% intervals." + f" These are the first {MOST_NAMES}." * (len(rows) > MOST_NAMES)
            names, *values = (table[name][rows[:MOST_NAMES]] for name in ("subgroup", "estimate", *_ENDS))
            title = words.title(stat)
            yield forest(f"{title} by subgroup", caption, title, names, values, (source.stat(stat), "All rows"))


def _around_zero(
    source: Source,
    table: Table,
    columns: tuple[str, str],
    title: str,
    caption: str,
    titles: tuple[str, str],
    limits: Sequence[float] = (),
) -> Chart:
    x = Axis.over(source.in_units(titles[0]), table[columns[0]])
    y = Axis.over(source.in_units(titles[1]), 0, limits, *(table[name] for name in (columns[1], *_ENDS)))
    marks = [
        Mark("line", [-np.inf, np.inf], [0, 0], FAINT),
        *(level(one, "Limits over all rows", COLOURS[0]) for one in limits),
    ]
    return Chart(title, caption, x, y, [*marks, *_estimates(table, *columns)], can_overlay=True)


def _estimates(table: Table, x: str, y: str) -> list[Mark]:
    whiskers = strokes((table[x], table["lower"]), (table[x], table["upper"]))
    return [Mark("line", *whiskers), Mark("dots", table[x], table[y])]
