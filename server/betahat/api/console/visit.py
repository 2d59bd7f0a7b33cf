"""One request for a page: the calls that it makes, and its reply."""

import asyncio
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from google.protobuf.message import Message

from betahat import limits
from betahat.api.calls import Door, Operation
from betahat.api.console import drawing
from betahat.api.console.drawing import Drawer, Unread
from betahat.api.http.exchange import Exchange, Reply, error_reply
from betahat.display import pages
from betahat.errors import Refusal
from betahat.service import access
from betahat.service.names import check_name, parse_ref
from betahat.service.service import Service
from betahat_client import AuditEntry, Model
from betahat_wire.v1.registry_pb2 import GetVersionRequest

T = TypeVar("T")

_HTML = "text/html; charset=utf-8"
_HEADERS = (
    ("content-security-policy", f"{pages.POLICY}; frame-ancestors 'none'"),
    # A page may hold a patient's values.
    ("cache-control", "no-store"),
    # With no referrer at all, a browser would hide a form's origin too.
    ("referrer-policy", "same-origin"),
)
# These are logged and counted as the API's own calls are. The others are only if they fail.
_ACTIONS = ("Predict", "Promote", "Rollback")
_MOST_FIELDS = 200
# A page of a list is made on the event loop, so a short one holds no prediction up.
_AT_A_TIME = 200


class Site(NamedTuple):
    operations: Mapping[str, Operation]
    door: Door
    service: Service
    turn: asyncio.Lock
    drawer: Drawer


class Visit:
    def __init__(self, site: Site, exchange: Exchange) -> None:
        self._site, self._exchange = site, exchange
        self.service, self.query, self.origin = site.service, dict(exchange.query()), exchange.headers.get("origin", "")
        self.draw, self.may = site.drawer.draw, access.Rights(access.caller.get()).allow

    @property
    def model_name(self) -> str:
        return check_name(self._exchange.path_values["model"])

    @property
    def ref(self) -> str:
        return self._exchange.path_values["ref"]

    def admit(self, operation: str, model: str) -> None:
        """For a form, which stands for a call that it does not make yet."""
        self._site.door.admit(operation, model, self._exchange)

    async def form(self) -> dict[str, str]:
        """A browser always says where a form came from, and the port has refused any origin but its own."""
        if not self.origin:
            message = "this form was not sent from the console; a program should call the API at /v1"
            raise Refusal("FOREIGN_SITE", message, "PERMISSION_DENIED")
        text = (await self._exchange.body()).decode(errors="replace")
        limits.check(text.count("&"), _MOST_FIELDS, "fields in a form")
        return dict(await self.aside(lambda: parse_qsl(text, keep_blank_values=True)))

    async def send(self, name: str, request: Message) -> list[Any]:
        """The responses of one of the API's operations, which admits the visitor or refuses."""
        began = time.perf_counter()
        try:
            responses = await self._site.operations[name].responses([request], self._exchange)
        except Refusal as refusal:
            raise self._site.door.meter(name).failed(began, refusal, self._exchange) from None
        if name in _ACTIONS:
            self._site.door.meter(name).succeeded(began)
        return responses

    async def call(self, operation: str, /, **fields: Any) -> Any:
        return (await self.send(operation, self._site.operations[operation].request_kind(**fields)))[0]

    async def every(self, operation: str, items: str, /, **fields: Any) -> list[Any]:
        """All the pages of a list."""
        found: list[Any] = []
        while True:
            page = await self.call(operation, page_size=_AT_A_TIME, **fields)
            found += getattr(page, items)
            if not page.next_page_token:
                return found
            fields["page_token"] = page.next_page_token

    async def model(self, name: str) -> Model:
        return Model.of((await self.call("GetModel", name=name)).model)

    async def unread(self, ref: str) -> Unread:
        parse_ref(ref)
        return Unread(await self.send("GetVersion", GetVersionRequest(ref=ref)))

    async def history(self, model: str) -> list[AuditEntry] | None:
        """Oldest first. None for a visitor who may not see it."""
        if not self.may("ListAuditEntries", model):
            return None
        entries = await self.every("ListAuditEntries", "entries", model=model)
        return await self.aside(lambda: list(map(AuditEntry.of, entries)))

    async def aside(self, work: Callable[[], T]) -> T:
        """Off the event loop, and one at a time, so that predictions never share it with more than one page."""
        async with self._site.turn:
            return await asyncio.to_thread(work)

    async def page(self, template: str, refusal: Refusal | None = None, /, **values: Any) -> Reply:
        values |= {"may": self.may, "query": self.query, "refusal": refusal}
        text = await self.draw(functools.partial(drawing.render, template, values))
        return Reply(text.encode(), error_reply(refusal).status if refusal else 200, _HTML, _HEADERS)


def download(name: str, text: str) -> Reply:
    return Reply(text.encode(), 200, _HTML, (*_HEADERS, ("content-disposition", f'attachment; filename="{name}"')))


def redirect(path: str) -> Reply:
    return Reply(b"", 303, _HTML, (*_HEADERS, ("location", path)))
