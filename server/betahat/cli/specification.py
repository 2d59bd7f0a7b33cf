"""The arguments and options that `fit`, `path` and `validate` share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from betahat.cli import options
from betahat_client import Client
from betahat_client.connection import LONG


@dataclasses.dataclass
class Specification:
    estimator: Annotated[str, typer.Argument(help="See `betahat estimators`.")]
    file: options.Source
    formula: Annotated[str, typer.Argument(help="Such as 'y ~ age + log(dose)'.")]
    param: Annotated[
        list[str] | None, typer.Option("--param", "-p", help="KEY=VALUE, as JSON or plain text; repeat it for more.")
    ] = None
    weights: Annotated[str | None, typer.Option(help="The column of prior weights.")] = None
    folds: Annotated[str | None, typer.Option(help="A count, or a column of fold labels.")] = None
    groups: Annotated[str | None, typer.Option(help="A column, such as the patient, whose rows stay together.")] = None
    loss: Annotated[str | None, typer.Option(help="mse, mae, deviance, misclassification, brier or auc.")] = None
    seed: Annotated[int, typer.Option(help="For the folds and the resamples.")] = 0
    sheet: options.Sheet = None
    timeout: options.Timeout = LONG

    def keywords(self, client: Client) -> dict[str, Any]:
        """For the client's call of the command's name."""
        return {
            "estimator": self.estimator,
            "data": options.source(client, self.file, self.sheet),
            "formula": self.formula,
            "params": options.parse_params(self.param),
            "weights": self.weights,
            "folds": int(self.folds) if self.folds and self.folds.isdecimal() else self.folds,
            "groups": self.groups,
            "loss": self.loss,
            "seed": self.seed,
            "timeout": self.timeout,
        }


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so it is shown the fields in place of the command's parameter `spec`."""
    fields = inspect.signature(Specification).parameters

    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        spec = Specification(**{name: values.pop(name) for name in fields})
        command(spec=spec, **values)

    own = inspect.signature(command).parameters.values()
    shown = [each for one in own for each in (fields.values() if one.name == "spec" else [one])]
    vars(gathered)["__signature__"] = inspect.Signature(shown)
    return gathered
