"""Messages that would be too large: requests once parsed, and reports on the wire."""

import numpy as np
import pytest

from betahat import limits
from betahat.api.parts import check_parts
from betahat.api.tables import report_parts
from betahat.api.wire import field
from betahat.errors import Refusal
from betahat.modeling.manifest import StoredReport
from betahat_wire.v1.prediction_pb2 import PredictStreamRequest

KIND = PredictStreamRequest
REQUEST = KIND.DESCRIPTOR.fields_by_name["request"]
ROWS = REQUEST.message_type.fields_by_name["rows"].number
# A varint, 8 bytes, 4 bytes and an empty group, each under a number that the message does not know.
UNKNOWN = b"\xf8\x07\x81\x01" + b"\xf9\x07" + b"\x0a" * 8 + b"\xfd\x07" + b"\x0a" * 4 + b"\xfb\x07\xfc\x07"


def with_columns(*counts):
    return field(REQUEST.number, b"".join(UNKNOWN + field(ROWS, field(1, b"") * count) for count in counts))


def test_columns_are_counted_as_protobuf_would_merge_them():
    content = with_columns(limits.COLUMNS - 5, 5)
    assert len(PredictStreamRequest.FromString(content).request.rows.columns) == limits.COLUMNS
    check_parts(KIND, content)
    with pytest.raises(Refusal, match="columns in the table: 200,001"):
        check_parts(KIND, with_columns(limits.COLUMNS - 5, 6))


def test_a_long_name_in_every_row_does_not_swell_a_report_s_parts():
    table = {"step": np.arange(100.0), "term": ["血" * 20_000] * 100}
    parts = list(report_parts(StoredReport({}, {"coefficients": table}, [])))
    assert max(part.ByteSize() for part in parts) < 4 << 20
    steps, terms = zip(*(run.table.columns for part in parts for run in part.tables), strict=True)
    assert [step for column in steps for step in column.numbers] == table["step"].tolist()
    assert [term for column in terms for term in column.texts] == table["term"]
