"""Calibrates simulated absorption spectra for glucose: 20 patients, three samples each, 400 wavelengths.

Glucose's bands are faint, and lie under those of water, protein, urea and lactate. Scatter gives each spectrum its own
gain and baseline. The bands are invented, so this shows the method, not an instrument.
"""

import argparse
import uuid

import numpy as np
from matplotlib.figure import Figure

from betahat_client import Block, Client

WAVELENGTHS = np.linspace(2050, 2449, 400)  # nm
FORMULA = "glucose ~ snv(savgol(spectrum, 21, 2, 1))"


def bands(*peaks):
    return sum(height * np.exp(-0.5 * ((WAVELENGTHS - centre) / width) ** 2) for centre, width, height in peaks)


WATER = bands((1940, 110, 1.6), (2550, 120, 1.4))
GLUCOSE = bands((2120, 28, 8e-4), (2275, 13, 6e-4), (2325, 15, 4e-4))  # for 1 mmol/L
PROTEIN = bands((2060, 20, 0.03), (2170, 24, 0.04), (2290, 20, 0.025))
UREA = bands((2150, 18, 0.004), (2200, 15, 0.006))
LACTATE = bands((2255, 12, 0.004), (2300, 12, 0.003))
DRUG = bands((2235, 9, 0.02), (2380, 12, 0.02))


def simulate(random, patients, drug=0.0):
    patient = np.repeat(np.arange(patients), 3)
    rows = len(patient)
    glucose = random.uniform(3, 20, rows)
    own = random.lognormal(0, [0.1, 0.3, 0.4], (patients, 3))[patient]
    absorbance = WATER + np.outer(glucose, GLUCOSE) + own @ [PROTEIN, UREA, LACTATE] + drug * DRUG
    gain, offset = random.normal(1, 0.08, (rows, 1)), random.normal(0, 0.05, (rows, 1))
    spectra = gain * absorbance + offset + random.normal(0, 3e-4, absorbance.shape)
    return {"patient": patient, "spectrum": Block(spectra, WAVELENGTHS), "glucose": glucose}


def plot(calibration, path, chosen, test, predicted, with_drug):
    figure = Figure(figsize=(11, 8), layout="constrained")
    (spectra, errors), (agreement, distances) = figure.subplots(2, 2)
    spectra.plot(WAVELENGTHS, np.transpose(calibration["spectrum"]), color="C0", linewidth=0.5, alpha=0.5)
    spectra.set(title="Calibration spectra", xlabel="wavelength (nm)", ylabel="absorbance")

    table = path.tables["path"]
    errors.errorbar(table["value"], table["cv_loss"], table["cv_std_error"], marker="o", label="patients held out")
    errors.plot(table["value"], table["train_loss"], color="grey", label="training rows")
    errors.axvline(chosen, color="black", linewidth=1, linestyle=":", label="chosen")
    errors.set(title="Choosing the components", xlabel="components", ylabel="mean squared error", yscale="log")
    errors.locator_params(axis="x", integer=True)

    agreement.axline((10, 10), slope=1, color="black", linewidth=1)
    agreement.scatter(test["glucose"], predicted["mean"], s=14, label="new patients")
    agreement.set(title="Predictions", xlabel="true glucose (mmol/L)", ylabel="predicted (mmol/L)")

    for answers, label in ((predicted, "new patients"), (with_drug, "on a drug that calibration never saw")):
        distances.scatter(answers["t_squared"], answers["q_residual"], s=14, label=label)
    distances.set(title="Spectra unlike the calibration set", xlabel="T²", ylabel="Q", xscale="log", yscale="log")
    for axes in (errors, agreement, distances):
        axes.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="glucose_spectra.png", help="the plot's file")
    parser.add_argument("--address", default="127.0.0.1:50051")
    arguments = parser.parse_args()

    random = np.random.default_rng(0)
    calibration, test, treated = simulate(random, 20), simulate(random, 30), simulate(random, 4, drug=1.0)
    name = f"glucose-{uuid.uuid4().hex[:8]}"
    with Client(arguments.address) as client:
        # A patient's samples are alike, so they are held out together.
        path = client.path("pls", calibration, FORMULA, grid=range(1, 11), folds=10, groups="patient")
        chosen = int(path.stats["one_se"])
        version = client.fit(name, "pls", calibration, FORMULA, params={"components": chosen}, groups="patient")
        try:
            predicted, with_drug = client.predict(version.ref, test), client.predict(version.ref, treated)
            scores = client.evaluate(version.ref, test).stats
        finally:
            client.delete_model(name)

    print(f"components: {chosen}")
    print(f"RMSE on new patients: {scores['rmse']:.2f} mmol/L (MARD {scores['mard']:.1%})")
    for answers, label in ((predicted, "new patients"), (with_drug, "patients on the drug")):
        marked = answers["status"] == "extrapolated"
        print(f"marked as extrapolated, {label}: {marked.sum()} of {len(marked)}")
    plot(calibration, path, chosen, test, predicted, with_drug).savefig(arguments.output, dpi=120)


if __name__ == "__main__":
    main()
