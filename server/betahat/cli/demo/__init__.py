"""What `betahat demo` does once its server is up."""

import shlex
import sys
from pathlib import Path

from betahat.cli.modeling import describe_prediction
from betahat.cli.output import grid
from betahat.cli.summary import summary
from betahat_client import Client

DATA = Path(__file__).with_name("breast_cancer.csv")
_MODEL = "breast-cancer"
_FORMULA = "diagnosis ~ radius + texture + log(compactness)"
_NEW_ROWS = {"radius": [12.5, 15.2, 31.0], "texture": [18.0, 22.5, 22.5], "compactness": [0.08, 0.11, 0.11]}


def run_demo(grpc_address: str, http_address: str) -> None:
    print("569 breast masses, measured from fine-needle aspirates (Wolberg, Mangasarian and Street; CC BY 4.0).\n")
    with Client(grpc_address) as client:
        if any(model.name == _MODEL and "live" in model.aliases for model in client.models()):
            version = client.version(_MODEL)
        else:
            params = {"family": "binomial", "event": "malignant"}
            version = client.fit(_MODEL, "glm", DATA, _FORMULA, params=params, promote=True, reason="the demo")
        print(summary(version))
        print(f"\nThree new masses:\n{grid(_NEW_ROWS)}\n")
        prediction = client.predict(_MODEL, _NEW_ROWS, interval="confidence", on_invalid="skip")
    for name in [name for name in prediction if name.startswith("probability[")]:
        del prediction[name]
    print(describe_prediction(prediction))
    command = shlex.quote(sys.argv[0])
    print(
        f"\nServing gRPC on {grpc_address} and metrics on http://{http_address}/metrics. Ctrl-C stops it."
        "\nIn another terminal, try:\n"
        f"\n  export BETAHAT_ADDRESS={grpc_address}"
        f"\n  {command} predict {_MODEL} {shlex.quote(str(DATA))} --interval confidence"
        f"\n  {command} --help",
        flush=True,
    )
