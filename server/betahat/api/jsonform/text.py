"""Between JSON text and Python's values, with no number changed on the way."""

import math
from typing import Any

import jiter
import numpy as np
import orjson

from betahat import limits
from betahat.errors import Refusal
from betahat.numerics.arrays import Matrix, Vector

# Up to here no two integers share a double. Many readers of JSON have no other numbers.
EXACT_INTEGERS = 2**53 - 1
# JSON has no word for infinity, but R, Python, Java and JavaScript all read these as it.
_INFINITIES = {math.inf: orjson.Fragment(b"1e999"), -math.inf: orjson.Fragment(b"-1e999")}
_KINDS = {dict: "an object", list: "an array", str: "text", bool: "a boolean", type(None): "null"}


def load(content: bytes) -> Any:
    """Refuses a key that appears twice, and nesting deeper than 200."""
    check_containers(content)
    try:
        # The parser's cache outlives the call, so it may hold names but no values.
        return jiter.from_json(content, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        why, _, where = str(error).replace("recursion limit exceeded", "it is nested too deeply").rpartition(" at ")
        raise Refusal("INVALID_JSON", f"the JSON cannot be read: {why[:120]} at {where}") from None


def check_containers(content: bytes) -> None:
    """Each takes twenty times its text in memory."""
    if len(content) > limits.JSON_CONTAINERS:
        count = _count(content, ord("[")) + _count(content, ord("{"))
        limits.check(count, limits.JSON_CONTAINERS, "arrays and objects in the JSON (columns need fewer than rows)")


def _count(content: bytes, byte: int) -> int:
    """Several times as fast as `bytes.count`."""
    stretch = np.frombuffer(content, np.uint8)[content.find(byte) : content.rfind(byte) + 1]
    return int(np.count_nonzero(stretch == byte))


def dump(value: object) -> bytes:
    """NaN becomes null. Pass a float that may be infinite through `number` first."""
    return orjson.dumps(value)


def number(value: float) -> object:
    return _INFINITIES.get(value, value)


def dump_numbers(values: Vector | Matrix) -> bytes:
    written = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    # Infinity has become null too.
    if b"n" in written and np.isinf(values).any():
        return dump(np.vectorize(number, [object])(values).tolist())
    return written


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "a number")
