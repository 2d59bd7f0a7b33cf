"""Puts the parts together."""

import asyncio
import logging

from betahat import logs
from betahat.modeling.manifest import manifest_adapter
from betahat.plugin.catalogue import load_catalogue
from betahat.registry.database import Database
from betahat.service.batching import Batcher
from betahat.service.browsing import Browsing
from betahat.service.datasets import Datasets
from betahat.service.following import Follower
from betahat.service.gates import Gates
from betahat.service.intake import Intake
from betahat.service.metrics import Metrics
from betahat.service.releases import Releases
from betahat.service.runner import Runner
from betahat.service.serving import Serving
from betahat.service.settings import Settings
from betahat.service.store import Store
from betahat.service.training import Training
from betahat.service.transfer import Transfer


class Service:
    """Make it on the event loop that will use it."""

    def __init__(self, settings: Settings, is_keeper: bool = True) -> None:
        """Of a server's processes, only the keeper claims and upgrades the store."""
        self.store = store = Store((Database.for_serving if is_keeper else Database.for_reading)(settings.store))
        self.metrics = metrics = Metrics()
        self.catalogue = catalogue = load_catalogue()
        for plugin, why in catalogue.skipped:
            logs.event("plugin_skipped", logging.ERROR, plugin=plugin, why=why)
        metrics.plugins.labels("loaded").set(len(catalogue.loaded))
        metrics.plugins.labels("skipped").set(len(catalogue.skipped))

        intake = Intake(settings)
        self.follower = follower = Follower(store, metrics)
        self.browsing = Browsing(store)
        self.serving = Serving(store, catalogue, metrics, settings.model_cache << 20)
        self.batcher = Batcher()
        self.datasets = Datasets(store, follower, intake, metrics, settings.dataset_cache << 20)
        runner = Runner(settings, metrics)
        self.gates = Gates(store, self.datasets, intake, runner)
        self.releases = Releases(store, follower, self.serving, self.gates)
        self.transfer = Transfer(store, catalogue, self.serving, intake, runner)
        self.training = Training(runner, catalogue, store, intake, self.datasets, self.releases, self.serving)
        manifest_adapter()  # built now, so that the first caller does not wait for it
        follower.listeners += self.serving.learn, self.datasets.learn
        self._background: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        """Learns the aliases. Their versions load in the background."""
        await self.follower.catch_up()
        self._background = [
            asyncio.create_task(work) for work in (self.follower.keep_fresh(), self.serving.load_ahead())
        ]

    async def close(self) -> None:
        await self.training.close()
        for task in self._background:
            task.cancel()
        self.store.close()
