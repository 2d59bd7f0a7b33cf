"""Losses along a grid, on the training rows, a test set and folds. It is the one mechanism behind all tuning."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from betahat.design.encoding import Encoder
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.decision import Costs
from betahat.modeling.folds import make_folds
from betahat.modeling.held_out import read_held_out
from betahat.modeling.losses import Loss
from betahat.modeling.manifest import FitSpec, StoredReport, stored_report
from betahat.modeling.problem import Observed, Problem, Workspace
from betahat.modeling.sweeping import Grid, Grids
from betahat.numerics.arrays import Vector
from betahat.plugin import Report, Sweep, Table


@np.errstate(all="ignore")
def path(
    spec: FitSpec, grids: Grids, costs: Costs | None, frames: Sequence[Frame], workspace: Workspace
) -> StoredReport:
    """`frames` is the training table, then the test table if there is one."""
    problem = Problem(spec, frames[0], workspace)
    loss = Loss(problem, costs)
    test = _read_test(problem, frames[1]) if frames[1:] else None
    grid = Grid(problem, grids or ({"": None} if problem.estimator.tunable else {}))
    workspace.progress("fitting", None)
    sweeps = grid.sweeps(problem.training)
    report = Report(
        notes=[
            f"The loss is {loss.name}{', weighed by `costs`' if costs else ''}.",
            *dict.fromkeys(note for one in sweeps for note in one.notes),
        ]
    )
    table = report.tables["path"] = _values(grid)
    table["df"] = np.full(len(grid.points), np.nan)
    table |= {name: np.concatenate([sweep.columns[name] for sweep in sweeps]) for name in sweeps[0].columns}
    if (known := _joined([loss.known_total(sweep) for sweep in sweeps])) is not None:
        table["train_loss"] = known / problem.rows.weights.sum()
    else:
        table["train_loss"] = _losses(loss, grid, sweeps, problem.rows, problem.encoder)
    if test:
        table["test_loss"] = _losses(loss, grid, sweeps, test[0], problem.encoder)
        report.stats |= {"n_test": len(test[0].weights), "n_test_dropped": test[1]}
    if spec.folds is not None or spec.groups or not (grid.names or test):
        validated, _ = cross_validate(problem, grid, loss)
        report.stats |= validated.stats
        table |= validated.tables["path"]
    if coefficients := _coefficients(problem, grid, sweeps):
        report.tables["coefficients"] = coefficients
    return stored_report(report, len(problem.learned.sample), problem.learned.sample.dropped)


def cross_validate(problem: Problem, grid: Grid, loss: Loss) -> tuple[Report, dict[str, float]]:
    """The table `path` with the stats that sum it up, and the best point of the grid."""
    folds = make_folds(problem, problem.spec.folds)
    with _in_fold(0, len(folds)):
        shortcut = grid.shortcut(folds)
    sizes = [problem.rows.weights[fold].sum() for fold in folds]

    def held_out(number: int) -> Vector:
        with _in_fold(number, len(folds)):
            sweeps, encoder = (next(shortcut), problem.encoder) if shortcut else grid.without(folds[number])
            if loss.is_squared_error and (known := _joined([sweep.held_out_rss for sweep in sweeps])) is not None:
                return np.asarray(known / sizes[number])
            return _losses(loss, grid, sweeps, problem.rows.take(folds[number]), encoder)

    by_fold = problem.each("fold", held_out, len(folds), here=shortcut is not None)
    means = np.average(by_fold, axis=0, weights=sizes)
    errors = np.sqrt(np.average((by_fold - means) ** 2, axis=0, weights=sizes) / (len(folds) - 1))
    if not np.isfinite(means).any():
        raise Refusal("NO_FINITE_LOSS", f"no model has a finite {loss.name} on the held-out rows; try another `loss`")

    def simplest_within(limit: float) -> int:
        # Losses that differ only by rounding are equal.
        return min(np.flatnonzero(means <= limit * (1 + 1e-12)).tolist(), key=grid.complexity)

    best = simplest_within(np.nanmin(means))
    stats = {"folds": len(folds), "cv_loss": means[best], "cv_std_error": errors[best]}
    for label, point in (("best", best), ("one_se", simplest_within(means[best] + errors[best]))):
        for place, (name, value) in enumerate(grid.points[point].items()):
            stats[f"{label}[{name}]" if place else label] = value
    return Report(stats, {"path": _values(grid) | {"cv_loss": means, "cv_std_error": errors}}), grid.points[best]


@contextlib.contextmanager
def _in_fold(number: int, count: int) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refusal.after(f"in fold {number + 1} of {count},") from None


def _read_test(problem: Problem, frame: Frame) -> tuple[Observed, int]:
    try:
        test, dropped = read_held_out(problem.spec, problem.learned.recipe, frame, problem.workspace)
        test.encoded(problem.encoder)
    except Refusal as refusal:
        raise refusal.after("in the test set,") from None
    return test, dropped


def _values(grid: Grid) -> Table:
    """`value` is the first parameter's. A second has a column under its own name."""
    headings = zip(["value", *grid.names[1:]], grid.names or [""], strict=True)
    return {heading: [point.get(name, np.nan) for point in grid.points] for heading, name in headings}


def _joined(totals: Sequence[Vector | None]) -> Vector | None:
    """None unless every sweep knows its own."""
    known = [one for one in totals if one is not None]
    return np.concatenate(known) if len(known) == len(totals) else None


def _losses(loss: Loss, grid: Grid, sweeps: Sequence[Sweep], rows: Observed, encoder: Encoder) -> Vector:
    return np.concatenate([loss.of(sweep, grid.line, rows, encoder) for sweep in sweeps])


def _coefficients(problem: Problem, grid: Grid, sweeps: Sequence[Sweep]) -> Table | None:
    tables = [table for sweep in sweeps if (table := sweep.coefficients(problem.training))]
    if len(tables) < 2:
        return tables[0] if tables else None
    for place, table in enumerate(tables):
        table["step"] = np.add(table["step"], place * grid.line)
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
