"""What a version holds, and its stored form: JSON and safetensors under one digest. Never a pickle."""

import dataclasses
import functools
import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pydantic
from numpy.typing import NDArray

from betahat.design.recipe import Recipe
from betahat.errors import Refusal
from betahat.modeling import tensors
from betahat.modeling.domain import Domain
from betahat.numerics.arrays import Codes, Matrix, Vector
from betahat.plugin import Interval, Report, State

FORMAT = 1


@dataclass(frozen=True)
class Declared:
    """A column's unit and plausible range."""

    unit: str = ""
    minimum: float | None = None
    maximum: float | None = None


@dataclass(frozen=True)
class Resampling:
    """How to validate a fit on its own rows."""

    method: str
    resamples: int = 0  # 0 means the method's default


@dataclass(frozen=True)
class FitSpec:
    """A fit's request, less its rows."""

    estimator: str
    formula: str
    params: dict[str, Any]
    weights: str | None = None
    seed: int = 0
    folds: int | str | None = None  # a count, or a column of labels
    groups: str | None = None
    loss: str | None = None
    bootstrap: int = 0
    contract: dict[str, Declared] = field(default_factory=dict)
    validate: Resampling | None = None


@dataclass(frozen=True)
class Margins:
    """Held-out residuals, for conformal intervals."""

    sizes: Vector  # in order, each over the root of the family's variance
    family: str


@dataclass(frozen=True)
class Fitted:
    """All that predicting needs."""

    estimator: str
    recipe: Recipe
    domain: Domain
    state: State
    state_version: int
    intervals: list[Interval]
    margins: Margins | None = None  # only where the estimator has no interval of its own
    units: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    """Histograms of the training rows. Each array has a row for each watched input, and a last for the output."""

    edges: Matrix
    counts: Matrix


@dataclass(frozen=True)
class Probes:
    """Synthetic rows, and the answers that they got when the version was made."""

    numbers: Matrix
    codes: list[Codes]
    answers: dict[str, Any]


@dataclass(frozen=True)
class StoredReport:
    stats: dict[str, float]
    tables: dict[str, dict[str, Any]]  # each column is an array of floats or a list of text
    notes: list[str]


def stored_report(report: Report, rows: int, dropped: int) -> StoredReport:
    def column(values: Any) -> Any:
        if not (len(values) and isinstance(values[0], str)):
            return np.asarray(values, float)
        return list(values if set(map(type, values)) == {str} else map(str, values))

    tables = {}
    for name, table in report.tables.items():
        if len({len(values) for values in table.values()}) > 1:
            raise ValueError(f"the columns of the table {name} differ in length")
        tables[name] = {heading: column(values) for heading, values in table.items()}
    notes = [f"Rows left out for a missing value: {dropped:,} of {rows + dropped:,}."] if dropped else []
    stats = {"n": rows, "n_dropped": dropped, **report.stats}
    return StoredReport({name: float(value) for name, value in stats.items()}, tables, notes + report.notes)


@pydantic.with_config(arbitrary_types_allowed=True)
@dataclass(frozen=True)
class Manifest:
    spec: FitSpec
    fitted: Fitted
    report: StoredReport
    probes: Probes
    data_digest: str
    libraries: dict[str, str]
    format: int = FORMAT
    profile: Profile | None = None


class Artifact(NamedTuple):
    manifest: bytes
    arrays: bytes
    digest: str

    @property
    def size(self) -> int:
        return len(self.manifest) + len(self.arrays)


def pack(manifest: Manifest) -> Artifact:
    arrays: dict[str, NDArray[Any]] = {}
    text = json.dumps(_plain(manifest, arrays), separators=(",", ":"), allow_nan=False).encode()
    content = tensors.save(arrays)
    return Artifact(text, content, _digest(text, content))


def unpack(artifact: Artifact) -> Manifest:
    """Checks the digest before it parses a byte."""
    if _digest(artifact.manifest, artifact.arrays) != artifact.digest:
        raise Refusal("VERSION_DAMAGED", "its stored bytes do not match its digest", "DATA_LOSS")
    return unpack_unchecked(artifact)


def unpack_unchecked(artifact: Artifact) -> Manifest:
    """For bytes that `pack` has only just made."""
    arrays = tensors.load(artifact.arrays)

    def restore(node: dict[str, Any]) -> Any:
        if node.keys() == {"$array"}:
            return arrays[node["$array"]]
        return float(node["$float"]) if node.keys() == {"$float"} else node

    tree = json.loads(artifact.manifest, object_hook=restore)
    if tree["format"] > FORMAT:
        raise Refusal("NEWER_FORMAT", "it was stored by a newer release of betahat", "FAILED_PRECONDITION")
    return manifest_adapter().validate_python(tree)


@functools.cache
def manifest_adapter() -> pydantic.TypeAdapter[Manifest]:
    return pydantic.TypeAdapter(Manifest)


def _digest(manifest: bytes, arrays: bytes) -> str:
    digest = hashlib.sha256(len(manifest).to_bytes(8, "little"))
    digest.update(manifest)
    digest.update(arrays)
    return digest.hexdigest()


def _plain(node: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """The tree as strict JSON, with its arrays moved out."""
    if node is None or isinstance(node, str | int):
        return node
    if isinstance(node, float):
        return node if math.isfinite(node) else {"$float": str(float(node))}
    if isinstance(node, list | tuple):
        return node if set(map(type, node)) <= {str, int} else [_plain(item, arrays) for item in node]
    if isinstance(node, np.ndarray) and node.dtype in tensors.TYPES.values():
        key = str(len(arrays))
        arrays[key] = np.asarray(node)
        return {"$array": key}
    if isinstance(node, np.generic):
        return _plain(node.item(), arrays)
    if isinstance(node, dict) and all(isinstance(key, str) for key in node):
        return {key: _plain(value, arrays) for key, value in node.items()}
    if dataclasses.is_dataclass(node):
        return {one.name: _plain(getattr(node, one.name), arrays) for one in dataclasses.fields(node)}
    raise Refusal(
        "PLUGIN_FAILED",
        f"the plugin's state holds a {type(node).__name__} that cannot be stored; it may hold only numeric arrays "
        "and plain values, in lists and text-keyed dicts",
        "INTERNAL",
    )
