"""The demo's models. Each fit's reason says where its data came from, and heads its model card."""

from pathlib import Path
from typing import Any

from betahat.cli.demo import simulations
from betahat_client import Client

DATA = Path(__file__).with_name("breast_cancer.csv")
RISK = "breast-cancer"
CREDIT = "569 breast masses, measured from fine-needle aspirates (Wolberg, Mangasarian and Street; CC BY 4.0)."
_SIMULATED = "The data is simulated, and has no clinical meaning."


def fit_risk(client: Client, name: str) -> None:
    formula = "diagnosis ~ radius + texture + log(compactness)"
    params = {"family": "binomial", "event": "malignant"}
    contract = {column: {"minimum": 0} for column in ("radius", "texture", "compactness")}
    client.fit(name, "glm", DATA, formula, params=params, contract=contract, validate="cv", promote=True, reason=CREDIT)


def fit_blood_pressure(client: Client, name: str) -> None:
    """The first version is live, and a better one waits to be compared with it and promoted."""
    contract = _contract(age=("years", 18, 110), bmi=("kg/m²", 10, 80), systolic=("mmHg", 50, 300))
    for bmi, shape in (("bmi", "a straight line"), ("s(bmi)", "a curve")):
        client.fit(
            name,
            "gam",
            simulations.blood_pressure(),
            f"systolic ~ s(age) + {bmi} + sex",
            contract=contract,
            validate="cv",
            promote=bmi == "bmi",
            reason=f"Blood pressure, with {shape} for BMI. {_SIMULATED}",
        )


def fit_glucose(client: Client, name: str) -> None:
    client.fit(
        name,
        "pls",
        simulations.spectra(),
        "glucose ~ savgol(spectrum, 11, 2, 1)",
        folds=5,
        groups="patient",
        contract=_contract(spectrum=("absorbance", 0, 4), glucose=("mmol/L", 0, 60)),
        validate="cv",
        promote=True,
        reason=f"A calibration of near-infrared spectra. {_SIMULATED}",
    )


def fit_anaemia(client: Client, name: str) -> None:
    contract = _contract(haemoglobin=("g/dL", 2, 25), mcv=("fL", 40, 150), rdw=("%", 8, 40), red_cells=("10¹²/L", 1, 9))
    rows, formula = simulations.blood_counts(), "cause ~ haemoglobin + mcv + rdw + red_cells"
    reason = f"The cause of an anaemia, from a blood count. {_SIMULATED}"
    client.fit(name, "lda", rows, formula, contract=contract, validate="cv", promote=True, reason=reason)


def _contract(**columns: tuple[str, float, float]) -> dict[str, dict[str, Any]]:
    return {name: dict(zip(("unit", "minimum", "maximum"), one, strict=True)) for name, one in columns.items()}


SIMULATED = {
    "simulated-anaemia": fit_anaemia,
    "simulated-glucose": fit_glucose,
    "simulated-pressure": fit_blood_pressure,
}
