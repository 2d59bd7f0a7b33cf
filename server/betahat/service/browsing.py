"""Reads the registry, a page at a time."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from betahat import limits
from betahat.errors import Refusal
from betahat.registry import audit, datasets, versions
from betahat.service.names import check_name
from betahat.service.store import Store

T = TypeVar("T")
_DEFAULT_PAGE = 100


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

    async def audit_entries(self, model: str, size: int, token: str) -> Page[audit.AuditEntry]:
        found = await self._read(audit.entries, model and check_name(model), _number(token), _limit(size))
        return _page(found, size, lambda entry: entry.sequence)


def _limit(size: int) -> int:
    """One more than the page holds, to learn whether another follows."""
    return min(size or _DEFAULT_PAGE, limits.PAGE_SIZE) + 1


def _number(token: str) -> int:
    if token and not (token.isascii() and token.isdigit() and len(token) < 16):
        raise Refusal("INVALID_OPTION", "`page_token` is not one that this list gave")
    return int(token or 0)


def _page(found: Sequence[T], size: int, key: Callable[[T], object]) -> Page[T]:
    return Page(found[:-1], str(key(found[-2]))) if len(found) == _limit(size) else Page(found, "")
