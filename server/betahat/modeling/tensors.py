"""Arrays in the safetensors format. Its own library holds them three times over as it writes, and twice as it reads."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

TYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}
_TYPE_NAMES = {kind: name for name, kind in TYPES.items()}
_BLOCK_CELLS = 1 << 15


def save(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """The arrays may lie in memory in any order."""
    entries, size = {}, 0
    # The widest numbers go first, so that all are aligned.
    for key, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):
        span = [size, size := size + array.nbytes]
        entries[key] = {"dtype": _TYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": span}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    file = io.BytesIO(bytes(8 + len(header) + size))
    file.write(len(header).to_bytes(8, "little") + header)
    for key in entries:
        array = np.atleast_1d(arrays[key])
        step = max(_BLOCK_CELLS * len(array) // max(array.size, 1), 1)
        file.writelines(array[start : start + step].ravel().data for start in range(0, len(array), step))
    return file.getvalue()


def load(content: bytes) -> dict[str, NDArray[Any]]:
    """Read-only views of the content. They must be aligned, and fill it from end to end."""
    arrays, start = {}, 8 + int.from_bytes(content[:8], "little")
    entries, end = json.loads(content[8:start]), 0
    for key, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        arrays[key] = array = np.ndarray(entry["shape"], TYPES[entry["dtype"]], content, start + end)
        if entry["data_offsets"] != [end, end := end + array.nbytes] or not array.flags.aligned:
            raise ValueError("an array is out of place")
    if start + end != len(content):
        raise ValueError("the arrays do not fill their file")
    return arrays
