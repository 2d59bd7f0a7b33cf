"""The checks that no estimator has a reason to fail: orders, batches, storage and repeatability."""

import numpy as np
from numpy.testing import assert_array_equal

from betahat.conformance.subject import NEW_ROWS, ROWS, Subject, assert_same
from betahat.design.frame import Frame
from betahat.modeling.manifest import pack, unpack

# A batch and a single row may go through different BLAS routines, and so differ in their last digits.
_ROUNDING = 1e-11


def row_order(subject: Subject) -> None:
    order = np.random.default_rng(1).permutation(ROWS)
    shuffled = subject.fit(Frame.of(subject.training).take(order))
    assert_same(subject.answers(shuffled), subject.answers(subject.manifest), subject.tolerance)


def column_order(subject: Subject) -> None:
    expected = subject.answers(manifest := subject.manifest)
    assert_same(subject.answers(manifest, dict(reversed(subject.new.items()))), expected, _ROUNDING)
    assert_same(subject.answers(subject.fit(dict(reversed(subject.training.items())))), expected, subject.tolerance)


def one_row_against_a_batch(subject: Subject) -> None:
    batch = subject.answers(manifest := subject.manifest)
    alone = [subject.answers(manifest, Frame.of(subject.new).take(slice(row, row + 1))) for row in range(NEW_ROWS)]
    assert_same({name: np.concatenate([row[name] for row in alone]) for name in batch}, batch, _ROUNDING)


def no_rows(subject: Subject) -> None:
    manifest = subject.manifest
    nothing = {name: values[:0] for name, values in subject.answers(manifest).items()}
    assert_same(subject.answers(manifest, Frame.of(subject.new).take(slice(0))), nothing, 0)


def weight_zero_against_deletion(subject: Subject) -> None:
    kept = np.arange(ROWS) % 5 != 0
    wild = {"dose": np.where(kept, np.asarray(subject.training["dose"]), 1e6), "weight": kept * 1.0}
    weighted = subject.fit(subject.training | wild, weights="weight")
    deleted = subject.fit(Frame.of(subject.training).take(np.flatnonzero(kept)))
    assert_same(subject.answers(weighted), subject.answers(deleted), subject.tolerance)
    assert_same(weighted.report.stats, deleted.report.stats, subject.tolerance)


def save_and_reload(subject: Subject) -> None:
    manifest = subject.manifest
    assert_same(subject.answers(unpack(pack(manifest))), subject.answers(manifest), _ROUNDING)


def repeatable_fits(subject: Subject) -> None:
    if pack(subject.fit()).digest != pack(subject.manifest).digest:
        raise AssertionError("two fits of the same rows with the same seed differ; use `training.seed`")


def inputs_left_untouched(subject: Subject) -> None:
    training, new = Frame.of(subject.training), Frame.of(subject.new)
    # In the server these are read-only too, so a write fails here as it would there.
    training.numbers.flags.writeable = new.numbers.flags.writeable = False
    manifest = subject.fit(training)
    before = pack(manifest).digest
    subject.answers(manifest, new)
    assert_array_equal(training.numbers, Frame.of(subject.training).numbers, "the fit changed its rows")
    assert_array_equal(new.numbers, Frame.of(subject.new).numbers, "the prediction changed its rows")
    if pack(manifest).digest != before:
        raise AssertionError("predicting changed the model's state")


CHECKS = (
    row_order,
    column_order,
    one_row_against_a_batch,
    no_rows,
    weight_zero_against_deletion,
    save_and_reload,
    repeatable_fits,
    inputs_left_untouched,
)
