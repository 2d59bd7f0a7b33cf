"""Renders templates. Every value is escaped, and a page may load nothing and run nothing."""

import base64
import functools
import hashlib
from importlib import resources
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from betahat.display import chart, inputs, svg, words

if TYPE_CHECKING:
    import jinja2

STYLE = resources.files("betahat.display").joinpath("templates/style.css").read_text("utf-8")
_STYLE_DIGEST = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_DIGEST}'; img-src data:; form-action 'self'; base-uri 'none'"


def render(template: str, package: str = "betahat.display", /, **values: Any) -> str:
    """A template of that package, which can use the ones here."""
    return _environment(package).get_template(template).render(values)


@functools.cache
def _environment(package: str) -> "jinja2.Environment":
    import jinja2  # on the first page, so that the server starts no later for it

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("betahat.display")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"words": words, "svg": svg, "inputs": inputs, "colours": chart.COLOURS}
    environment.globals |= {"style": Markup(STYLE), "policy": POLICY}
    environment.filters["prose"] = _prose
    return environment


def _prose(text: str) -> Markup:
    """A note or a message, with what it has in backticks set as code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    return Markup().join(Markup("<code>{}</code>").format(one) if at % 2 else one for at, one in enumerate(parts))
