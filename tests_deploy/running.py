"""Shorthand for the tools that these tests drive."""

import dataclasses
import os
import subprocess

from betahat.service.settings import Settings
from support import ROOT

DEPLOY = ROOT / "deploy"
PATH = f"{ROOT}/.cache/deploy/bin:{ROOT}/.cache/prometheus/usr/bin:{os.environ['PATH']}"


def attempt(*command, cwd=ROOT, **variables):
    variables = os.environ | {"PATH": PATH} | variables
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=variables, timeout=1200)


def output_of(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_all_are_flags(variables):
    """The server would ignore a misspelt variable."""
    flags = {f"BETAHAT_{field.name.upper()}" for field in dataclasses.fields(Settings)}
    unknown = {name for name in variables if name.startswith("BETAHAT_")} - flags
    assert not unknown, unknown
