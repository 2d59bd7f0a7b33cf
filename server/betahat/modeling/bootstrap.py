"""How a fit's coefficients vary over resamples of its rows, or of its groups."""

import numpy as np

from betahat import limits
from betahat.errors import Refusal, quoted
from betahat.modeling.folds import Resamples, successes
from betahat.modeling.problem import Problem
from betahat.numerics.arrays import Matrix, Vector
from betahat.plugin import Params, Report, Table

_Key = tuple[str, ...]


def add_bootstrap(report: Report, problem: Problem, params: Params) -> None:
    """The formula's transforms stay frozen, since relearning them would change what each coefficient means."""
    count, first = problem.spec.bootstrap, report.tables.get("coefficients", {})
    limits.check(count, limits.RESAMPLES, "resamples in `bootstrap`")
    if count < 2:
        raise Refusal("INVALID_OPTION", "`bootstrap` needs at least 2 resamples; 1,000 is usual")
    if not first.keys() >= {"term", "estimate"}:
        raise Refusal("UNSUPPORTED", f"{quoted(problem.estimator.name)} has no coefficients to `bootstrap`")
    headings: list[str] = [name for name in ("class", "term") if name in first]
    names = ["(Intercept)"] * problem.training.intercept + list(problem.training.column_names)
    # A method that selects columns reports only those, but any of them may be chosen in a resample.
    every = [(name,) for name in names] if len(headings) == 1 and {*first["term"]} <= {*names} else []
    places = {key: place for place, key in enumerate(dict.fromkeys([*every, *_keys(first, headings)]))}
    draws = _draw(problem, params, headings, places)

    estimated = np.ma.masked_invalid(draws)  # a column may be aliased in some resamples
    table: Table = {name: [key[place] for key in places] for place, name in enumerate(headings)}
    labels = dict(table)
    usable = estimated.count(axis=0) > 1
    table["std_error"] = np.where(usable, estimated.std(axis=0, ddof=1).filled(np.nan), np.nan)
    bounds = np.full((2, len(places)), np.nan)
    bounds[:, usable] = (np.nanquantile if estimated.mask.any() else np.quantile)(
        draws[:, usable], [0.025, 0.975], axis=0
    )
    table["lower"], table["upper"] = bounds
    table["selected"] = (estimated != 0).filled(False).mean(axis=0)
    report.tables["bootstrap"] = table
    if len(places) <= limits.COVARIANCE_ROWS:
        covariance = np.atleast_2d(np.cov(draws, rowvar=False))
        report.tables["bootstrap_covariance"] = labels | {"covariance": covariance}
    report.stats |= {"resamples": count, "resamples_failed": count - len(draws)}
    if len(draws) < count:
        report.notes.append(
            f"{count - len(draws):,} of {count:,} resamples could not be fitted. They are often the extreme ones, so "
            "the bootstrap's intervals may be too narrow."
        )


def _keys(table: Table, headings: list[str]) -> list[_Key]:
    return list(zip(*(map(str, table[name]) for name in headings), strict=True))


def _draw(problem: Problem, params: Params, headings: list[str], places: dict[_Key, int]) -> Matrix:
    """A row of estimates for each resample that could be fitted."""
    count = problem.spec.bootstrap
    problem.workspace.reserve(4 * 8 * count * len(places))
    resamples = Resamples(problem, count)

    def estimates(number: int) -> Vector:
        part = problem.on(resamples.rows(number), relearning=False)
        table = problem.estimator.fit(part.training, params).report.tables["coefficients"]
        draw = np.zeros(len(places))
        draw[[places[key] for key in _keys(table, headings)]] = table["estimate"]
        return draw

    return np.array(successes(problem, "resample", estimates, count, "BOOTSTRAP_FAILED"))
