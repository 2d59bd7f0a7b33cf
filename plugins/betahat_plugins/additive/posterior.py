"""The fitted coefficients with their Bayesian covariance, term by term."""

from functools import cached_property

import numpy as np
from scipy import linalg

from betahat.numerics.irls import GlmPoint
from betahat.numerics.least_squares import invert
from betahat.plugin import Indices, Matrix, State, Training, Vector
from betahat_plugins.additive.design import AdditiveDesign, Component
from betahat_plugins.additive.smooths import SmoothBasis
from betahat_plugins.linear.inference import column_names
from betahat_plugins.linear.predictor import predictor_state

# A curve that leaves fewer degrees of freedom than this passes through the rows, and shows nothing of the noise.
_LEAST_DF = 0.1


class Posterior:
    def __init__(self, design: AdditiveDesign, point: GlmPoint, logs: Vector) -> None:
        self.design, self.point, self.logs = design, point, logs
        inverse = invert(point.triangle)
        scaled = np.sqrt(np.exp(logs) @ design.penalties)[:, None] * inverse
        held = scaled @ scaled.T
        # For each coefficient, the diagonal of F = (X'WX + S)⁻¹X'WX, and of 2F - F², which the tests use.
        self.edf, self.reference_df = np.maximum(1 - np.diag(held), 0), 1 - np.sum(held**2, axis=1)
        self.df_residual = max(design.rows - float(self.edf.sum()), 0.0)
        self.dispersion = point.working.pearson / self.df_residual if self.df_residual > _LEAST_DF else np.nan
        self.root = inverse
        if point.problem.family.estimates_dispersion:
            self.dispersion /= 1 + max(self._skew(), -0.9)
            self.root = inverse * np.sqrt(self.dispersion)

    def _skew(self) -> float:
        """Fletcher's (2012) correction to Pearson's estimate: the mean of V'(μ)(y - μ)/V(μ)."""
        family, (_, score, information) = self.point.problem.family, self.point.working
        terms = sum(family.variance_rates(self.point.eta)) * score / information
        return float(np.sum(terms, where=information > 0)) / len(score)

    def positions(self, component: Component) -> Indices:
        """Of its estimable coefficients, among those of `gram`."""
        straight = np.flatnonzero(np.isin(self.design.basis.kept, component.straight))
        return np.concatenate([straight, np.array(component.curved, np.intp)])

    def by_term(self, values: Matrix) -> Matrix:
        """Turns the design's coefficients, or their root, into those of `gram`."""
        basis, free = self.design.basis, self.design.free_size
        return np.concatenate([basis.in_data_units(values[:free])[basis.kept], values[free:]])

    @cached_property
    def gram(self) -> Matrix:
        """X'WX for columns that each belong to one term. The design's free columns may be blends."""
        basis, design = self.design.basis, self.design
        back = invert(basis.to_columns[basis.kept])
        if basis.columns.intercept:
            centre = np.append(0.0, basis.columns.centre)
            # The plain terms stay centred: only their span matters here, and they may be far from zero.
            centre[: design.components[0].straight.start] = 0.0
            back += np.outer(back[:, 0], centre[basis.kept])
        back = linalg.block_diag(back, np.eye(design.size - design.free_size))
        return np.asarray(back.T @ design.gram(self.point.working.information) @ back)

    def state(self, training: Training) -> State:
        """For `AdditivePredictor`. The straight parts go back into their smooths."""
        design, basis, free = self.design, self.design.basis, self.design.free_size
        coefficients, root = self.point.coefficients, self.root if np.isfinite(self.root).all() else None
        names, plain = column_names(design.free_training), len(training.column_names)
        state = predictor_state(basis, names, coefficients[:free], None if root is None else root[:free])
        smooths: list[State] = [
            {"knots": [margin.knots for margin in one.margins], "root": None} for one in design.smooths
        ]
        no_curves = np.zeros((design.size, len(basis.aliased)))
        for key, curves in (("coefficients", coefficients), ("root", root), ("null_space", no_curves)):
            if curves is None:
                continue
            columns = state[key]  # the first is the intercept's, even in a model without one
            for smooth, entry in zip(design.smooths, smooths, strict=True):
                entry[key] = self._at_knots(smooth, columns[1 - training.intercept :], curves)
            state[key] = columns[: 1 + plain].copy()
            state[key][0] -= basis.columns.centre[plain:] @ columns[1 + plain :]
        return state | {"centre": state["centre"][:plain], "smooths": smooths}

    def _at_knots(self, smooth: SmoothBasis, free: Matrix, curves: Matrix) -> Matrix:
        levels = [one for one in self.design.components if one.basis is smooth]
        return np.array([smooth.straight @ free[one.straight] + smooth.curved @ curves[one.curved] for one in levels])
