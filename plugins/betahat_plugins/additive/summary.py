"""The tables and notes about the smooths."""

import numpy as np
from scipy import linalg

from betahat.numerics.least_squares import invert, penalized_factor
from betahat.plugin import Indices, Mask, Matrix, Report, State, Table, Vector, listed, quoted
from betahat_plugins.additive.posterior import Posterior
from betahat_plugins.additive.separation import reaches_a_bound
from betahat_plugins.additive.significance import leftover_p_values, smooth_test
from betahat_plugins.additive.smooths import SmoothBasis, cardinal_products, wanted_k
from betahat_plugins.linear.inference import quantile

# The points along each axis of a partial effect, by the number of axes.
_GRID = {1: 100, 2: 20, 3: 8, 4: 5}
_HIGH_CONCURVITY = 0.95
# A standard error, on a log scale, that leaves the mean almost anywhere.
_VAGUE_ERROR = 10.0


def describe_smooths(report: Report, posterior: Posterior, state: State) -> None:
    design = posterior.design
    table = _smooths_table(posterior)
    report.tables["smooths"] = {"term": [one.name for one in design.components], **table}
    report.tables["partial_effects"] = _partial_effects(design.smooths, state["smooths"])
    report.notes += dict.fromkeys(note for smooth in design.smooths for note in _knot_notes(smooth))

    def named(chosen: Mask | list[bool]) -> str:
        return listed([one.name for one, flag in zip(design.components, chosen, strict=True) if flag], 50)

    if names := named([bool(np.isin(one.straight, design.basis.aliased).any()) for one in design.components]):
        report.notes.append(
            f"A straight part of {names} is constant or a combination of earlier terms (aliased), and is left to "
            "them. Its `edf`, test and partial effect are those of the rest."
        )
    p_value, used = table["k_p_value"], table["edf"] / table["max_df"]
    if names := named((p_value < 0.001) | ((p_value < 0.05) & (used > 0.8))):
        report.notes.append(f"`k` may be too small for {names}: the residuals still vary along it. Try twice the `k`.")
    if names := named((table["concurvity"] > _HIGH_CONCURVITY) & (table["edf"] > 0.5)):
        report.notes.append(
            f"Concurvity: the other terms can nearly reproduce {names}, so the data say little about which of them "
            "has the effect. Predictions are not harmed."
        )
    if reaches_a_bound(posterior.point):
        effects = report.tables["partial_effects"]
        vague = set(np.array(effects["term"])[np.asarray(effects["std_error"]) > _VAGUE_ERROR])
        if names := named([one.name in vague for one in design.components]):
            report.notes.append(
                f"Near separation: over part of {names} the response never varies. There its curve rests on the "
                "penalty alone, and its test understates the effect."
            )


def _knot_notes(basis: SmoothBasis) -> list[str]:
    smooth = basis.smooth
    return [
        f"{quoted(name)} has too few distinct values for k = {wanted_k(smooth)}, so {quoted(smooth.name)} uses "
        f"k = {len(margin.knots)} for it."
        for name, margin in zip(smooth.variables, basis.margins, strict=True)
        if len(margin.knots) < wanted_k(smooth)
    ]


def _smooths_table(posterior: Posterior) -> dict[str, Vector]:
    design, point = posterior.design, posterior.point
    estimated = point.problem.family.estimates_dispersion
    df = posterior.df_residual if estimated else np.inf
    estimates, root = posterior.by_term(point.coefficients), posterior.by_term(posterior.root)
    places = [posterior.positions(one) for one in design.components]
    edf, rank = (np.array([values[one].sum() for one in places]) for values in (posterior.edf, posterior.reference_df))
    tests = np.full((2, len(places)), np.nan)
    for number, own in enumerate(places):
        if len(own) and np.isfinite(root).all():
            half = _square_root(posterior.gram[np.ix_(own, own)])
            tests[:, number] = smooth_test(half @ estimates[own], half @ root[own], rank[number], df)

    dispersion = posterior.dispersion if estimated else max(posterior.dispersion, 1.0)
    by_smooth = np.split(edf, np.cumsum([len(smooth.names) for smooth in design.smooths])[:-1])
    leftover = [
        leftover_p_values(smooth, point.working, dispersion, own)
        for smooth, own in zip(design.smooths, by_smooth, strict=True)
    ]
    return {
        "edf": edf,
        "max_df": np.array(list(map(len, places)), float),
        "reference_df": rank,
        "statistic": tests[0] / np.maximum(rank, 1) if estimated else tests[0],
        "p_value": tests[1],
        "k_p_value": np.concatenate(leftover),
        "concurvity": _concurvity(posterior.gram, estimates, places, design.basis.columns.intercept),
    }


def _unit_diagonal(gram: Matrix) -> tuple[Matrix, Vector]:
    lengths = np.sqrt(np.maximum(np.diag(gram), 0))
    lengths[lengths == 0] = 1.0
    return gram / lengths / lengths[:, None], lengths


def _square_root(gram: Matrix) -> Matrix:
    """R with R'R = gram, which may be singular."""
    scaled, lengths = _unit_diagonal(gram)
    sizes, axes = np.linalg.eigh(scaled)
    return np.asarray(np.sqrt(np.maximum(sizes, 0))[:, None] * axes.T * lengths)


def _concurvity(gram: Matrix, estimates: Vector, places: list[Indices], intercept: bool) -> Vector:
    """The share of each fitted smooth's variation that the other terms' columns can reproduce."""
    scaled, lengths = _unit_diagonal(gram)
    # The small ridge lets columns be dependent.
    inverse = invert(penalized_factor(scaled, np.full(len(gram), 1e-10)))
    shares = np.full(len(places), np.nan)
    for number, own in enumerate(places):
        sizes = estimates[own] * lengths[own]
        total = sizes @ scaled[np.ix_(own, own)] @ sizes - intercept * (scaled[0, own] @ sizes) ** 2
        if total > 0 and np.isfinite(inverse).all():
            left = linalg.solve_triangular(np.linalg.qr(inverse[own].T, mode="r"), sizes, trans="T")
            shares[number] = max(1 - left @ left / total, 0.0)
    return shares


def _partial_effects(smooths: list[SmoothBasis], states: list[State]) -> Table:
    most = max(len(smooth.margins) for smooth in smooths)
    terms: list[str] = []
    blocks = []
    for smooth, state in zip(smooths, states, strict=True):
        values, root, count = state["coefficients"], state["root"], len(smooth.margins)
        axes = [np.linspace(one.knots[0], one.knots[-1], _GRID[count]) for one in smooth.margins]
        grid = np.reshape(np.meshgrid(*axes, indexing="ij"), (count, -1))
        cardinal, unused = cardinal_products(smooth.margins, grid.T), np.full((most - count, grid.shape[1]), np.nan)
        for level, name in enumerate(smooth.names):
            effect = cardinal @ values[level]
            error = effect * np.nan if root is None else np.linalg.norm(cardinal @ root[level], axis=1)
            terms += [name] * len(effect)
            blocks.append(np.vstack([grid, unused, effect, error]))
    *positions, effect, error = np.hstack(blocks)
    reach = quantile(0.95, np.inf) * error
    table: Table = {"term": terms, **{f"x{axis + 1}" if axis else "x": one for axis, one in enumerate(positions)}}
    return table | {"effect": effect, "std_error": error, "lower": effect - reach, "upper": effect + reach}
