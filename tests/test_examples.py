"""The examples, run as a user runs them."""

import re
import subprocess
import sys

from support import ROOT


def run_example(server, tmp_path, name, *flags):
    """The first number after each colon that it prints."""
    before, plot = {model.name for model in server.client.models()}, tmp_path / "plot.png"
    command = [sys.executable, ROOT / "examples" / name, plot, "--address", server.address, *flags]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stderr
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert {model.name for model in server.client.models()} == before
    return [float(number) for number in re.findall(r": ([\d.]+)", finished.stdout)]


def test_glucose_is_calibrated_and_an_unknown_drug_is_marked(server, tmp_path):
    components, rmse, ordinary_marked, treated_marked = run_example(server, tmp_path, "glucose_spectra.py")
    assert components == 4  # glucose, protein, urea and lactate
    assert rmse < 0.2
    assert ordinary_marked <= 9
    assert treated_marked == 12


def test_ridge_steadies_a_correlated_coefficient(server, tmp_path):
    least_squares, ridge = run_example(server, tmp_path, "ridge_variance.py", "--trials", "80")
    # A variance from 80 trials has a standard error of 16%.
    assert 0.55 < least_squares / 53 < 1.45
    assert 0.55 < ridge / 4.4 < 1.45


def test_neighbours_approach_the_bayes_rate_and_their_error_adds_up(server, tmp_path):
    numbers = run_example(server, tmp_path, "neighbors.py", "--trials", "10")
    bayes, linear, fifteen, one, measured, summed, radius_in_2, radius_in_100 = numbers
    assert bayes < fifteen < bayes + 3 < min(linear, one)
    assert abs(measured / summed - 1) < 0.05
    # In a square, a disc that holds 1.5% has the radius 0.069, and two points are typically 0.512 apart.
    assert 12 <= radius_in_2 <= 16
    assert radius_in_100 > 80
