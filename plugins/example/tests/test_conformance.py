import pytest

from betahat.conformance import checks


@pytest.mark.parametrize("check", checks("naive_bayes"), ids=str)
def test_conformance(check):
    check()
