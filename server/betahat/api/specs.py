"""From the messages that say what to fit to the host's own types."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from google.protobuf import json_format

from betahat.errors import Refusal
from betahat.modeling.decision import Costs
from betahat.modeling.manifest import Declared, FitSpec, Resampling
from betahat_wire.v1 import training_pb2 as pb
from betahat_wire.v1.prediction_pb2 import Cost

_Spec = pb.FitSpec | pb.PathSpec | pb.ValidateSpec


def read_spec(spec: _Spec) -> FitSpec:
    """The fields that all three have."""
    validation = spec.validation
    folds = getattr(validation, kind) if (kind := validation.WhichOneof("folds")) else None
    groups, loss = validation.groups or None, validation.loss or None
    return FitSpec(spec.estimator, spec.formula, _params(spec), spec.weights or None, spec.seed, folds, groups, loss)


def read_fit_spec(spec: pb.FitSpec) -> FitSpec:
    return dataclasses.replace(
        read_spec(spec),
        bootstrap=spec.bootstrap,
        contract={name: _declared(spec.contract[name]) for name in sorted(spec.contract)},
        validate=read_resampling(spec.validate) if spec.HasField("validate") else None,
    )


def read_resampling(message: pb.Resampling) -> Resampling:
    return Resampling(message.method or "cv", message.resamples)


def read_costs(costs: Iterable[Cost]) -> Costs | None:
    return {(one.truth, one.predicted): one.cost if one.HasField("cost") else math.nan for one in costs} or None


def _declared(message: pb.Declared) -> Declared:
    return Declared(**{field.name: value for field, value in message.ListFields()})


def _params(spec: _Spec) -> dict[str, Any]:
    params = {}
    for name, value in spec.params.fields.items():
        try:
            params[name] = json_format.MessageToDict(value)
        except (ValueError, json_format.Error):
            raise Refusal("INVALID_PARAMETER", f"parameter `{name[:80]}` must be finite") from None
    return params
