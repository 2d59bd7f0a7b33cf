"""The pages that only look."""

from collections.abc import Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from betahat.api.console.drawing import Unread
from betahat.api.console.usage import usage
from betahat.api.console.visit import Visit, download
from betahat.api.http.exchange import Reply
from betahat.display import card
from betahat.display.comparison import Comparison
from betahat.errors import Refusal
from betahat.service import access
from betahat.service.names import LIVE
from betahat_client import AuditEntry, Job, Model, VersionSummary
from betahat_wire.v1 import registry_pb2

T = TypeVar("T")

_ON_A_PAGE, _LATEST_CHANGES = 25, 10


class Leaf(NamedTuple, Generic[T]):
    """One page of a list."""

    items: Sequence[T]
    number: int
    last: int
    total: int


async def models(visit: Visit) -> Reply:
    wanted = visit.query.get("find", "").strip().casefold()
    leaf = _leaf(visit, [one for one in await _visible(visit) if wanted in one.name.casefold()])
    rows = [
        (one, await _face(visit, one), usage(visit, f"{one.name}@{one.aliases.get(LIVE)}"))
        for one in map(Model.of, leaf.items)
    ]
    return await visit.page("models.html", leaf=leaf, rows=rows)


async def model(visit: Visit) -> Reply:
    found = await visit.model(visit.model_name)
    leaf = _leaf(visit, (await visit.every("ListVersions", "versions", model=found.name))[::-1])
    history = await visit.history(found.name)
    return await visit.page(
        "model.html",
        model=found,
        leaf=leaf,
        versions=list(map(VersionSummary.of, leaf.items)),
        changes=latest(history),
        usages={number: usage(visit, f"{found.name}@{number}") for number in found.aliases.values()},
        reversible=[name for name, at in found.aliases.items() if _may_go_back(history, name, f"{found.name}@{at}")],
    )


async def version(visit: Visit) -> Reply:
    found = await _with_history(visit, visit.ref)
    name = found.ref.partition("@")[0]
    aliases = (await visit.model(name)).aliases if visit.may("GetModel", name) else {}
    return await visit.page("version.html", card=partial(found.card), live=aliases.get(LIVE))


async def card_file(visit: Visit) -> Reply:
    found = await _with_history(visit, visit.ref)
    return download(card.file_name(found.ref), await visit.draw(found.card_file))


async def compare(visit: Visit) -> Reply:
    sides = [await _with_history(visit, visit.query.get(side, "")) for side in ("a", "b")]
    reversible = [one.ref for one in sides if _may_go_back(one.history, LIVE, one.ref)]
    return await visit.page("compare.html", comparison=partial(_comparison, *sides), reversible=reversible)


def _comparison(first: Unread, second: Unread) -> Comparison:
    return Comparison(first.card(), second.card())


async def jobs(visit: Visit) -> Reply:
    return await visit.page("jobs.html", jobs=list(map(Job.of, (await visit.call("ListJobs")).jobs)))


async def audit(visit: Visit) -> Reply:
    name, token = visit.query.get("model", ""), visit.query.get("before", "")
    page = await visit.call("ListAuditEntries", model=name, page_size=_ON_A_PAGE, page_token=token, newest_first=True)
    check = await visit.call("VerifyAudit") if "check" in visit.query else None
    entries = list(map(AuditEntry.of, page.entries))
    return await visit.page("audit.html", entries=entries, older=page.next_page_token, check=check)


def latest(history: list[AuditEntry] | None) -> list[AuditEntry]:
    return (history or [])[::-1][:_LATEST_CHANGES]


def _may_go_back(history: Sequence[AuditEntry] | None, alias: str, ref: str) -> bool:
    """False only where the version is known never to have taken the alias from another."""
    promotions = (one for one in history or () if one.action.endswith("promote") and one.after == ref)
    return history is None or any(one.before and one.subject.endswith(f"@{alias}") for one in promotions)


async def _with_history(visit: Visit, ref: str) -> Unread:
    found = await visit.unread(ref)
    return found._replace(history=await visit.history(found.ref.partition("@")[0]))


async def _visible(visit: Visit) -> list[registry_pb2.Model]:
    """A token for certain models cannot list them, but can ask for each."""
    if visit.may("ListModels") or not (token := access.caller.get()) or not token.models:
        return await visit.every("ListModels", "models")
    found = []
    for name in sorted(name for name in token.models if not name.startswith("@")):
        try:
            found.append((await visit.call("GetModel", name=name)).model)
        except Refusal as refusal:
            if refusal.code != "NOT_FOUND":
                raise
    return found


async def _face(visit: Visit, model: Model) -> VersionSummary | None:
    """The live version, or else the latest."""
    if not visit.may("ListVersions", model.name):
        return None
    # A page's token is the number before its first version.
    before = str(model.aliases.get(LIVE, model.latest_version) - 1)
    page = await visit.call("ListVersions", model=model.name, page_size=1, page_token=before)
    return next(map(VersionSummary.of, page.versions), None)


def _leaf(visit: Visit, items: Sequence[T]) -> Leaf[T]:
    asked, last = visit.query.get("page", "")[:9], max(-(-len(items) // _ON_A_PAGE), 1)
    number = min(max(int(asked), 1), last) if asked.isdecimal() else 1
    return Leaf(items[(number - 1) * _ON_A_PAGE : number * _ON_A_PAGE], number, last, len(items))
