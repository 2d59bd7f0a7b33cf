"""What a plugin needs. docs/plugins.md is the tutorial."""

from betahat.errors import Refusal, listed, quoted
from betahat.limits import COVARIANCE_ROWS
from betahat.numerics.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.plugin.contract import ClassParams, Estimator, Params, Response, Traits, Transform
from betahat.plugin.hooks import hookimpl
from betahat.plugin.inputs import Grouping, Interval, Rows, Smooth, Term, Training
from betahat.plugin.results import Contributions, Fit, Flag, Prediction, Report, State, Table
from betahat.plugin.sweeps import Sweep

__all__ = [
    "COVARIANCE_ROWS",
    "ClassParams",
    "Codes",
    "Contributions",
    "Estimator",
    "Fit",
    "Flag",
    "Grouping",
    "Indices",
    "Interval",
    "Mask",
    "Matrix",
    "Params",
    "Prediction",
    "Refusal",
    "Report",
    "Response",
    "Rows",
    "Smooth",
    "State",
    "Sweep",
    "Table",
    "Term",
    "Training",
    "Traits",
    "Transform",
    "Vector",
    "hookimpl",
    "listed",
    "quoted",
]
