"""Whether one version can take another's place without breaking its callers."""

from collections.abc import Iterator

from betahat.design.binding import same_axis
from betahat.errors import listed, quoted
from betahat.modeling.manifest import Manifest


def breaking_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    before, after = old.fitted.recipe, new.fitted.recipe
    widths = dict(zip(before.inputs.names, before.inputs.widths, strict=True))
    categories = {category.name: category for category in before.inputs.categories}
    needed = [*after.inputs.names, *(category.name for category in after.inputs.categories)]
    if added := [name for name in dict.fromkeys(needed) if name not in widths and name not in categories]:
        yield f"it also needs {listed(added, 5)}"
    for name, width in zip(after.inputs.names, after.inputs.widths, strict=True):
        if name in categories and name not in widths:
            yield f"{quoted(name)} was categorical and is now a number"
        elif widths.get(name, width) != width:
            yield f"{quoted(name)} had {widths[name]} values a row and now has {width}"
    for category in after.inputs.categories:
        if category.is_group:
            continue
        previous = categories.get(category.name)
        if previous and not previous.is_group:
            if lost := sorted(set(previous.levels) - set(category.levels)):
                yield f"{quoted(category.name)} no longer has the levels {listed(lost, 5)}"
        elif previous or category.name in widths:
            yield f"{quoted(category.name)} could be any value and must now be one of {listed(category.levels, 5)}"
    for name in sorted(before.inputs.axes.keys() & after.inputs.axes.keys()):
        if not same_axis(before.inputs.axes[name], after.inputs.axes[name]):
            yield f"{quoted(name)} lies on another axis"
    yield from _contract_changes(old, new, {*needed, after.outcome.label})

    if before.outcome.label != after.outcome.label:
        yield f"the response was {quoted(before.outcome.label)} and is now {quoted(after.outcome.label)}"
    if before.outcome.classes != after.outcome.classes:
        were, are = (listed(recipe.outcome.classes) or "none" for recipe in (before, after))
        yield f"the classes were {were} and are now {are}"
    elif before.outcome.event is not None and before.outcome.event != after.outcome.event:
        yield f"the event is no longer {quoted(before.outcome.event_name)}"
    if lost := [name for name in old.probes.answers if name not in new.probes.answers]:
        yield f"it no longer gives {listed(lost, 5)}"


def _contract_changes(old: Manifest, new: Manifest, used: set[str]) -> Iterator[str]:
    for name, unit in old.fitted.units.items():
        if name in used and (now := new.fitted.units.get(name)) != unit:
            yield f"{quoted(name)} was in {quoted(unit)} and now has {f'the unit {quoted(now)}' if now else 'no unit'}"
