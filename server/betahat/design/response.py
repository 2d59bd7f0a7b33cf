"""Decides whether a response is numbers or classes, and which class is the event."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.design.levels import number_level, numbers_as_texts
from betahat.design.recipe import Outcome
from betahat.errors import Refusal, listed, quoted, suggestion
from betahat.numerics.arrays import Codes, Vector
from betahat.plugin import Response

Event = str | bool | float | None
_EVENTS = {"true": "false", "1": "0", "yes": "no", "positive": "negative"}


def from_numbers(label: str, values: Vector, accepts: Response, event: Event) -> tuple[Outcome, NDArray[Any]]:
    if Response.ZERO_ONE in accepts and np.all((values == 0) | (values == 1)):
        present = [level for level, found in (("0", not values.all()), ("1", values.any())) if found]
        return from_classes(label, present, values.astype(np.int32), accepts, event)
    if Response.NUMBER in accepts:
        if event is not None:
            raise Refusal("INVALID_PARAMETER", f"`event` names a class, but the response {quoted(label)} is a number")
        return Outcome(label, [], None), values
    if np.any(values != np.rint(values)):
        raise Refusal("WRONG_RESPONSE", f"the response {quoted(label)} holds fractions, but this fit needs classes")
    return from_classes(label, *numbers_as_texts(values), accepts, event)


def from_classes(
    label: str, classes: Sequence[str], codes: Codes, accepts: Response, event: Event
) -> tuple[Outcome, NDArray[Any]]:
    if Response.CLASSES not in accepts:
        raise Refusal(
            "WRONG_RESPONSE",
            f"the response {quoted(label)} is text ({listed(classes, 3)}), but this fit needs a number; "
            "for classes, choose a classifier or a family such as binomial",
        )
    if len(classes) < 2:
        raise Refusal("ONE_CLASS", f"the response {quoted(label)} has only one class, {quoted(classes[0])}")
    limits.check(len(classes), limits.CLASSES, f"classes in {quoted(label)}")
    return Outcome(label, list(classes), _find_event(label, classes, accepts, event)), codes


def _find_event(label: str, classes: Sequence[str], accepts: Response, event: Event) -> int | None:
    if event is not None:
        if not isinstance(event, str):
            event = str(event).lower() if isinstance(event, bool) else number_level(float(event))
        if len(classes) > 2 or event not in classes:
            raise Refusal(
                "INVALID_PARAMETER",
                f"`event` is {quoted(event)}{suggestion(event, set(classes) - {event})}, but must be one of two "
                f"classes, and {quoted(label)} has {listed(classes)}",
            )
        return classes.index(event)
    if len(classes) > 2:
        return None
    folded = [name.casefold() for name in classes]
    for position in (0, 1):
        if _EVENTS.get(folded[position]) == folded[1 - position]:
            return position
    if Response.EVENT in accepts:
        raise Refusal(
            "EVENT_NEEDED",
            f"the response {quoted(label)} has the classes {listed(classes)}; "
            "name the one whose probability to model in the parameter `event`",
        )
    return None
