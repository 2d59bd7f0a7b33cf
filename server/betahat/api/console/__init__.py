"""The console: pages that a browser can read with no script. Each is made from calls of the API, as its visitor."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping

from betahat.api.calls import Door, Operation
from betahat.api.console import browsing, releasing, trying
from betahat.api.console.drawing import Drawer
from betahat.api.console.visit import Site, Visit
from betahat.api.http.exchange import Endpoint, Exchange, Reply
from betahat.errors import Refusal
from betahat.service.service import Service

_Page = Callable[[Visit], Awaitable[Reply]]
_PAGES: tuple[tuple[str, str, _Page], ...] = (
    ("GET", "/", browsing.models),
    ("GET", "/audit", browsing.audit),
    ("GET", "/compare", browsing.compare),
    ("GET", "/fits", browsing.jobs),
    ("GET", "/models/{model}", browsing.model),
    ("GET", "/models/{model}/rollback", releasing.rollback_form),
    ("POST", "/models/{model}/rollback", releasing.roll_back),
    ("GET", "/versions/{ref}", browsing.version),
    ("GET", "/versions/{ref}/card", browsing.card_file),
    ("GET", "/versions/{ref}/promote", releasing.promote_form),
    ("POST", "/versions/{ref}/promote", releasing.promote),
    ("GET", "/versions/{ref}/try", trying.form),
    ("POST", "/versions/{ref}/try", trying.predict),
)


def endpoints(operations: Mapping[str, Operation], door: Door, service: Service, drawer: Drawer) -> Iterator[Endpoint]:
    """A page may make several calls, so it has a name of its own, and each call is admitted under the call's."""
    site = Site(operations, door, service, asyncio.Lock(), drawer)
    for verb, path, page in _PAGES:
        yield Endpoint(verb, path, "Console", functools.partial(_handle, site, page))


async def _handle(site: Site, page: _Page, exchange: Exchange) -> Reply:
    visit = Visit(site, exchange)
    try:
        return await page(visit)
    except Refusal as refusal:
        return await visit.page("refusal.html", refusal)
