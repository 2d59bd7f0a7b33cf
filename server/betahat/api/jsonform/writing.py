"""Turns messages into JSON values. Every field is there, and one that is unset is null."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.struct_pb2 import ListValue, Struct

from betahat.api.columns import Column
from betahat.api.jsonform import text
from betahat.api.jsonform.fields import REPORT, STRUCT, TABLE, TIMESTAMP, enum_names, map_values
from betahat.api.jsonform.spelling import write_table
from betahat_wire import table as codec
from betahat_wire.v1.table_pb2 import Report, Table


def write_message(message: Any, as_columns: bool = False) -> Any:
    """A table becomes an array of rows or, `as_columns`, an object of columns."""
    name = message.DESCRIPTOR.full_name
    if name == TABLE:
        return _table([message], as_columns)
    if name == STRUCT:
        return _plain(message)
    if name == TIMESTAMP:
        return message.ToJsonString()
    special = _keyed_by_name(message, as_columns) if name == REPORT else {}
    return special | {
        field.name: _field(message, field, as_columns)
        for field in message.DESCRIPTOR.fields
        if field.name not in special
    }


def _keyed_by_name(report: Report, as_columns: bool) -> dict[str, Any]:
    parts = defaultdict(list)
    for named in report.tables:
        parts[named.name].append(named.table)
    return {
        "stats": {stat.name: text.number(stat.value) for stat in report.stats},
        "tables": {name: _table(tables, as_columns) for name, tables in parts.items()},
    }


def _table(parts: Sequence[Table], as_columns: bool) -> object:
    """The rows of all the parts, which have the same columns."""
    tables, columns = list(map(codec.to_mapping, parts)), dict[str, Column]()
    for name in tables[0]:
        values = np.concatenate([table[name] for table in tables])
        columns[name] = codec.encode_texts(values.tolist()) if values.dtype == object else values
    return write_table(columns, as_columns)


def _field(message: Any, field: Field, as_columns: bool) -> Any:
    value = getattr(message, field.name)
    if values := map_values(field):
        return {str(key): _value(values, value[key], as_columns) for key in sorted(value)}
    if field.is_repeated:
        return [_value(field, item, as_columns) for item in value]
    return None if field.has_presence and not message.HasField(field.name) else _value(field, value, as_columns)


def _value(field: Field, value: Any, as_columns: bool) -> Any:
    if field.message_type:
        return write_message(value, as_columns)
    if field.enum_type:
        return enum_names(field.enum_type).get(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float):
        return text.number(value)
    return str(value) if isinstance(value, int) and abs(value) > text.EXACT_INTEGERS else value


def _plain(value: Any) -> Any:
    if isinstance(value, Struct):
        return {key: _plain(value[key]) for key in sorted(value.fields)}
    if isinstance(value, ListValue):
        return [_plain(value[place]) for place in range(len(value))]
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= text.EXACT_INTEGERS else text.number(value)
    return value
