"""Resolves refs to loaded versions, and predicts from them."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping

from betahat import logs
from betahat.design.frame import Frame
from betahat.design.verdicts import REFUSED, Verdicts
from betahat.errors import Refusal, quoted
from betahat.modeling.manifest import Artifact, Manifest, unpack
from betahat.modeling.prediction import Answers, Options
from betahat.modeling.probes import batches_exactly, load_checked
from betahat.numerics.arrays import Matrix
from betahat.numerics.blocks import EXACT_BATCH_ROWS
from betahat.plugin.catalogue import Catalogue
from betahat.registry import aliases, versions
from betahat.registry.news import News
from betahat.service.cache import ByteCache
from betahat.service.metrics import Metrics
from betahat.service.names import LIVE, parse_ref
from betahat.service.store import Store
from betahat.service.traffic import Seen, Traffic

# Up to about a millisecond of work stays on the event loop. A thread would cost more than it frees.
_LOOP_CELLS = 1 << 18
_CELLS_PER_TEXT = 100


@contextlib.contextmanager
def about_version(ref: str) -> Iterator[None]:
    """Says which version a failure to load is about."""
    try:
        yield
    except Refusal as refusal:
        raise refusal.after(f"{quoted(ref)} is refused:") from None
    except Exception as error:
        logs.event("plugin_failed", logging.ERROR, ref=ref, **logs.describe(error))
        message = f"{quoted(ref)} is refused: its plugin failed with {type(error).__name__} on loading it"
        raise Refusal("PLUGIN_INCOMPATIBLE", message, "FAILED_PRECONDITION") from None


class Served:
    """A version that has matched its digest and passed its probes."""

    def __init__(
        self,
        model: str,
        number: int,
        artifact: Artifact,
        catalogue: Catalogue,
        traffic_of: Callable[[Manifest], Traffic],
    ) -> None:
        self.model, self.number, self.ref, self.digest = model, number, f"{model}@{number}", artifact.digest
        with about_version(self.ref):
            self.manifest = unpack(artifact)
            self.predictor = load_checked(self.manifest, catalogue)
        self.event = self.predictor.recipe.outcome.event_name
        # Parsed text, and the plans made from it, take far more room than the JSON did.
        # A model that holds rows also builds an index of them.
        copies = 2 if catalogue.estimator(self.manifest.fitted.estimator).traits.keeps_rows else 1
        self.size = copies * len(artifact.arrays) + 20 * len(artifact.manifest)
        traffic = traffic_of(self.manifest)
        self.count, self.predictor.observer = traffic.count, traffic.see
        self._row_is_cheap = self.predictor.cost(1, Options("confidence")) <= _LOOP_CELLS

    @functools.cached_property
    def batches_exactly(self) -> bool:
        """Whether a small batch is cheap, and gives each row the same bits as it gets alone."""
        cheap = self.predictor.cost(EXACT_BATCH_ROWS, Options("confidence")) <= 4 * _LOOP_CELLS
        return cheap and batches_exactly(self.predictor, self.manifest.probes)

    def specimen(self) -> Answers:
        """The answers to its probes, which show what columns it gives. It blocks."""
        numbers, codes = self.manifest.probes.numbers, self.manifest.probes.codes
        return self.predictor.answer(numbers, codes, Verdicts(len(numbers)), Options(skip_invalid=True))

    def is_one_cheap_row(self, frame: Frame) -> bool:
        plain = len(frame.numbers) == 1 and not frame.axes
        return plain and self._row_is_cheap and len(frame.names) * _CELLS_PER_TEXT <= _LOOP_CELLS

    def _cost(self, frame: Frame, options: Options) -> int:
        texts = len(frame.names) + sum(len(levels) for levels, _ in frame.texts.values())
        return self.predictor.cost(len(frame.numbers), options) + texts * _CELLS_PER_TEXT

    async def predict(self, frame: Frame, options: Options, first_row: int = 1) -> Answers:
        if self._cost(frame, options) <= _LOOP_CELLS:
            return self.predict_here(frame, options, first_row)
        try:
            answers = await asyncio.to_thread(self.predictor.predict, frame, options, first_row)
        except Refusal:
            self.count(len(frame.numbers), None, REFUSED)
            raise
        self.count(answers.rows, answers.status)
        return answers

    def predict_here(self, frame: Frame, options: Options, first_row: int = 1) -> Answers:
        """On the event loop, so only for cheap work."""
        try:
            answers = self.predictor.predict(frame, options, first_row)
        except Refusal:
            self.count(len(frame.numbers), None, REFUSED)
            raise
        self.count(answers.rows, answers.status)
        return answers


class Serving:
    """A `Follower` tells it of each change."""

    def __init__(self, store: Store, catalogue: Catalogue, metrics: Metrics, cache_bytes: int) -> None:
        self.store, self._catalogue, self._metrics = store, catalogue, metrics
        self._cache = ByteCache[Served]("model", cache_bytes, metrics)
        self._traffic: dict[str, Traffic] = {}  # by version, for those that have been loaded
        # One of several processes replaces these two: with everyone's traffic, and with a way to the keeper.
        self.traffic: Mapping[str, Seen] = self._traffic
        self.pass_on_drift: Callable[[str, Matrix, int], None] | None = None
        self._aliases: dict[str, tuple[str, str]] = {}
        self._ahead: asyncio.Queue[str] = asyncio.Queue()  # aliases whose versions callers will soon want

    def at_hand(self, ref: str, expected_digest: str = "") -> Served | None:
        """What `resolve` would return, if that takes no loading and ends in no refusal."""
        version, digest = self._aliases.get(ref) or (ref, "")
        served = self._cache.peek(version)
        return served if served and digest in ("", served.digest) and expected_digest in ("", served.digest) else None

    async def resolve(self, ref: str, expected_digest: str = "") -> Served:
        version, digest = self._aliases.get(ref) or (ref, "")
        parse_ref(version)
        served = self._cache.peek(version) or await self.store.look(lambda: self.load(version))
        if digest and digest != served.digest:
            raise Refusal("ALIAS_DAMAGED", f"the stored alias {quoted(ref)} is damaged; promote again", "DATA_LOSS")
        if expected_digest and expected_digest != served.digest:
            raise Refusal(
                "DIGEST_MISMATCH",
                f"{quoted(served.ref)} has the digest {served.digest}, not the one expected",
                "FAILED_PRECONDITION",
            )
        return served

    def locate(self, ref: str) -> tuple[str, int]:
        """The model and number behind any ref. It blocks."""
        model, which = parse_ref(ref)
        if isinstance(which, int):
            return model, which
        with self.store.database.reading() as connection:
            return model, aliases.get(connection, model, which).number

    def load(self, ref: str) -> Served:
        """It blocks."""
        model, number = self.locate(ref)

        def traffic_of(manifest: Manifest) -> Traffic:
            traffic = Traffic(model, number, manifest, self._metrics, self.pass_on_drift)
            return self._traffic.setdefault(f"{model}@{number}", traffic)

        def read() -> Served:
            with self.store.database.reading() as connection:
                artifact = versions.artifact(connection, model, number)
            try:
                return Served(model, number, artifact, self._catalogue, traffic_of)
            except Refusal as refusal:
                self._metrics.load_failures.labels(refusal.reason).inc()
                logs.event("version_refused", logging.ERROR, ref=f"{model}@{number}", reason=refusal.reason)
                raise

        return self._cache.load(f"{model}@{number}", read)

    async def add_drift(self, ref: str, counts: Matrix, rows: int) -> None:
        """What another process has passed on."""
        if ref not in self._traffic:
            await self.resolve(ref)
        if traffic := self._traffic.get(ref):
            traffic.add_drift(counts, rows)

    async def learn(self, news: News) -> None:
        if news.is_fresh_start:
            self._aliases.clear()
        for (model, name), alias in news.aliases.items():
            for spelling in (f"{model}@{name}", *[model] * (name == LIVE)):
                if alias:
                    self._aliases[spelling] = alias.ref, alias.digest
                else:
                    self._aliases.pop(spelling, None)
        if news.deleted or news.is_fresh_start:
            await asyncio.to_thread(self._cache.forget, news.has_ended)
            for ref in filter(news.has_ended, list(self._traffic)):
                self._traffic.pop(ref).close()
        for alias in sorted(filter(None, news.aliases.values()), key=lambda alias: alias.alias != LIVE):
            self._ahead.put_nowait(alias.name)

    async def load_ahead(self) -> None:
        """Loads the versions that aliases point to, live ones first. It leaves room for those that callers ask for."""
        while True:
            name = await self._ahead.get()
            if name in self._aliases and not self._cache.is_mostly_full:
                with contextlib.suppress(Refusal):
                    await self.resolve(name)
