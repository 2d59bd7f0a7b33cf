"""What must hold for every estimator, as named cases that its author runs.

    @pytest.mark.parametrize("check", checks("my_estimator"), ids=str)
    def test_conformance(check):
        check()

They go through the same formulas, storage and prediction code as the server's own fits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.conformance import hardships, invariances, mechanics, soundness
from betahat.conformance.subject import NEW_ROWS, ROWS, Subject, predictors, responses
from betahat.errors import Refusal, listed
from betahat.plugin.catalogue import Catalogue, load_catalogue

_REQUIRED = (*mechanics.CHECKS, *soundness.CHECKS, hardships.awkward_rows)
# A shortcut may end at another of several equally good solutions.
_OPTIONAL = (*invariances.CHECKS, hardships.shortcuts_against_plain_fits)


@dataclass(frozen=True)
class Check:
    """Call it. It raises AssertionError if the estimator fails."""

    name: str
    run: Callable[[Subject], None]
    subject: Subject

    def __call__(self) -> None:
        try:
            self.run(self.subject)
        except AssertionError as error:
            if self.run in _OPTIONAL:
                error.add_note(f"If the method fails this by its definition, name `{self.run.__name__}` in `exempt`.")
            raise

    def __str__(self) -> str:
        return self.name


def checks(
    estimator: str,
    params: Mapping[str, Any] | None = None,
    *,
    terms: str = ".",
    tolerance: float = 1e-6,
    exempt: Mapping[str, str] | None = None,
    catalogue: Catalogue | None = None,
) -> list[Check]:
    """Every check, for each kind of response that the estimator takes with these parameters.

    `terms` is the formula's right side, over the numbers `age`, `dose` and `marker` and the category `site`.
    `tolerance` is relative, between fits that are the same but for rounding.
    `exempt` names the checks that the method fails by its definition, each with the reason.
    """
    exempt, optional = exempt or {}, [check.__name__ for check in _OPTIONAL]
    if unknown := [name for name, reason in exempt.items() if name not in optional or not reason]:
        raise ValueError(f"`exempt` has {listed(unknown)}, but takes only {listed(optional)}, each with a reason")
    chosen = [one for one in (*_REQUIRED, *_OPTIONAL) if one.__name__ not in exempt]
    catalogue, params = catalogue or load_catalogue(), dict(params or {})
    if estimator not in catalogue.estimators and catalogue.skipped:
        raise Refusal("UNKNOWN_ESTIMATOR", f"{estimator} is not installed; skipped plugins: {catalogue.skipped}")
    method = catalogue.estimator(estimator)
    random = np.random.default_rng(0)
    training, new = predictors(random, ROWS), predictors(random, NEW_ROWS)
    found = []
    for kind, response in responses(random, training, method.response(method.validate(params))).items():
        formula, rows = (f"~ {terms}", training) if response is None else (f"y ~ {terms}", training | {"y": response})
        subject = Subject(estimator, params, formula, tolerance, catalogue, rows, new)
        label = "-".join([estimator, *map(str, params.values()), kind])
        found += [Check(f"{label}-{check.__name__}", check, subject) for check in chosen]
    return found
