"""RegistryService."""

from collections.abc import AsyncIterator

from betahat.api.calls import Context, author
from betahat.api.gates import evidence_message, gate_message, read_gate
from betahat.api.tables import incoming, made_aside
from betahat.api.versions import rehearse, summary, version_parts
from betahat.registry.chain import AuditEntry
from betahat.registry.datasets import DatasetRecord
from betahat.registry.receipts import Receipt
from betahat.service.service import Service
from betahat_wire.v1 import registry_pb2 as pb


class Registry:
    def __init__(self, service: Service) -> None:
        self._browsing, self._releases, self._datasets = service.browsing, service.releases, service.datasets
        self._gates, self._transfer = service.gates, service.transfer

    async def get_model(self, request: pb.GetModelRequest, _: Context) -> pb.GetModelResponse:
        return pb.GetModelResponse(model=pb.Model(**(await self._browsing.model(request.name))._asdict()))

    async def list_models(self, request: pb.ListModelsRequest, _: Context) -> pb.ListModelsResponse:
        models, token = await self._browsing.models(request.page_size, request.page_token)
        return pb.ListModelsResponse(models=[pb.Model(**model._asdict()) for model in models], next_page_token=token)

    async def delete_model(self, request: pb.DeleteModelRequest, context: Context) -> pb.DeleteModelResponse:
        await self._releases.delete_model(request.name, request.force, author(context, request.reason))
        return pb.DeleteModelResponse()

    async def get_version(self, request: pb.GetVersionRequest, _: Context) -> AsyncIterator[pb.GetVersionResponse]:
        async for version, report in made_aside(version_parts(*await self._releases.describe(request.ref))):
            yield pb.GetVersionResponse(version=version, report=report)

    async def list_versions(self, request: pb.ListVersionsRequest, _: Context) -> pb.ListVersionsResponse:
        records, token = await self._browsing.versions(request.model, request.page_size, request.page_token)
        return pb.ListVersionsResponse(versions=map(summary, records), next_page_token=token)

    async def delete_version(self, request: pb.DeleteVersionRequest, context: Context) -> pb.DeleteVersionResponse:
        await self._releases.delete_version(request.ref, author(context, request.reason))
        return pb.DeleteVersionResponse()

    async def export_version(
        self, request: pb.ExportVersionRequest, context: Context
    ) -> AsyncIterator[pb.ExportVersionResponse]:
        record, chunks = await self._transfer.export(request.ref, author(context, request.reason))
        yield pb.ExportVersionResponse(version=summary(record), content=next(chunks))
        for chunk in chunks:
            yield pb.ExportVersionResponse(content=chunk)

    async def import_version(
        self, requests: AsyncIterator[pb.ImportVersionRequest], context: Context
    ) -> pb.ImportVersionResponse:
        first = await anext(requests)

        async def chunks() -> AsyncIterator[bytes]:
            yield first.content
            async for request in requests:
                yield request.content

        by = author(context, first.reason)
        record = await self._transfer.import_(
            first.model, chunks(), first.expected_digest, rehearse, by, first.request_id
        )
        return pb.ImportVersionResponse(version=summary(record))

    async def promote(self, request: pb.PromoteRequest, context: Context) -> pb.PromoteResponse:
        by = author(context, request.reason)
        receipt = await self._releases.promote(
            request.ref, request.alias, request.expected_ref, request.force, by, request.request_id
        )
        return pb.PromoteResponse(change=_change(receipt))

    async def rollback(self, request: pb.RollbackRequest, context: Context) -> pb.RollbackResponse:
        by = author(context, request.reason)
        receipt = await self._releases.roll_back(
            request.model, request.alias, request.expected_ref, by, request.request_id
        )
        return pb.RollbackResponse(change=_change(receipt))

    async def delete_alias(self, request: pb.DeleteAliasRequest, context: Context) -> pb.DeleteAliasResponse:
        await self._releases.delete_alias(request.model, request.alias, author(context, request.reason))
        return pb.DeleteAliasResponse()

    async def set_gate(self, request: pb.SetGateRequest, context: Context) -> pb.SetGateResponse:
        gate = await self._gates.put(request.model, read_gate(request.gate), author(context, request.reason))
        return pb.SetGateResponse(gate=gate_message(gate))

    async def get_gate(self, request: pb.GetGateRequest, _: Context) -> pb.GetGateResponse:
        return pb.GetGateResponse(gate=gate_message(await self._gates.get(request.model)))

    async def delete_gate(self, request: pb.DeleteGateRequest, context: Context) -> pb.DeleteGateResponse:
        await self._gates.delete(request.model, author(context, request.reason))
        return pb.DeleteGateResponse()

    async def list_evidence(self, request: pb.ListEvidenceRequest, _: Context) -> pb.ListEvidenceResponse:
        runs, token = await self._browsing.evidence(request.ref, request.page_size, request.page_token)
        return pb.ListEvidenceResponse(evidence=map(evidence_message, runs), next_page_token=token)

    async def upload_dataset(
        self, requests: AsyncIterator[pb.UploadDatasetRequest], context: Context
    ) -> pb.UploadDatasetResponse:
        first = await anext(requests, pb.UploadDatasetRequest())
        record = await self._datasets.upload(first.name, await incoming(first, requests), author(context))
        return pb.UploadDatasetResponse(dataset=_dataset(record))

    async def get_dataset(self, request: pb.GetDatasetRequest, _: Context) -> pb.GetDatasetResponse:
        return pb.GetDatasetResponse(dataset=_dataset(await self._browsing.dataset(request.name)))

    async def list_datasets(self, request: pb.ListDatasetsRequest, _: Context) -> pb.ListDatasetsResponse:
        records, token = await self._browsing.datasets(request.page_size, request.page_token)
        return pb.ListDatasetsResponse(datasets=map(_dataset, records), next_page_token=token)

    async def delete_dataset(self, request: pb.DeleteDatasetRequest, context: Context) -> pb.DeleteDatasetResponse:
        await self._datasets.delete(request.name, author(context, request.reason))
        return pb.DeleteDatasetResponse()

    async def list_audit_entries(self, request: pb.ListAuditEntriesRequest, _: Context) -> pb.ListAuditEntriesResponse:
        entries, token = await self._browsing.audit_entries(
            request.model, request.page_size, request.page_token, request.newest_first
        )
        return pb.ListAuditEntriesResponse(entries=map(_audit_entry, entries), next_page_token=token)

    async def verify_audit(self, request: pb.VerifyAuditRequest, _: Context) -> pb.VerifyAuditResponse:
        found = await self._browsing.check_audit(request.head)
        return pb.VerifyAuditResponse(sound=not found.problem, **found._asdict())


def _change(receipt: Receipt) -> pb.AliasChange:
    return pb.AliasChange(
        alias=f"{receipt.model}@{receipt.alias}",
        previous_ref=f"{receipt.model}@{receipt.previous}" if receipt.previous else "",
        ref=f"{receipt.model}@{receipt.number}",
    )


def _dataset(record: DatasetRecord) -> pb.Dataset:
    dataset = pb.Dataset(
        name=record.name,
        digest=record.digest,
        row_count=record.row_count,
        column_count=record.column_count,
        size_bytes=record.size,
    )
    dataset.create_time.FromDatetime(record.created)
    return dataset


def _audit_entry(entry: AuditEntry) -> pb.AuditEntry:
    return pb.AuditEntry(**entry._asdict())
