"""Promoting and rolling back. A form names the version that its reader saw, so a stale one changes nothing."""

from collections.abc import Mapping

from betahat.api.console.browsing import latest
from betahat.api.console.visit import Visit, redirect
from betahat.api.http.exchange import Reply
from betahat.errors import Refusal, quoted
from betahat.service.names import LIVE, check_alias, parse_version


async def promote_form(visit: Visit, sent: Mapping[str, str] | None = None, refusal: Refusal | None = None) -> Reply:
    model, number = parse_version(visit.ref)
    return await _form(visit, "Promote", model, sent, refusal, number=number)


async def rollback_form(visit: Visit, sent: Mapping[str, str] | None = None, refusal: Refusal | None = None) -> Reply:
    return await _form(visit, "Rollback", visit.model_name, sent, refusal)


async def promote(visit: Visit) -> Reply:
    sent, model = await visit.form(), parse_version(visit.ref)[0]
    try:
        fields = _fields(visit, sent)
        # The API cannot be told to expect no version.
        if not fields["expected_ref"] and (await visit.model(model)).aliases.get(fields["alias"]):
            message = f"{quoted(fields['alias'])} was given a version while this page was open"
            raise Refusal("UNEXPECTED_VERSION", message, "FAILED_PRECONDITION")
        await visit.call("Promote", ref=visit.ref, force="force" in sent, **fields)
    except Refusal as refusal:
        return await promote_form(visit, sent, refusal)
    return redirect(f"/models/{model}?moved={fields['alias']}")


async def roll_back(visit: Visit) -> Reply:
    sent = await visit.form()
    try:
        await visit.call("Rollback", model=visit.model_name, **(fields := _fields(visit, sent)))
    except Refusal as refusal:
        return await rollback_form(visit, sent, refusal)
    return redirect(f"/models/{visit.model_name}?moved={fields['alias']}")


async def _form(
    visit: Visit, operation: str, model: str, sent: Mapping[str, str] | None, refusal: Refusal | None, number: int = 0
) -> Reply:
    visit.admit(operation, model)
    alias, found = _alias(visit), await visit.model(model)
    return await visit.page(
        f"{operation.lower()}.html",
        refusal,
        model=found,
        number=number,
        alias=alias,
        current=found.aliases.get(alias),
        reason=(sent or {}).get("reason", ""),
        changes=latest(await visit.history(model)),
    )


def _alias(visit: Visit) -> str:
    return check_alias(visit.query.get("alias", LIVE))


def _fields(visit: Visit, sent: Mapping[str, str]) -> dict[str, str]:
    if not (reason := sent.get("reason", "").strip()):
        raise Refusal("INVALID_OPTION", "give a reason, for the audit trail")
    return {"alias": _alias(visit), "expected_ref": sent.get("expected", ""), "reason": reason}
