import pytest

from betahat.conformance import checks

EXEMPT = {"reference_level": "it takes the levels' columns as independent"}


@pytest.mark.parametrize("check", checks("naive_bayes", exempt=EXEMPT), ids=str)
def test_conformance(check):
    check()
