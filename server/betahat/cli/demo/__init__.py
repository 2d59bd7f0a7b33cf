"""What `betahat demo` does once its server is up."""

import shlex
import sys

from betahat.cli.demo.models import CREDIT, DATA, RISK, SIMULATED, fit_risk
from betahat.cli.modeling import describe_prediction
from betahat.cli.output import grid
from betahat.cli.summary import summary
from betahat_client import Client

_NEW_ROWS = {"radius": [12.5, 15.2, 31.0], "texture": [18.0, 22.5, 22.5], "compactness": [0.08, 0.11, 0.11]}


def run_demo(grpc_address: str, http_address: str) -> None:
    print(f"{CREDIT}\n")
    with Client(grpc_address) as client:
        live = {model.name for model in client.models() if "live" in model.aliases}
        if RISK not in live:
            fit_risk(client, RISK)
        print(summary(client.version(RISK)))
        print(f"\nThree new masses:\n{grid(_NEW_ROWS)}\n")
        prediction = client.predict(RISK, _NEW_ROWS, interval="confidence", on_invalid="skip")
        for name in [name for name in prediction if name.startswith("probability[")]:
            del prediction[name]
        print(describe_prediction(prediction))
        print("\nAlso here, on simulated data: a classifier, a spectral calibration and a GAM.", flush=True)
        for name, fit in SIMULATED.items():
            if name not in live:
                fit(client, name)
    command = shlex.quote(sys.argv[0])
    print(
        f"\nServing gRPC on {grpc_address}. Ctrl-C stops it."
        f"\nSee the models in the console: http://{http_address}/"
        "\nIn another terminal, try:\n"
        f"\n  export BETAHAT_ADDRESS={grpc_address}"
        f"\n  {command} predict {RISK} {shlex.quote(str(DATA))} --interval confidence"
        f"\n  {command} --help",
        flush=True,
    )
