"""A large request's numbers are read where they lie, and must mean what protobuf says that they mean."""

import numpy as np
import pytest

from betahat.api.wire import field
from betahat_wire.inference.inference_pb2 import ModelInferRequest, ModelInferResponse
from betahat_wire.table import to_mapping
from betahat_wire.v1.prediction_pb2 import PredictRequest, PredictResponse

ROWS = 3000
UNKNOWN = [b"", b"\xf8\x01\x05", b"\xfa\x01\x02ab", b"\xfb\x01\x3a\x01a\xfc\x01"]


@pytest.fixture(scope="module")
def model(client):
    client.fit("lifted", "ols", {"a": [1, 2, 3, 5], "b": [0, 1, 0, 2], "y": [1, 4, 3, 9]}, "y ~ a + b", promote=True)
    return "lifted"


def shuffled(random, *fields):
    """In any order, among fields that nobody knows. The last of those is a group."""
    fields = [*fields, UNKNOWN[random.choice(4, p=[0.7, 0.13, 0.13, 0.04])]]
    return b"".join(fields[place] for place in random.permutation(len(fields)))


@pytest.mark.parametrize("seed", range(30))
def test_packed_columns_in_any_spelling(channel, model, seed):
    random = np.random.default_rng(seed)

    def column(name):
        # Of a field that comes twice, the last counts.
        runs = [field(7, random.normal(size=ROWS).tobytes()) for _ in range(random.integers(1, 3))]
        return field(1, shuffled(random, field(random.choice([1, 9]), name), *runs))

    tables = [column(b"a"), column(b"b")] if seed % 2 else [column(b"a") + column(b"b")]
    sent = shuffled(random, field(1, model.encode()), *(field(2, table) for table in tables))
    columns = to_mapping(PredictRequest.FromString(sent).rows)
    reply = PredictResponse.FromString(channel.unary_unary("/betahat.v1.PredictionService/Predict")(sent))
    np.testing.assert_allclose(to_mapping(reply.predictions)["mean"], columns["a"] + 2 * columns["b"], atol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_typed_tensors_in_any_spelling(channel, model, seed):
    random = np.random.default_rng(seed)
    datatype, number, dtype, lone_tag = [("FP64", 7, "<f8", b"\x39"), ("FP32", 6, "<f4", b"\x35")][seed % 2]

    def tensor(name):
        # Numbers may come in several runs, or one by one, and `contents` in several parts.
        first, second, last = np.split(random.normal(size=ROWS).astype(dtype), [random.integers(ROWS), ROWS - 1])
        end = lone_tag + last.tobytes() if random.random() < 0.2 else field(number, last.tobytes())
        parts = (
            field(5, shuffled(random, field(number, first.tobytes()), end)),
            field(5, field(number, second.tobytes())),
        )
        about = ModelInferRequest.InferInputTensor(name=name, datatype=datatype, shape=[ROWS]).SerializeToString()
        return field(5, shuffled(random, about, *parts))

    sent = shuffled(random, field(1, model.encode()), tensor("a"), tensor("b"))
    inputs = ModelInferRequest.FromString(sent).inputs
    columns = {one.name: np.array(one.contents.ListFields()[0][1][:]) for one in inputs}
    reply = ModelInferResponse.FromString(channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(sent))
    np.testing.assert_allclose(reply.outputs[0].contents.fp64_contents, columns["a"] + 2 * columns["b"], atol=1e-12)
