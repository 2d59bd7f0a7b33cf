"""Holds a cluster to the server's software, since other releases could give other numbers."""

import functools
import platform
from collections.abc import Mapping
from importlib import metadata

from betahat.errors import Refusal
from betahat.jobs.messages import Failure

_LIBRARIES = ("betahat", "cloudpickle", "distributed", "numba", "numpy", "pydantic", "scipy")


@functools.cache
def installed() -> dict[str, str]:
    plugins = {entry.dist.name: entry.dist.version for entry in metadata.entry_points(group="betahat") if entry.dist}
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES} | plugins


def mismatch(who: str, theirs: Mapping[str, str] | BaseException, servers: Mapping[str, str]) -> Failure | None:
    """`theirs` is what `installed` gave or raised there. Plugins that the server lacks do no harm."""
    if isinstance(theirs, BaseException):
        faults = [f"it cannot load betahat ({type(theirs).__name__})"]
    else:
        faults = [
            f"its {name} is {theirs.get(name, 'missing')}, and the server's {version}"
            for name, version in servers.items()
            if theirs.get(name) != version
        ]
    if not faults:
        return None
    message = f"the Dask {who} differs from the server: {'; '.join(faults)}. Install the same versions on both"
    return Failure(Refusal("DASK_MISMATCH", message, "FAILED_PRECONDITION"), {"why": message})
