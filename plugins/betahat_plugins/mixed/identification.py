"""Refuses the models whose variances no amount of searching could settle."""

from collections.abc import Sequence

import numpy as np

from betahat.numerics.blocks import sum_blocks
from betahat.plugin import Indices, Matrix, Refusal, Training, Vector, listed, quoted
from betahat_plugins.mixed.effects import Effects, RandomTerm
from betahat_plugins.mixed.likelihood import Evaluation

# The share of a variance's squared influence that must be its own.
_DISTINCT = 1e-11
# Standard deviations of an effect on the link's scale.
_DOUBTFUL, _ABSURD = 5.0, 10.0


def check_rows(terms: Sequence[RandomTerm], rows: int) -> None:
    for term in terms:
        if term.groups * term.width >= rows:
            name = quoted(term.grouping.name)
            problem = f"{name} has {term.groups * term.width:,} effects for {rows:,} rows"
            if term.groups == rows:
                problem = f"each group in {name} has only one row"
            raise Refusal(
                "NOT_IDENTIFIABLE",
                f"{problem}, so its variance cannot be told from that of single rows; leave out "
                + ("its term" if term.groups == rows else "a slope"),
            )


def check_groups_are_mixed(training: Training, terms: Sequence[RandomTerm], y: Vector) -> None:
    """Laplace's approximation has a maximum even where no group has both outcomes, but the likelihood has none."""
    for term in terms:
        codes = term.grouping.codes
        if term.basis.columns.intercept and not np.any(np.bincount(codes, y) * np.bincount(codes, 1 - y)):
            raise Refusal(
                "SEPARATION",
                f"separation: {quoted(training.response_name)} never varies within a group of "
                f"{quoted(term.grouping.name)}, so the variance between them is infinite; keep one row a group, "
                "and leave that term out",
            )


def check_spreads(
    training: Training, effects: Effects, best: Evaluation, eta: Vector, y: Vector, family: str
) -> list[str]:
    """Refuses a fit that separates the rows within each group, and has notes for a variance that is merely huge."""
    root = best.covariance.root
    variances, notes = np.diag(root.T @ (effects.values.T @ effects.values) @ root) / len(y), []
    for term in effects.terms:
        spread, name = np.sqrt(variances[term.columns].sum()), quoted(term.grouping.name)
        if spread > _ABSURD and family == "binomial" and np.all(y == (eta > 0)):
            raise Refusal(
                "SEPARATION",
                f"separation: within each group of {name}, the terms predict {quoted(training.response_name)} "
                "perfectly, so the estimates have no bound; use fewer terms",
            )
        if spread > _DOUBTFUL:
            notes.append(
                f"The effects of {name} have a standard deviation of {spread:.3g} on the link's scale. Laplace's "
                "approximation is unreliable there, and so are the estimates."
            )
    return notes


def check_identifiable(effects: Effects, scale: Vector, fixed: Matrix, has_residual: bool) -> None:
    """Each variance and covariance must change the covariance of the residuals in a way that the others cannot.

    Those changes are n × n matrices, which are independent if their products with a few random vectors are. `fixed` is
    an orthonormal basis of X, with its rows multiplied by `scale` already.
    """
    pairs = [(term, a, b) for term in effects.terms for a in range(term.width) for b in range(a + 1)]
    random = np.random.default_rng(0)
    columns = np.reshape([(term.columns.start + a, term.columns.start + b) for term, a, b in pairs], (-1, 2)).T
    products = np.zeros((1 + len(pairs),) * 2)
    for _ in range(max((term.width for term in effects.terms), default=0) + 1):
        probe = random.uniform(-1, 1, len(scale))
        products += _products(effects, scale, fixed, probe - fixed @ (probe @ fixed), columns.astype(np.intp))
    squares = np.einsum("ij,ij,i->j", effects.values, effects.values, np.square(scale))

    sizes = np.diag(products).copy()
    if has_residual:
        products -= np.outer(products[0], products[0]) / products[0, 0]
    for row, (term, a, b) in enumerate(pairs, 1):
        # Where X spans Z, the change is all rounding, so it is also held against what it would be without X.
        typical = squares[term.columns][a] * squares[term.columns][b]
        if not products[row, row] > _DISTINCT * max(sizes[row], _DISTINCT * typical / term.groups):
            names = dict.fromkeys(term.grouping.column_names[one] for one in (b, a))
            raise Refusal(
                "NOT_IDENTIFIABLE",
                f"how {listed(names)} varies by {quoted(term.grouping.name)} cannot be told from the rest of the "
                "model: those groups may be fixed effects too, or the same as another term's, or a slope's column may "
                "not vary within them. Leave that effect out",
            )
        products -= np.outer(products[row], products[row]) / products[row, row]


def _products(effects: Effects, scale: Vector, fixed: Matrix, probe: Vector, columns: Indices) -> Matrix:
    """The inner products, beyond X, of the probe and of what each pair of Z's columns makes of it."""
    totals, (a, b) = effects.transposed @ (scale * probe), columns

    def changes(rows: slice) -> Matrix:
        values, sums = effects.values[rows].T * scale[rows], totals[effects.places[rows].T]
        return np.vstack([probe[rows], values[a] * sums[b] + values[b] * sums[a]])

    blocking = len(probe), 2 * (1 + len(a)), 512
    along = sum_blocks(lambda rows: changes(rows) @ fixed[rows], *blocking)

    def products(rows: slice) -> Matrix:
        left = changes(rows) - along @ fixed[rows].T
        return left @ left.T

    return sum_blocks(products, *blocking)
