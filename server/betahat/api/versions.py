"""Versions as messages."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from betahat.api.gates import evidence_message
from betahat.api.tables import report_parts
from betahat.modeling.manifest import Manifest
from betahat.registry.evidence import EvidenceRecord
from betahat.registry.versions import VersionRecord
from betahat_wire.v1 import registry_pb2 as pb
from betahat_wire.v1.table_pb2 import Report

_INPUTS_IN_A_PART = 5000


def summary(record: VersionRecord) -> pb.Version:
    version = pb.Version(
        ref=record.ref, digest=record.digest, estimator=record.estimator, formula=record.formula, aliases=record.aliases
    )
    version.create_time.FromDatetime(record.created)
    return version


def version_parts(
    record: VersionRecord, manifest: Manifest, runs: Sequence[EvidenceRecord] = ()
) -> Iterator[tuple[pb.Version | None, Report | None]]:
    """One part for a version of ordinary size."""
    spec, outcome = manifest.spec, manifest.fitted.recipe.outcome
    version = summary(record._replace(formula=spec.formula))
    version.details.MergeFrom(
        pb.VersionDetails(
            weights=spec.weights or "",
            seed=spec.seed,
            data_digest=manifest.data_digest,
            classes=outcome.classes,
            event=outcome.event_name,
            intervals=manifest.fitted.intervals,
            libraries=manifest.libraries,
            response=outcome.label,
            response_unit=manifest.fitted.units.get(outcome.label, ""),
            evidence=map(evidence_message, runs),
        )
    )
    version.details.params.update(spec.params)
    add = version.details.inputs.add
    for place, fields in enumerate(_inputs(manifest)):
        if place and not place % _INPUTS_IN_A_PART:
            yield version, None
            version = pb.Version()
            add = version.details.inputs.add
        add(**fields)
    last: pb.Version | None = version
    for report in report_parts(manifest.report):
        yield last, report
        last = None


def rehearse(manifest: Manifest) -> None:
    """Fails if the manifest cannot be put into messages."""
    list(version_parts(VersionRecord("", 0, "", manifest.spec.estimator, "", datetime.now(UTC)), manifest))


def _inputs(manifest: Manifest) -> Iterator[dict[str, Any]]:
    """The fields of each `Input`."""
    inputs, domain, contract = manifest.fitted.recipe.inputs, manifest.fitted.domain, manifest.spec.contract
    starts = np.cumsum([0, *inputs.widths])[:-1]
    starts = starts[starts < inputs.predictors]
    lows = np.minimum.reduceat(domain.minimum[: inputs.predictors], starts).tolist()
    highs = np.maximum.reduceat(domain.maximum[: inputs.predictors], starts).tolist()
    for name, width, low, high in itertools.zip_longest(inputs.names, inputs.widths, lows, highs):
        fields = {"name": name, "width": width, "minimum": low, "maximum": high}
        if name in inputs.axes:
            fields["axis"] = inputs.axes[name]
        if declared := contract.get(name):
            fields.update(unit=declared.unit, plausible_minimum=declared.minimum, plausible_maximum=declared.maximum)
        yield fields
    for category in inputs.categories:
        yield {"name": category.name, "levels": [] if category.is_group else category.levels}
