"""The client's calls on stored models, data sets, gates and the audit trail."""

import json
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from betahat_client.arguments import naming_wrong_types
from betahat_client.connection import LONG, SHORT, Connection
from betahat_client.data import Data, level_text, to_columns
from betahat_client.disk import read_file, replacing
from betahat_client.errors import invalid
from betahat_client.requests import Costs, chunks, cost_messages
from betahat_client.results import (
    AliasChange,
    AuditCheck,
    AuditEntry,
    Dataset,
    Evidence,
    Gate,
    Model,
    Version,
    VersionSummary,
)
from betahat_wire.table import CHUNK_BYTES
from betahat_wire.v1 import registry_pb2 as registry


@naming_wrong_types
class RegistryCalls(Connection):
    def promote(
        self,
        ref: str,
        *,
        alias: str = "live",
        expected: str | None = None,
        force: bool = False,
        reason: str = "",
        request_id: str | None = None,
        timeout: float | None = LONG,
    ) -> AliasChange:
        """Points an alias at a version, if that passes any gate. `expected` is the version that it points to now."""
        request = registry.PromoteRequest(
            ref=ref,
            alias=alias,
            expected_ref=expected or "",
            force=force,
            reason=reason,
            request_id=request_id or uuid.uuid4().hex,
        )
        return AliasChange.of(self._call("Promote", request, timeout).change)

    def rollback(
        self,
        name: str,
        *,
        alias: str = "live",
        expected: str | None = None,
        reason: str = "",
        request_id: str | None = None,
        timeout: float | None = SHORT,
    ) -> AliasChange:
        """Undoes the alias's latest promotion."""
        request = registry.RollbackRequest(
            model=name,
            alias=alias,
            expected_ref=expected or "",
            reason=reason,
            request_id=request_id or uuid.uuid4().hex,
        )
        return AliasChange.of(self._call("Rollback", request, timeout).change)

    def upload(self, name: str, data: Data, *, timeout: float | None = LONG) -> Dataset:
        """Keeps the rows on the server until `delete_dataset`."""
        columns = to_columns(data)

        def attempt(left: float) -> Dataset:
            requests = chunks(registry.UploadDatasetRequest, columns, name=name)
            return Dataset.of(self._methods["UploadDataset"](requests, timeout=left).dataset)

        return self._transport.attempt(attempt, timeout)

    def model(self, name: str, *, timeout: float | None = SHORT) -> Model:
        return Model.of(self._call("GetModel", registry.GetModelRequest(name=name), timeout).model)

    def models(self, *, timeout: float | None = SHORT) -> list[Model]:
        return [Model.of(one) for page in self._pages("ListModels", timeout) for one in page.models]

    def version(self, ref: str, *, timeout: float | None = SHORT) -> Version:
        def attempt(left: float) -> Version:
            return Version.merged(self._methods["GetVersion"](registry.GetVersionRequest(ref=ref), timeout=left))

        return self._transport.attempt(attempt, timeout)

    def versions(self, name: str, *, timeout: float | None = SHORT) -> list[VersionSummary]:
        pages = self._pages("ListVersions", timeout, model=name)
        return [VersionSummary.of(one) for page in pages for one in page.versions]

    def dataset(self, name: str, *, timeout: float | None = SHORT) -> Dataset:
        return Dataset.of(self._call("GetDataset", registry.GetDatasetRequest(name=name), timeout).dataset)

    def datasets(self, *, timeout: float | None = SHORT) -> list[Dataset]:
        return [Dataset.of(one) for page in self._pages("ListDatasets", timeout) for one in page.datasets]

    def audit(self, name: str = "", *, newest_first: bool = False, timeout: float | None = SHORT) -> list[AuditEntry]:
        """The changes to one model, or to the whole store."""
        pages = self._pages("ListAuditEntries", timeout, model=name, newest_first=newest_first)
        return [AuditEntry.of(one) for page in pages for one in page.entries]

    def delete_model(self, name: str, *, force: bool = False, reason: str = "", timeout: float | None = SHORT) -> None:
        """Erases every version. While the model has an alias, that needs `force`."""
        self._call("DeleteModel", registry.DeleteModelRequest(name=name, force=force, reason=reason), timeout, False)

    def delete_version(self, ref: str, *, reason: str = "", timeout: float | None = SHORT) -> None:
        self._call("DeleteVersion", registry.DeleteVersionRequest(ref=ref, reason=reason), timeout, False)

    def delete_alias(self, name: str, alias: str, *, reason: str = "", timeout: float | None = SHORT) -> None:
        self._call("DeleteAlias", registry.DeleteAliasRequest(model=name, alias=alias, reason=reason), timeout, False)

    def delete_dataset(self, name: str, *, reason: str = "", timeout: float | None = SHORT) -> None:
        self._call("DeleteDataset", registry.DeleteDatasetRequest(name=name, reason=reason), timeout, False)

    def set_gate(
        self,
        name: str,
        dataset: Dataset | str,
        criteria: Sequence[str],
        *,
        aliases: Sequence[str] = ("live",),
        response: str | None = None,
        event: str | bool | int | None = None,
        weights: str | None = None,
        costs: Costs = None,
        reason: str = "",
        timeout: float | None = SHORT,
    ) -> Gate:
        """From now on a version takes these aliases only if it meets every criterion on the uploaded test set."""
        gate = registry.Gate(
            dataset=dataset if isinstance(dataset, str) else dataset.name,
            dataset_digest="" if isinstance(dataset, str) else dataset.digest,
            criteria=_texts("criteria", criteria),
            aliases=_texts("aliases", aliases),
            response=response or "",
            event=level_text(event) or "",
            weights=weights or "",
            costs=cost_messages(costs),
        )
        return Gate.of(
            self._call("SetGate", registry.SetGateRequest(model=name, gate=gate, reason=reason), timeout).gate
        )

    def gate(self, name: str, *, timeout: float | None = SHORT) -> Gate:
        return Gate.of(self._call("GetGate", registry.GetGateRequest(model=name), timeout).gate)

    def delete_gate(self, name: str, *, reason: str = "", timeout: float | None = SHORT) -> None:
        self._call("DeleteGate", registry.DeleteGateRequest(model=name, reason=reason), timeout, False)

    def evidence(self, ref: str, *, timeout: float | None = SHORT) -> list[Evidence]:
        """What gates found, newest first. Here a bare name means every version of the model."""
        return [Evidence.whole(one) for page in self._pages("ListEvidence", timeout, ref=ref) for one in page.evidence]

    def export_version(
        self, ref: str, file: str | Path, *, reason: str = "", timeout: float | None = LONG
    ) -> VersionSummary:
        """Writes a version as one file, which holds data and no code."""

        def attempt(left: float) -> VersionSummary:
            with replacing(file) as output:
                responses = self._methods["ExportVersion"](
                    registry.ExportVersionRequest(ref=ref, reason=reason), timeout=left
                )
                first = next(responses)
                output.write(first.content)
                output.writelines(response.content for response in responses)
            return VersionSummary.of(first.version)

        return self._transport.attempt(attempt, timeout)

    def import_version(
        self,
        name: str,
        file: str | Path,
        *,
        digest: str | None = None,
        reason: str = "",
        request_id: str | None = None,
        timeout: float | None = LONG,
    ) -> VersionSummary:
        """Stores an exported file as the next version of `name`. With `digest`, only that version is accepted."""
        content = read_file(file)
        first = registry.ImportVersionRequest(
            model=name, expected_digest=digest or "", reason=reason, request_id=request_id or uuid.uuid4().hex
        )

        def requests() -> Iterator[registry.ImportVersionRequest]:
            yield first
            for start in range(0, len(content), CHUNK_BYTES):
                yield registry.ImportVersionRequest(content=content[start : start + CHUNK_BYTES])

        response = self._transport.attempt(
            lambda left: self._methods["ImportVersion"](requests(), timeout=left), timeout
        )
        return VersionSummary.of(response.version)

    def export_audit(self, file: str | Path, *, timeout: float | None = SHORT) -> list[AuditEntry]:
        """Writes the whole trail as one JSON object a line."""
        entries = self.audit(timeout=timeout)
        with replacing(file) as output:
            for entry in entries:
                fields = vars(entry) | {"time": entry.time.isoformat(timespec="microseconds")}
                output.write(json.dumps(fields).encode() + b"\n")
        return entries

    def verify_audit(self, *, head: str | None = None, timeout: float | None = LONG) -> AuditCheck:
        """Has the server check its trail. Only a `head` from an earlier check can show that the end was cut off."""
        return AuditCheck.of(self._call("VerifyAudit", registry.VerifyAuditRequest(head=head or ""), timeout))


def _texts(option: str, values: Sequence[str]) -> list[str]:
    texts = [values] if isinstance(values, str) else values
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise invalid("INVALID_OPTION", f"`{option}` must be a list of texts")
    return list(texts)
