"""What reading, writing and describing a message's JSON must agree on."""

import functools
import re
from collections.abc import Mapping

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

TABLE, REPORT = "betahat.v1.Table", "betahat.v1.Report"
STRUCT, TIMESTAMP = "google.protobuf.Struct", "google.protobuf.Timestamp"
# One body holds all the rows, so it has no use for these.
_CHUNKING = {"total_rows", "is_test"}
# In place of the chunks that are marked `is_test`.
TEST_ROWS = "test_rows"


@functools.cache
def request_fields(request: Descriptor) -> Mapping[str, FieldDescriptor]:
    """The keys of a request's body. Those of its `spec` stand beside its own."""
    fields = {field.name: field for field in request.fields if field.name not in _CHUNKING}
    if (spec := fields.pop("spec", None)) and spec.message_type:
        fields = dict(spec.message_type.fields_by_name) | fields
    if "is_test" in request.fields_by_name:
        fields[TEST_ROWS] = fields["rows"]
    return fields


@functools.cache
def enum_names(enum: EnumDescriptor) -> Mapping[int, str]:
    """`ON_INVALID_SKIP` is `skip`. The unspecified value has no name: it is null."""
    prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", enum.name).upper() + "_"
    return {value.number: value.name.removeprefix(prefix).lower() for value in enum.values if value.number}


def map_values(field: FieldDescriptor) -> FieldDescriptor | None:
    """For a map, the field that describes its values."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def type_name(field: FieldDescriptor) -> str:
    return field.message_type.full_name if field.message_type else ""
