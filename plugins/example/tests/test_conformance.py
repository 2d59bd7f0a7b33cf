import pytest

from betahat.conformance import checks

EXEMPT = dict.fromkeys(["dependent_columns", "reference_level"], "it takes all columns as independent")


@pytest.mark.parametrize("check", checks("naive_bayes", exempt=EXEMPT), ids=str)
def test_conformance(check):
    check()
