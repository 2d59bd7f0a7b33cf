"""Checks the names, refs and ids that callers send."""

import hashlib
import json
import re

from betahat import limits
from betahat.errors import Refusal, quoted

LIVE = "live"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ALIAS = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_NUMBER = re.compile(r"[1-9][0-9]{0,8}")


def check_name(name: str, what: str = "model") -> str:
    if not _NAME.fullmatch(name):
        raise Refusal(
            "INVALID_NAME", f"{quoted(name)} is not a valid {what} name: use 1 to 64 letters, digits, - and _"
        )
    return name


def check_alias(alias: str) -> str:
    if alias and not _ALIAS.fullmatch(alias):
        raise Refusal("INVALID_NAME", f"{quoted(alias)} is not an alias: use a letter, then letters, digits, - and _")
    return alias or LIVE


def parse_ref(ref: str) -> tuple[str, int | str]:
    """The model, and a version's number or an alias."""
    model, at, rest = ref.partition("@")
    if not _NAME.fullmatch(model) or (at and not _NUMBER.fullmatch(rest) and not _ALIAS.fullmatch(rest)):
        raise Refusal("INVALID_NAME", f"{quoted(ref)} is not a ref: write `pima`, `pima@3` or `pima@staging`")
    return model, int(rest) if rest.isdigit() else rest or LIVE


def parse_version(ref: str) -> tuple[str, int]:
    model, number = parse_ref(ref)
    if isinstance(number, str):
        raise Refusal("INVALID_NAME", f"{quoted(ref)} must name one version by its number, as in `{model}@3`")
    return model, number


def check_request_id(request_id: str) -> str:
    limits.check(len(request_id), limits.REQUEST_ID_LENGTH, "characters in the request id")
    return request_id


def check_hash(noted: str) -> str:
    if not re.fullmatch(r"([0-9a-fA-F]{64})?", noted):
        raise Refusal("INVALID_OPTION", f"{quoted(noted)} is not a hash: give all of its 64 hexadecimal digits")
    return noted.lower()


def fingerprint(*body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
