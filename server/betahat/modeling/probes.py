"""Synthetic rows that a version must answer as it did on the day it was fitted."""

import numpy as np

from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal, quoted
from betahat.modeling.manifest import Fitted, Manifest, Probes
from betahat.modeling.prediction import Options, Predictor
from betahat.numerics.arrays import Codes, Indices, Matrix, Vector
from betahat.numerics.blocks import EXACT_BATCH_ROWS
from betahat.plugin.catalogue import Catalogue

# Of the largest finite answer in a column. Another BLAS or processor moves the last few digits.
TOLERANCE = 1e-8
# How far each probe may lie from the middle of the training ranges. Some models answer only near it.
_REACH = np.array([0.0, 0.05, 0.1, 0.3, 0.5, 1.0, 1.0, 1.0])


def make_probes(fitted: Fitted, predictor: Predictor) -> Probes:
    random = np.random.default_rng(0)
    low, high = fitted.domain.minimum, fitted.domain.maximum
    numbers = (low + high) / 2 + _REACH[:, None] * (high - low) * random.uniform(-0.5, 0.5, (len(_REACH), len(low)))
    codes = [
        random.integers(len(category.levels), size=len(_REACH), dtype=np.int32)
        for category in fitted.recipe.inputs.categories
    ]
    return Probes(numbers, codes, _answers(predictor, numbers, codes))


def load_checked(manifest: Manifest, catalogue: Catalogue) -> Predictor:
    """A predictor that has passed its probes."""
    probes = manifest.probes
    try:
        predictor = Predictor(manifest.fitted, catalogue)
    except Refusal as refusal:
        raise Refusal(
            "PLUGIN_INCOMPATIBLE", f"it needs a plugin that this server lacks: {refusal}", "FAILED_PRECONDITION"
        ) from None
    answers = _answers(predictor, probes.numbers, probes.codes)
    for name, then in probes.answers.items():
        if name not in answers or not _same(answers[name], then):
            fitted_with = ", ".join(f"{package} {version}" for package, version in manifest.libraries.items())
            raise Refusal(
                "ANSWERS_CHANGED",
                f"its probe rows no longer get the {quoted(name)} that they got when it was fitted, with {fitted_with}",
                "FAILED_PRECONDITION",
            )
    return predictor


def _same(now: Vector, then: Vector) -> bool:
    if now.tobytes() == then.tobytes():
        return True
    return bool(np.allclose(now, then, 0, TOLERANCE * np.abs(then[np.isfinite(then)]).max(initial=0), equal_nan=True))


def batches_exactly(predictor: Predictor, probes: Probes) -> bool:
    """Whether each probe gets the same bits alone as among others. BLAS, used plainly, does not promise it."""

    def answers(rows: Indices) -> Matrix:
        found = _answers(predictor, probes.numbers[rows], [codes[rows] for codes in probes.codes])
        return np.array([*found.values()])

    rows = np.arange(len(_REACH))
    alone = np.hstack([answers(row) for row in rows[:, None]])
    batches = (np.resize(rows[::-1], size) for size in (2, 7, EXACT_BATCH_ROWS))
    return all(np.array_equal(answers(batch), alone[:, batch], equal_nan=True) for batch in batches)


@np.errstate(all="ignore")
def _answers(predictor: Predictor, numbers: Matrix, codes: list[Codes]) -> dict[str, Vector]:
    answers = {}
    for interval in (None, *predictor.intervals):
        result = predictor.answer(numbers, codes, Verdicts(len(numbers)), Options(interval, skip_invalid=True))
        for name, values in result.numbers.items():
            if interval is None or name not in answers:
                answers[f"{interval} {name}" if interval else name] = values
    return answers
