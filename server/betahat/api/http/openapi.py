"""The OpenAPI document of the JSON API, made from the routes and the messages' descriptors."""

import importlib.metadata
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor, MethodDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field

from betahat.api.calls import Operation
from betahat.api.http.routes import ROUTES, TABLE_FORMS, TABLES, Route
from betahat.api.jsonform.fields import (
    REPORT,
    STRUCT,
    TABLE,
    TIMESTAMP,
    enum_names,
    map_values,
    request_fields,
    type_name,
)

Schema = dict[str, Any]

_TEXT, _NUMBER = {"type": "string"}, {"type": ["number", "null"]}
_LONG = {"type": ["integer", "string"], "description": "From 2^53 on, a reply gives its digits as text."}
_SCALARS: dict[int, Schema] = {
    Field.CPPTYPE_BOOL: {"type": "boolean"},
    Field.CPPTYPE_DOUBLE: _NUMBER,
    Field.CPPTYPE_FLOAT: _NUMBER,
    Field.CPPTYPE_INT32: {"type": "integer"},
    Field.CPPTYPE_INT64: _LONG,
    Field.CPPTYPE_STRING: _TEXT,
    Field.CPPTYPE_UINT32: {"type": "integer", "minimum": 0},
    Field.CPPTYPE_UINT64: _LONG | {"minimum": 0},
}
_WELL_KNOWN: dict[str, Schema] = {STRUCT: {"type": "object"}, TIMESTAMP: {"type": "string", "format": "date-time"}}


def document(operations: Mapping[str, Operation]) -> Schema:
    schemas, paths = _Schemas(), dict[str, Schema]()
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.verb.lower()] = _operation(
            route, operations[route.operation].method, schemas
        )
    about = "Fits, versions and serves statistical models. Each field is explained in the files of proto/betahat/v1."
    return {
        "openapi": "3.1.0",
        "info": {"title": "betahat", "version": importlib.metadata.version("betahat"), "description": about},
        "paths": paths,
        "components": {"schemas": dict(sorted(schemas.named.items()))},
    }


class _Schemas:
    def __init__(self) -> None:
        row = _map(_ref("Value"))
        self.named: dict[str, Schema] = {
            "Error": _object(dict.fromkeys(("error", "code", "reason", "request_id"), _TEXT)),
            "Value": {
                "description": "Null is missing, and an array is one row of a block.",
                "anyOf": [{"type": ["number", "string", "boolean", "null"]}, _array(_NUMBER)],
            },
            "Table": {
                "anyOf": [
                    _array(row) | {"title": "Rows"},
                    _map(_array(_ref("Value"))) | {"title": "Columns"},
                    row | {"title": "One row"},
                    _object({"columns": _array({"type": "object"})}) | {"title": "Message", "required": ["columns"]},
                ]
            },
        }

    def of_message(self, message: Descriptor) -> Schema:
        if message.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[message.full_name]
        if message.name not in self.named:
            self.named[message.name] = {}  # in case it holds itself
            keyed = {"stats": _map(_NUMBER), "tables": _map(_ref("Table"))} if message.full_name == REPORT else {}
            fields = {field.name: keyed.get(field.name) or self.of_field(field) for field in message.fields}
            self.named[message.name] = _object(fields)
        return _ref(message.name)

    def of_field(self, field: Field) -> Schema:
        if values := map_values(field):
            return _map(self.of_value(values))
        if field.is_repeated:
            return _array(self.of_value(field))
        schema = self.of_value(field)
        is_optional = (field.has_presence or field.enum_type) and schema is not _NUMBER
        return {"anyOf": [schema, {"type": "null"}]} if is_optional else schema

    def of_value(self, field: Field) -> Schema:
        if field.message_type:
            return self.of_message(field.message_type)
        if field.enum_type:
            return {"type": "string", "enum": list(enum_names(field.enum_type).values())}
        return _TEXT | {"contentEncoding": "base64"} if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type]


def _operation(route: Route, method: MethodDescriptor, schemas: _Schemas) -> Schema:
    fields = dict(request_fields(method.input_type))
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.of_value(fields.pop(name))}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    operation: Schema = {
        "operationId": method.name,
        "summary": route.summary,
        "tags": [method.containing_service.name.removesuffix("Service")],
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done."} | _json(schemas.of_message(method.output_type)),
            "default": {"description": "Refused."} | _json(_ref("Error")),
        },
    }
    if route.verb in ("GET", "DELETE"):
        parameters += ({"name": name, "in": "query", "schema": schemas.of_field(fields[name])} for name in fields)
    elif fields:
        body = _object({name: schemas.of_field(field) for name, field in fields.items()})
        schemas.named[method.input_type.name] = body | {"additionalProperties": False}
        operation["requestBody"] = _json(_ref(method.input_type.name))
    if any(type_name(field) in (TABLE, REPORT) for field in method.output_type.fields):
        parameters.append({"name": TABLES, "in": "query", "schema": _TEXT | {"enum": TABLE_FORMS, "default": "rows"}})
    return operation


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _map(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _object(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
