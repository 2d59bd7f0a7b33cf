"""Reads the registry, a page at a time."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from betahat import limits
from betahat.errors import Refusal
from betahat.registry import aliases, audit, datasets, evidence, versions
from betahat.registry.chain import AuditEntry, ChainCheck
from betahat.service.names import check_hash, check_name, parse_ref
from betahat.service.store import Store
from betahat.service.verification import check_trail

T = TypeVar("T")
_DEFAULT_PAGE, _EVIDENCE_PAGE = 100, 20


class Page(NamedTuple, Generic[T]):
    items: Sequence[T]
    next_token: str


class Browsing:
    """A page's token is the key of its last item, so pages stay right while items come and go."""

    def __init__(self, store: Store) -> None:
        self._read = store.read

    async def model(self, name: str) -> versions.ModelRecord:
        return await self._read(versions.get_model, check_name(name))

    async def dataset(self, name: str) -> datasets.DatasetRecord:
        return await self._read(datasets.get, check_name(name, "data set"))

    async def models(self, size: int, token: str) -> Page[versions.ModelRecord]:
        return _page(await self._read(versions.model_page, token, _limit(size)), size, lambda model: model.name)

    async def versions(self, model: str, size: int, token: str) -> Page[versions.VersionRecord]:
        found = await self._read(versions.page, check_name(model), _number(token), _limit(size))
        return _page(found, size, lambda version: version.number)

    async def datasets(self, size: int, token: str) -> Page[datasets.DatasetRecord]:
        return _page(await self._read(datasets.page, token, _limit(size)), size, lambda dataset: dataset.name)

    async def audit_entries(self, model: str, size: int, token: str, newest_first: bool) -> Page[AuditEntry]:
        found = await self._read(audit.entries, model and check_name(model), _number(token), _limit(size), newest_first)
        return _page(found, size, lambda entry: entry.sequence)

    async def check_audit(self, noted_head: str) -> ChainCheck:
        return await self._read(check_trail, check_hash(noted_head))

    async def evidence(self, ref: str, size: int, token: str) -> Page[evidence.EvidenceRecord]:
        """A bare name means all of a model's. Neither the model nor the version need exist any more."""
        model, which = parse_ref(ref)
        if "@" in ref and isinstance(which, str):
            ref = (await self._read(aliases.get, model, which)).ref
        size = min(size or _EVIDENCE_PAGE, _EVIDENCE_PAGE)
        found = await self._read(evidence.page, model, ref if "@" in ref else "", _number(token), _limit(size))
        return _page(found, size, lambda run: run.sequence)


def _limit(size: int) -> int:
    """One more than the page holds, to learn whether another follows."""
    return min(size or _DEFAULT_PAGE, limits.PAGE_SIZE) + 1


def _number(token: str) -> int:
    if token and not (token.isascii() and token.isdigit() and len(token) < 16):
        raise Refusal("INVALID_OPTION", "`page_token` is not one that this list gave")
    return int(token or 0)


def _page(found: Sequence[T], size: int, key: Callable[[T], object]) -> Page[T]:
    return Page(found[:-1], str(key(found[-2]))) if len(found) == _limit(size) else Page(found, "")
