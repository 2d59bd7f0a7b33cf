"""Versions as messages."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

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
    for one in _inputs(manifest):
        if len(version.details.inputs) == _INPUTS_IN_A_PART:
            yield version, None
            version = pb.Version()
        version.details.inputs.append(one)
    last: pb.Version | None = version
    for report in report_parts(manifest.report):
        yield last, report
        last = None


def rehearse(manifest: Manifest) -> None:
    """Fails if the manifest cannot be put into messages."""
    list(version_parts(VersionRecord("", 0, "", manifest.spec.estimator, "", datetime.now(UTC)), manifest))


def _inputs(manifest: Manifest) -> Iterator[pb.Input]:
    inputs, domain = manifest.fitted.recipe.inputs, manifest.fitted.domain
    minimum, maximum, start = domain.minimum.tolist(), domain.maximum.tolist(), 0
    for name, width in zip(inputs.names, inputs.widths, strict=True):
        one = pb.Input(name=name, width=width, axis=inputs.axes.get(name))
        if start < inputs.predictors:
            one.minimum, one.maximum = min(minimum[start : start + width]), max(maximum[start : start + width])
        if declared := manifest.spec.contract.get(name):
            one.MergeFrom(
                pb.Input(unit=declared.unit, plausible_minimum=declared.minimum, plausible_maximum=declared.maximum)
            )
        yield one
        start += width
    for category in inputs.categories:
        yield pb.Input(name=category.name, levels=[] if category.is_group else category.levels)
