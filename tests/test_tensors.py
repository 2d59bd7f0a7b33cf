"""The stored form of arrays, against the format's own library."""

import json

import numpy as np
import pytest
import safetensors.numpy

from betahat.modeling import tensors

GRID = np.arange(120_000.0).reshape(300, 400)
ARRAYS = {name: np.arange(3).astype(kind) for name, kind in tensors.TYPES.items()} | {
    "number": np.array(2.5),
    "by column": np.asfortranarray(GRID),
    "strided": GRID.reshape(30, 100, 40)[::-2, :, 1::3],
    "no rows": np.empty((0, 4)),
    "no columns": np.empty((4, 0), bool),
}


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (tensors.save, safetensors.numpy.load),
        (tensors.save, tensors.load),
        (lambda arrays: safetensors.numpy.save({name: one.copy() for name, one in arrays.items()}), tensors.load),
    ],
)
def test_arrays_come_back_as_they_were(save, load):
    loaded = load(save(ARRAYS))
    assert loaded.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_loaded_arrays_are_read_only_views():
    content = tensors.save(ARRAYS)
    assert all(one.base is content and not one.flags.writeable for one in tensors.load(content).values())


@pytest.mark.parametrize(
    "entries",
    [
        [("F64", [1], [0, 8])],
        [("F64", [3], [0, 24])],
        [("F64", [2], [0, 16]), ("F64", [2], [0, 16])],
        [("U8", [1], [0, 1]), ("F64", [1], [1, 9]), ("U8", [7], [9, 16])],
        [("F64", [-2, -1], [0, 16])],
        [("F64", ["a", 10**12], [0, 16])],
    ],
)
def test_arrays_must_fill_their_bytes_exactly(entries):
    described = [dict(zip(("dtype", "shape", "data_offsets"), entry, strict=True)) for entry in entries]
    header = json.dumps(dict(enumerate(described))).ljust(256).encode()
    with pytest.raises((TypeError, ValueError)):
        tensors.load(len(header).to_bytes(8, "little") + header + bytes(16))
