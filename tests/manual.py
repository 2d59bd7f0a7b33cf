"""The manual's pages, and the tables that their examples speak of."""

import re

import numpy as np

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language, server=None):
    """With a server, they call it in place of the default addresses."""
    text = page.read_text()
    if server:
        text = text.replace("127.0.0.1:50051", server.address)
        text = text.replace("127.0.0.1:8080", server.http.removeprefix("http://"))
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def tables(seed=0, rows=120):
    """By the names that the examples give them. `patients` is also `patients.csv`."""
    random = np.random.default_rng(seed)

    def noisy(values):
        return (values - values.mean()) / values.std() + random.normal(0, 0.5, rows)

    def classes(values, *names):
        return np.array(names)[noisy(values).argsort().argsort() * len(names) // rows]

    def columns(stem, numbers, values):
        return {f"{stem}{number}": column for number, column in zip(numbers, values.T, strict=True)}

    age, bmi, dose, glucose = random.uniform([20, 18, 1, 70], [90, 40, 10, 300], (rows, 4)).T
    patient, week = np.divmod(np.arange(rows), 4)
    sex, site = random.choice(["f", "m"], rows), random.choice(["east", "west"], rows)
    sbp, ill = 120 + 10 * noisy(age + bmi), classes(glucose + age, "no", "yes")
    person = {"age": age, "bmi": bmi, "sex": sex, "sbp": sbp, "patient": patient}
    wide, wavelengths = random.normal(size=(rows, 33)), np.arange(900, 1701, 25)
    score = week + random.normal(size=rows)[patient] * (1 + week) + random.normal(size=rows)
    return {
        "patients": person
        | {"dose": dose, "glucose": glucose, "site": site, "ill": ill}
        | {"relapse": classes(dose, "no", "yes"), "stage": classes(age, "I", "II", "III")},
        "visits": person | {"week": week, "day": dose, "arm": patient % 2, "rater": age // 15, "score": score},
        "train": {"age": age, "bmi": bmi, "y": noisy(bmi), "type": classes(bmi, "No", "Yes")},
        "doses": {"dose": dose, "effect": noisy(np.log(dose))},
        "biopsies": {"radius": bmi, "texture": dose, "diagnosis": classes(bmi, "benign", "malignant")},
        "genes": columns("g", range(33), wide) | {"age": age, "relapse": classes(wide[:, 0], "no", "yes")},
        "panel": columns("g", [*range(1, 33), 2308], wide) | {"tumour": classes(wide[:, 0], "a", "b", "c")},
        "spectra": columns("nm", wavelengths, wide) | {"octane": noisy(wide[:, 0])},
        "absorbance": wide + glucose[:, None] * np.hanning(33) / 50,
        "wavelengths": wavelengths,
        "glucose": glucose,
        "patient": patient,
    }
