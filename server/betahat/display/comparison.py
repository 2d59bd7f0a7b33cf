"""Two versions, side by side."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from betahat.display import inputs, words
from betahat.display.card import Card
from betahat.display.chart import overlays
from betahat.display.plots.source import Source
from betahat_client import Input

T = TypeVar("T")


class Pairs(NamedTuple):
    rows: list[tuple[str, ...]]  # a name, and its text on each side
    left_out: str


class Comparison:
    def __init__(self, first: Card, second: Card) -> None:
        self.cards = first, second
        a, b = (f"Version {card.number}" if first.model == second.model else card.version.ref for card in self.cards)
        self.labels = a, b
        self.facts, self.performance = self._pairs(_facts).rows, self._pairs(_performance).rows
        test_sets = {card.test and card.test.gate.dataset_digest for card in self.cards}
        self.tested = self._pairs(_tested).rows if len(test_sets) == 1 else []
        self.inputs, self.coefficients = self._pairs(_inputs, _seen), self._pairs(_coefficients, words.number)
        self.performance_charts = overlays(first.performance_charts, second.performance_charts, self.labels)
        self.model_charts = overlays(first.model_charts, second.model_charts, self.labels)

    @property
    def cautions(self) -> list[str]:
        first, second = (card.version for card in self.cards)
        found = [f"{card.version.ref} was not validated." for card in self.cards if not card.validated]
        if (first.response, first.event, first.response_unit) != (second.response, second.event, second.response_unit):
            found.append("They predict different things, so their figures cannot be compared.")
        elif (first.data_digest, first.stats["n"]) != (second.data_digest, second.stats["n"]):
            found.append("They were fitted and judged on different rows, which alone can make their figures differ.")
        return found

    def _pairs(self, read: Callable[[Card], Mapping[str, T]], show: Callable[[T], str] = str) -> Pairs:
        """Of a long list, only some of those that differ."""
        first, second = map(read, self.cards)
        names, said = list({**first, **second}), ""
        if words.rows_shown(len(names)) < len(names):
            changed = [name for name in names if first.get(name) != second.get(name)]
            said, names = f"{len(changed):,} of {len(names):,} differ.", changed[: words.rows_shown(len(changed))]
            said += f" These are the first {len(names)}." * (len(names) < len(changed))
        cells = ([show(side[name]) if name in side else words.NOTHING for name in names] for side in (first, second))
        return Pairs(list(zip(names, *cells, strict=True)), said)


def _facts(card: Card) -> dict[str, str]:
    version = card.version
    return {
        "Method": version.estimator,
        "Formula": words.shortened(version.formula, 300),
        "Parameters": ", ".join(f"{name} = {value}" for name, value in card.params.items()) or words.NOTHING,
        "Intervals": ", ".join(version.intervals) or words.NOTHING,
        "Training rows": words.number(version.stats["n"]),
        "Data's digest": version.data_digest[:10],
        "Fitted": words.moment(version.created),
    }


def _performance(card: Card) -> dict[str, str]:
    return {words.title(name): words.measure(name, value) for name, value in card.validated.items()}


def _tested(card: Card) -> dict[str, str]:
    table = Source(card.test).table("intervals", ["estimate", "lower", "upper"], ["stat"]) if card.test else {}
    rows = zip(*(table.get(heading, ()) for heading in ("stat", "estimate", "lower", "upper")), strict=True)
    return {
        words.title(name): f"{words.measure(name, value)} ({words.span(name, *ends)})" for name, value, *ends in rows
    }


def _inputs(card: Card) -> dict[str, Input]:
    return {one.name: one for one in card.version.inputs}


def _seen(one: Input) -> str:
    return f"{inputs.seen(one)} {one.unit or ''}"


def _coefficients(card: Card) -> dict[str, float]:
    table = Source(card.version).terms("coefficients", "estimate")
    return dict(zip(table["term"], table["estimate"].tolist(), strict=True)) if table else {}
