"""The conformance checks, less those that each built-in method fails by its definition."""

from betahat import conformance
from betahat.plugin.catalogue import load_catalogue

CATALOGUE = load_catalogue()
_EXEMPT = [
    (
        "reference_level",
        "it selects or shrinks the columns of the other levels",
        "elastic_net lars lasso pcr pls ridge shrunken_centroids subset",
    ),
    (
        "weights_against_repeated_rows",
        "weights are precisions, so variances and criteria still count each row once",
        "gam kernel_density kernel_smoother lda local_polynomial mixed qda smoothing_spline subset svm",
    ),
    (
        "dependent_columns",
        "it shrinks, selects or measures distance along the columns as they are given",
        "elastic_net fda kernel_density kernel_smoother knn lars lasso local_polynomial pcr pls ridge "
        "shrunken_centroids subset svm",
    ),
    ("response_origin_and_units", "its two penalties grow by different powers of the unit", "elastic_net"),
    ("column_units", "it does not scale the columns", "pca pcr pls sparse_pca"),
    ("column_units", "it adds the median column's deviation to each, as pamr does", "shrunken_centroids"),
    ("constant_column", "that column counts toward the median deviation", "shrunken_centroids"),
    ("constant_column", "that column counts in the default of 1/p or its root", "sparse_pca svm"),
]


def checks(estimator, params=None, terms=".", held=(), exempt=None):
    """`held` are the checks that these parameters make it pass after all."""
    usual = {name: why for name, why, methods in _EXEMPT if estimator in methods.split() and name not in held}
    return conformance.checks(estimator, params, terms=terms, exempt=usual | (exempt or {}), catalogue=CATALOGUE)
