"""The one exception that reaches callers."""

import difflib
from collections.abc import Collection, Iterable
from typing import Literal

Code = Literal[
    "ABORTED",
    "ALREADY_EXISTS",
    "CANCELLED",
    "DATA_LOSS",
    "DEADLINE_EXCEEDED",
    "FAILED_PRECONDITION",
    "INTERNAL",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNAUTHENTICATED",
    "UNAVAILABLE",
]


class Refusal(Exception):
    """A request that cannot be met.

    `reason` is stable, for programs. `message` names the cause and the way out. It may quote the caller's
    values, so it goes to the caller and never to a log.
    """

    def __init__(self, reason: str, message: str, code: Code = "INVALID_ARGUMENT") -> None:
        super().__init__(reason, message, code)
        self.reason = reason
        self.message = message
        self.code: Code = code

    def __str__(self) -> str:
        return self.message

    def after(self, context: str) -> "Refusal":
        """The same refusal, with words in front that say where it arose."""
        return Refusal(self.reason, f"{context} {self.message}", self.code)


def quoted(name: str) -> str:
    return f"`{name}`" if len(name) <= 80 else f"`{name[:77]}...`"


def listed(names: Iterable[str], most: int = 10) -> str:
    names = list(names)
    shown = ", ".join(map(quoted, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def suggestion(name: str, choices: Collection[str]) -> str:
    """A hint to append to a message about an unknown name, or nothing."""
    by_folded = {choice.strip().casefold(): choice for choice in choices}
    folded = name.strip().casefold()
    if folded in by_folded:
        close = [folded]
    else:
        # Fuzzy matching is too slow for a gene panel, or for names the length of a page.
        short = [choice for choice in by_folded if len(choice) <= 80] if len(by_folded) <= 200 else []
        close = difflib.get_close_matches(folded[:80], short, n=1, cutoff=0.75)
    return f" (did you mean {quoted(by_folded[close[0]])}?)" if close else ""
