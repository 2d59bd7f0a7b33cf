"""Gates and their evidence as messages."""

from betahat.api.specs import read_costs
from betahat.api.tables import report_parts
from betahat.modeling.gate import Gate
from betahat.registry.evidence import EvidenceRecord
from betahat_wire.v1 import registry_pb2 as pb
from betahat_wire.v1.prediction_pb2 import Cost


def read_gate(message: pb.Gate) -> Gate:
    return Gate(
        message.dataset,
        message.dataset_digest,
        message.criteria[:],
        message.aliases[:],
        message.response,
        message.event,
        message.weights,
        [(*pair, cost) for pair, cost in (read_costs(message.costs) or {}).items()],
    )


def gate_message(gate: Gate) -> pb.Gate:
    costs = [Cost(truth=truth, predicted=predicted, cost=cost) for truth, predicted, cost in gate.costs]
    return pb.Gate(costs=costs, **{name: value for name, value in vars(gate).items() if name != "costs"})


def evidence_message(record: EvidenceRecord) -> pb.Evidence:
    found = record.evidence
    message = pb.Evidence(
        sequence=record.sequence,
        ref=record.ref,
        digest=found.digest,
        alias=found.alias,
        passed=found.passed,
        gate=gate_message(found.gate),
        live_ref=found.live_ref,
        checks=[pb.Check(**vars(check)) for check in found.checks],
        problem=found.problem,
    )
    message.time.FromDatetime(record.time)
    for part in report_parts(found.report):
        message.report.MergeFrom(part)
    return message
