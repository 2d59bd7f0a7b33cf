"""Finds the installed plugins. The built-in ones come the same way as any other."""

import re
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, TypeVar

import pluggy

from betahat.errors import Refusal, listed, quoted, suggestion
from betahat.plugin import hooks
from betahat.plugin.contract import Estimator, Method, Params, Transform

# The formula language gives these a meaning of its own.
RESERVED = frozenset({"factor", "offset", "s", "te"})

M = TypeVar("M", bound=Method[Any])


@dataclass
class Catalogue:
    estimators: dict[str, Estimator[Any]] = field(default_factory=dict)
    transforms: dict[str, Transform[Any]] = field(default_factory=dict)
    providers: dict[Method[Any], tuple[str, str]] = field(default_factory=dict)  # a package and its version
    loaded: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # a plugin and why

    def estimator(self, name: str) -> Estimator[Any]:
        if name not in self.estimators:
            raise Refusal(
                "UNKNOWN_ESTIMATOR",
                f"there is no estimator {quoted(name)}{suggestion(name, self.estimators)}; "
                f"those installed are {listed(sorted(self.estimators), 40)}",
                "NOT_FOUND",
            )
        return self.estimators[name]

    def transform(self, name: str) -> Transform[Any]:
        if name not in self.transforms:
            known = sorted({*self.transforms, *RESERVED})
            raise Refusal(
                "UNKNOWN_FUNCTION",
                f"formulas have no function {quoted(name)}{suggestion(name, known)}; they have {listed(known, 40)}",
            )
        return self.transforms[name]


def load_catalogue() -> Catalogue:
    """Loads each plugin whole or not at all."""
    catalogue = Catalogue()
    # Ours go first, so that a newcomer can never take over the name behind stored versions.
    for entry in sorted(metadata.entry_points(group="betahat"), key=_precedence):
        package, version = _provider(entry)
        label = f"{package}:{entry.name}"
        try:
            # A manager of its own, because a failed `register` leaves half of a plugin behind.
            manager = pluggy.PluginManager("betahat")
            manager.add_hookspecs(hooks)
            manager.register(entry.load())
            manager.check_pending()
            estimators = _named(manager.hook.betahat_estimators(), Estimator, catalogue.estimators)
            transforms = _named(manager.hook.betahat_transforms(), Transform, catalogue.transforms)
            if not estimators and not transforms:
                raise ValueError("it provides nothing; mark its hooks with @hookimpl")
        except (Exception, SystemExit) as error:
            catalogue.skipped.append((label, f"{type(error).__name__}: {error}"))
            continue
        catalogue.estimators |= estimators
        catalogue.transforms |= transforms
        catalogue.providers |= dict.fromkeys([*estimators.values(), *transforms.values()], (package, version))
        catalogue.loaded.append(label)
    return catalogue


def _provider(entry: metadata.EntryPoint) -> tuple[str, str]:
    return (entry.dist.name, entry.dist.version) if entry.dist else (entry.module, "")


def _precedence(entry: metadata.EntryPoint) -> tuple[bool, str, str]:
    package, _ = _provider(entry)
    return package != "betahat", package, entry.name


def _named(results: list[Any], kind: type[Any], taken: dict[str, M]) -> dict[str, M]:
    methods: dict[str, M] = {}
    for method in (method for result in results for method in result):
        if not isinstance(method, kind) or not issubclass(method.Params, Params):
            raise TypeError(f"{method!r} is not an instance of {kind.__name__} with a Params class")
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", method.name):
            raise ValueError(f"{method.name!r} is not a name of lower-case letters, digits and _")
        if method.name in taken or method.name in methods or method.name in RESERVED:
            raise ValueError(f"the name {method.name!r} is taken")
        method.Params.model_json_schema()  # clients will ask for it
        methods[method.name] = method
    return methods
