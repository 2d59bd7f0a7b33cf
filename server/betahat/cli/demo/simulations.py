"""Invented data for the demo. It has the look of clinical data, and no clinical meaning."""

from typing import Any

import numpy as np

from betahat_client import Block

_WAVELENGTHS = np.arange(2100.0, 2400.0, 2.0)  # nm
# For each kind of anaemia: its share, then the means of haemoglobin, MCV, RDW and the red cell count.
_ANAEMIAS = {
    "iron deficiency": (0.5, [9.9, 74, 17.4, 4.3]),
    "thalassaemia trait": (0.2, [11.1, 67, 15.4, 5.3]),
    "chronic disease": (0.3, [10.3, 85, 15.0, 3.8]),
}


def blood_pressure(rows: int = 800) -> dict[str, Any]:
    random = np.random.default_rng(1)
    age, bmi = random.integers(20, 86, rows), random.lognormal(3.28, 0.16, rows).round(1)
    sex = random.choice(["female", "male"], rows)
    mean = 114 + 26 / (1 + np.exp((56 - age) / 4.5)) + 11 * np.tanh((bmi - 27) / 4) + 4 * (sex == "male")
    return {"age": age, "bmi": bmi, "sex": sex, "systolic": random.normal(mean, 8).round()}


def spectra(patients: int = 50) -> dict[str, Any]:
    """Three from each patient. Glucose's faint bands lie under those of the patient's protein and urea."""
    random = np.random.default_rng(2)
    centres, widths = np.array([[2130, 2275, 2325, 2175, 2290, 2200], [26, 13, 15, 24, 22, 14]])[:, :, None]
    bands = np.exp(-(((_WAVELENGTHS - centres) / widths) ** 2) / 2)
    patient = np.arange(3 * patients) // 3
    glucose = random.uniform(3, 20, len(patient))
    others = (random.lognormal(0, 0.2, (patients, 3)) * [0.04, 0.025, 0.01])[patient]
    absorbance = np.column_stack([np.outer(glucose, [8e-4, 6e-4, 4e-4]), others]) @ bands
    absorbance += random.normal(0.8, 0.01, (len(patient), 1)) + random.normal(0, 6e-4, absorbance.shape)
    reference = (glucose * random.normal(1, 0.025, len(patient))).round(1)
    return {"patient": patient, "spectrum": Block(absorbance, _WAVELENGTHS), "glucose": reference}


def blood_counts(rows: int = 450) -> dict[str, Any]:
    random = np.random.default_rng(3)
    shares, means = zip(*_ANAEMIAS.values(), strict=True)
    kind = random.choice(len(shares), rows, p=shares)
    values = random.normal(np.array(means)[kind], [1.0, 5.5, 1.5, 0.45]).round(1)
    columns = dict(zip(("haemoglobin", "mcv", "rdw", "red_cells"), values.T, strict=True))
    return {**columns, "cause": np.array(list(_ANAEMIAS))[kind]}
