"""A version as one file: a line with its digest, and then the very bytes of which that is the SHA-256."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from betahat import limits
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.drift import Watched
from betahat.modeling.manifest import Artifact, FitSpec, Fitted, Manifest, unpack
from betahat.modeling.prediction import Predictor
from betahat.modeling.probes import batches_exactly, load_checked, make_probes
from betahat.modeling.problem import Workspace

_OPENING = re.compile(rb"betahat-version ([0-9a-f]{64})\n(.{8})", re.DOTALL)
OPENING_BYTES = 89
_CHUNK_BYTES = 1 << 20


def file_chunks(artifact: Artifact) -> Iterator[bytes]:
    yield f"betahat-version {artifact.digest}\n".encode() + len(artifact.manifest).to_bytes(8, "little")
    for part in (artifact.manifest, artifact.arrays):
        yield from (part[start : start + _CHUNK_BYTES] for start in range(0, len(part), _CHUNK_BYTES))


def split_file(content: bytes) -> Artifact:
    """It parses nothing, so the serving process may call it on any bytes."""
    if not (opening := _OPENING.match(content)):
        raise invalid_file("it does not begin as an exported version does")
    middle = OPENING_BYTES + int.from_bytes(opening[2], "little")
    return Artifact(content[OPENING_BYTES:middle], content[middle:], opening[1].decode())


def invalid_file(why: str) -> Refusal:
    return Refusal("INVALID_VERSION_FILE", f"the file cannot be imported: {why}")


@np.errstate(all="ignore")
def try_out(
    artifact: Artifact, show: Callable[[Manifest], object], _: Sequence[Frame], workspace: Workspace
) -> FitSpec:
    """Does with a stranger's version what the serving process will. Run it in a worker."""
    try:
        manifest = unpack(artifact)
        _check_widths(manifest.fitted)
        predictor = load_checked(manifest, workspace.catalogue)
        batches_exactly(predictor, manifest.probes)
        show(manifest)
        is_whole = _is_whole(manifest, predictor)
    except Refusal as refusal:
        if refusal.reason == "VERSION_DAMAGED":
            raise invalid_file("it does not match its digest, so it was cut short or changed") from None
        if refusal.code == "FAILED_PRECONDITION":
            raise refusal.after("the file cannot be imported:") from None
        raise invalid_file(refusal.message) from None
    except MemoryError:
        raise
    except Exception as error:
        raise invalid_file(f"its manifest or arrays are malformed ({type(error).__name__})") from None
    if not is_whole:
        raise invalid_file("the parts of its manifest do not agree")
    return manifest.spec


def _check_widths(fitted: Fitted) -> None:
    """Loading makes a name for each position, so a few digits here could take all the memory."""
    widths, products = fitted.recipe.inputs.widths, fitted.recipe.products
    if min(widths, default=1) < 1 or sum(widths) != len(fitted.domain.minimum):
        raise Refusal("INVALID_VERSION_FILE", "the widths of its inputs do not match its arrays")
    limits.check(sum(abs(product.width) for product in products), limits.DESIGN_COLUMNS, "columns in its design")


def _is_whole(manifest: Manifest, predictor: Predictor) -> bool:
    """What loading takes on trust from a version that was fitted here."""
    fitted, profile, probes = manifest.fitted, manifest.profile, make_probes(manifest.fitted, predictor)
    if profile:
        rows, edges = len(Watched(fitted.recipe.inputs).names), profile.edges.shape[1]
        if (profile.edges.shape, profile.counts.shape) != ((rows, edges), (rows, 2 * edges + 1)):
            return False
    # A later release may give more columns than the one that stored the probes.
    is_probed = bool(manifest.probes.answers) and manifest.probes.numbers.shape == probes.numbers.shape
    return is_probed and manifest.spec.estimator == fitted.estimator
