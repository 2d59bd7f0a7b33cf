"""Fills messages from JSON values. An unknown key or an inexact number is refused, never passed over."""

import base64
import contextlib
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field

from betahat import limits
from betahat.api.columns import columns_of
from betahat.api.jsonform import text
from betahat.api.jsonform.fields import STRUCT, TABLE, TEST_ROWS, TIMESTAMP, enum_names, map_values, request_fields
from betahat.api.jsonform.tables import read_table
from betahat.errors import Refusal, listed, quoted, suggestion
from betahat_wire import table as codec

_FLOATS = {Field.CPPTYPE_DOUBLE, Field.CPPTYPE_FLOAT}
_INTEGERS = {
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
    Field.CPPTYPE_INT64: range(-(2**63), 2**63),
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_UINT64: range(2**64),
}
_DIGITS = re.compile(r"-?[0-9]{1,20}")
_STRUCT_NESTING = 20


def read_requests(kind: Any, body: Mapping[str, Any]) -> list[Any]:
    """The messages that one body stands for."""
    requests, fields = [kind()], request_fields(kind.DESCRIPTOR)
    first = requests[0]
    if spec := getattr(first, "spec", None):
        spec.SetInParent()
    for key, value in body.items():
        field = find_field(fields, key)
        if key == TEST_ROWS and value is not None:
            requests.append(kind(is_test=True))
        owner = requests[-1] if key == TEST_ROWS else first if field.containing_type is kind.DESCRIPTOR else spec
        _set(owner, field, value, key)
    return requests


def find_field(fields: Mapping[str, Field], key: str, within: str = "") -> Field:
    if key not in fields:
        hint = suggestion(key, fields) or f"; the fields are {listed(fields, 20) or 'none'}"
        raise Refusal("UNKNOWN_FIELD", f"there is no field {quoted(within + key)}{hint}")
    return fields[key]


def from_text(field: Field, value: Any) -> Any:
    """The value that text stands for, where nothing else can be sent: JSON, unless the field takes text anyway."""
    is_text = field.cpp_type in (Field.CPPTYPE_STRING, Field.CPPTYPE_ENUM) and not field.is_repeated
    if isinstance(value, str) and not is_text:
        with contextlib.suppress(Refusal):
            return text.load(value.encode())
    return value


def _set(message: Any, field: Field, value: Any, path: str) -> None:
    if value is None:
        return
    if (group := field.containing_oneof) and (other := message.WhichOneof(group.name)):
        raise _invalid(path, f"cannot be given together with {quoted(other)}")
    target = getattr(message, field.name)
    if values := map_values(field):
        for key, item in _object(value, path).items():
            if values.message_type:
                _fill(target[key], item, f"{path}.{key}")
            else:
                target[key] = _scalar(values, item, f"{path}.{key}")
    elif field.is_repeated:
        # R writes a vector of one as its element.
        for place, item in enumerate(value if isinstance(value, list) else [value]):
            if field.message_type:
                _fill(target.add(), item, f"{path}[{place}]")
            else:
                target.append(_scalar(field, item, f"{path}[{place}]"))
    elif field.message_type:
        target.SetInParent()
        _fill(target, value, path)
    else:
        setattr(message, field.name, _scalar(field, value, path))


def _fill(message: Any, value: Any, path: str) -> None:
    name = message.DESCRIPTOR.full_name
    if name == TABLE and not is_wire_table(value):
        codec.write_packed(message, dict(columns_of(read_table(value))))
    elif name == STRUCT:
        message.update(_exact(_object(value, path), path, _STRUCT_NESTING))
    elif name == TIMESTAMP:
        try:
            json_format.ParseDict(value, message)
        except json_format.ParseError:
            raise _invalid(path, "must be a time, such as 2030-01-31T12:00:00Z") from None
    else:
        for key, item in _object(value, path).items():
            _set(message, find_field(message.DESCRIPTOR.fields_by_name, key, f"{path}."), item, f"{path}.{key}")


def is_wire_table(value: Any) -> bool:
    """The `Table` message's own form, which alone can give a block's axis."""
    columns = value.get("columns") if isinstance(value, dict) and len(value) == 1 else None
    if not isinstance(columns, list) or not columns or not isinstance(columns[0], dict):
        return False
    limits.check(len(columns), limits.COLUMNS, "columns in the table")
    return True


def _exact(value: Any, path: str, depth: int) -> Any:
    """A `Struct` holds only doubles."""
    if isinstance(value, dict | list):
        if not depth:
            raise _invalid(path, "is nested too deeply")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _exact(item, f"{path}.{key}", depth - 1)
    elif type(value) is int:
        _double(value, path)
    return value


def _double(value: Any, path: str) -> float:
    if type(value) not in (int, float):
        raise _invalid(path, f"must be a number, not {text.kind_of(value)}")
    if type(value) is int and abs(value) > text.EXACT_INTEGERS:
        raise _invalid(path, "is an integer as large as 2^53, which would lose its last digits")
    return float(value)


def _integer(value: Any, allowed: range, path: str) -> int:
    is_whole = type(value) is float and value.is_integer() and abs(value) <= text.EXACT_INTEGERS
    if (type(value) is int or is_whole or (type(value) is str and _DIGITS.fullmatch(value))) and int(value) in allowed:
        return int(value)
    raise _invalid(path, f"must be a whole number from {allowed[0]} to {allowed[-1]}, with all its digits")


def _scalar(field: Field, value: Any, path: str) -> Any:
    if field.cpp_type in _FLOATS:
        return _double(value, path)
    if field.cpp_type in _INTEGERS:
        return _integer(value, _INTEGERS[field.cpp_type], path)
    if enum := field.enum_type:
        names = enum_names(enum)
        for choice in enum.values:
            if value == choice.name or (choice.number and value == names[choice.number]):
                return choice.number
        raise _invalid(path, f"must be one of {listed(names.values())}")
    wanted = bool if field.cpp_type == Field.CPPTYPE_BOOL else str
    if not isinstance(value, wanted):
        raise _invalid(path, f"must be {text.kind_of(wanted())}, not {text.kind_of(value)}")
    if field.type != Field.TYPE_BYTES:
        return value
    try:
        return base64.b64decode(str(value), validate=True)
    except ValueError:
        raise _invalid(path, "must be base64") from None


def _object(value: Any, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _invalid(path, f"must be an object, not {text.kind_of(value)}")
    return value


def _invalid(path: str, problem: str) -> Refusal:
    return Refusal("INVALID_FIELD", f"{quoted(path)} {problem}")
