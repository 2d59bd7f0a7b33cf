"""A version's inputs, in words."""

from betahat.display import words
from betahat_client import Input

_MOST_LEVELS = 30


def seen(one: Input) -> str:
    """The values that an input had in training."""
    if one.levels:
        more = f" and {len(one.levels) - _MOST_LEVELS:,} more" if len(one.levels) > _MOST_LEVELS else ""
        return ", ".join(one.levels[:_MOST_LEVELS]) + more
    if one.minimum is None or one.maximum is None:
        return words.NOTHING
    return f"{words.exact(one.minimum, 4)} to {words.exact(one.maximum, 4)}"


def accepted(one: Input) -> str:
    if not one.width:
        return "these only" if one.levels else "any"
    low, high = (
        None if end is None else words.exact(end, 15) for end in (one.plausible_minimum, one.plausible_maximum)
    )
    return f"{low} to {high}" if low and high else f"from {low}" if low else f"up to {high}" if high else "any"


def kind(one: Input) -> str:
    if one.width > 1:
        along = f", along {words.exact(one.axis[0])} to {words.exact(one.axis[-1])}" if one.axis else ""
        return f"{one.width:,} numbers{along}"
    return "number" if one.width else "category" if one.levels else "group"
