"""From training rows to a mixed model's state and report."""

import contextlib

import numpy as np

from betahat.numerics.families import make_family
from betahat.numerics.least_squares import Basis
from betahat.plugin import Fit, Interval, Refusal, State, Training, Vector, listed
from betahat.plugin.linear import checked_response
from betahat_plugins.linear.estimation import not_converged
from betahat_plugins.linear.generalized import ratio_name
from betahat_plugins.linear.inference import Inference, add_ratios, column_names, estimable_basis
from betahat_plugins.linear.predictor import predictor_state
from betahat_plugins.mixed.covariance import count
from betahat_plugins.mixed.curvature import Curvature
from betahat_plugins.mixed.effects import RandomTerm
from betahat_plugins.mixed.gaussian import GaussianLikelihood, exact_fit
from betahat_plugins.mixed.identification import check_spreads
from betahat_plugins.mixed.laplace import LaplaceLikelihood
from betahat_plugins.mixed.likelihood import Evaluation
from betahat_plugins.mixed.report import add_variances, dispersion_notes, least_df, satterthwaite, use_t
from betahat_plugins.mixed.search import Search, Summit

_MOST_VARIANCES = 250
# Of the numbers that only intervals need.
_MOST_KEPT = 20_000_000
# A search that fails with an eigenvalue of T past this was on its way to infinity.
_RUNAWAY = 7.0


def fit_mixed(training: Training, family: str, restricted: bool) -> Fit:
    if not training.intercept and not training.column_names:
        raise Refusal("NOTHING_TO_FIT", "`mixed` needs a fixed effect; keep the intercept, or add a term")
    y, basis = checked_response(training, family), estimable_basis(training)
    _check_size(training, len(basis.kept))
    likelihood: GaussianLikelihood | LaplaceLikelihood
    if family == "gaussian":
        likelihood = GaussianLikelihood(training, basis, y, restricted)
    else:
        likelihood = LaplaceLikelihood(training, basis, y, make_family(family))
    summits = Search(training, likelihood).summits()
    try:
        return _fit_at(next(summits, None), training, basis, likelihood, y, family)
    except Refusal:
        with contextlib.suppress(Refusal):
            fit = _fit_at(next(summits, None), training, basis, likelihood, y, family)
            fit.report.notes.append(
                "This is a peak of the likelihood, which is a little higher again where a variance grows without "
                f"bound. So the rows set no upper limit to the effects of {_groups(training)}."
            )
            return fit
        raise


def _fit_at(
    summit: Summit | None,
    training: Training,
    basis: Basis,
    likelihood: GaussianLikelihood | LaplaceLikelihood,
    y: Vector,
    family: str,
) -> Fit:
    rows, rank = len(y), len(basis.kept)
    terms = sorted(likelihood.effects.terms, key=lambda term: term.position)
    best, curvature = _converged(training, summit, family)
    if isinstance(likelihood, LaplaceLikelihood):
        root = likelihood.to_design @ np.asarray(np.linalg.qr(curvature.root[count(terms) :].T, mode="r")).T
    else:
        assert best.root is not None
        root = best.root
    coupling = likelihood.coupling(best) @ root
    edf = rank + best.leverage - float(np.vdot(coupling, coupling)) / best.sigma**2

    report = Inference(training, basis, best.coefficients, root, np.inf).report(interval_df=np.inf)
    log_likelihood, parameters = likelihood.log_likelihood(best), rank + count(terms) + (family == "gaussian")
    report.stats = {
        "log_likelihood": log_likelihood,
        "aic": -2 * log_likelihood + 2 * parameters,
        "bic": -2 * log_likelihood + np.log(rows) * parameters,
        "n_parameters": parameters,
        "df": edf,
    }
    add_variances(report, terms, best)
    state = predictor_state(basis, column_names(training), best.coefficients, root)
    state |= {"family": family, "sigma": best.sigma, "terms": [_term_state(term, best) for term in terms], "df": None}
    intervals: tuple[Interval, ...] = ("confidence",)
    if isinstance(likelihood, GaussianLikelihood):
        use_t(report, training, satterthwaite(basis, root, curvature, likelihood.df))
        report.stats["sigma"] = best.sigma
        state["df"] = {"within": max(rows - edf, 1.0), "fixed": least_df(basis, root, curvature, likelihood.df)}
        intervals += ("prediction",)
    else:
        add_ratios(report.tables["coefficients"], str(ratio_name(make_family(family))))
        report.notes += check_spreads(training, likelihood.effects, best, likelihood.eta(best), y, family)
        report.stats["dispersion"] = best.squares / (rows - edf)
        report.notes += dispersion_notes(training, make_family(family), y, best.squares, rows - edf)
    if likelihood.effects.pattern.entries + coupling.size > _MOST_KEPT:
        report.notes.append(
            "There are too many effects to keep their covariance, so the model has no intervals of its own."
        )
        return Fit(state | {"joint": None}, report)
    return Fit(state | {"joint": best.factor.state() | {"coupling": coupling}}, report, intervals)


def _check_size(training: Training, rank: int) -> None:
    widths = [len(grouping.column_names) for grouping in training.groupings]
    variances = sum(width * (width + 1) // 2 for width in widths)
    if variances > _MOST_VARIANCES:
        raise Refusal(
            "LIMIT_EXCEEDED",
            f"the effects of {_groups(training)} have {variances:,} variances and covariances, and the limit is "
            f"{_MOST_VARIANCES}; write (1 | g/f) for (f | g), or use fewer slopes",
        )
    effects = sum(width * grouping.groups for width, grouping in zip(widths, training.groupings, strict=True))
    per_row = 6 * (rank + 1) + 9 * sum(widths) + 2 * variances + 16
    training.reserve(
        8
        * (
            len(training.weights) * per_row
            + 6 * effects * (rank + 1)
            + 2 * (variances + rank) ** 2
            + 3 * variances * rank**2
        )
    )


def _converged(training: Training, summit: Summit | None, family: str) -> tuple[Evaluation, Curvature]:
    if summit and summit.curvature:
        return summit.best, summit.curvature
    if summit and family == "gaussian" and np.abs(summit.best.covariance.eigenvalues).max() > _RUNAWAY:
        raise exact_fit(training)
    raise not_converged(training, f"the rows may not settle the effects of {_groups(training)}, so try fewer of them")


def _groups(training: Training) -> str:
    return listed(dict.fromkeys(grouping.name for grouping in training.groupings))


def _term_state(term: RandomTerm, best: Evaluation) -> State:
    """Its arrays apply to columns less their `centre`, and have a last row for a new group."""
    columns, firsts = term.basis.columns, term.firsts
    loading = term.basis.to_columns @ term.scaling @ best.covariance.root[term.columns, term.columns]
    modes = best.modes[firsts[:, None] + np.arange(term.width)] * (firsts >= 0)[:, None]
    return {
        "name": term.grouping.name,
        "groups": term.groups,
        "centre": np.append(np.zeros(int(columns.intercept)), columns.centre),
        "loading": loading,
        "effects": modes @ loading.T,
        "firsts": firsts,
    }
