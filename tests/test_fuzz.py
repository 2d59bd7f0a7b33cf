"""Keeps the fuzz targets in step with the parsers, and replays each seed cut short at many places."""

import runpy

import pytest

from betahat.errors import Refusal
from support import ROOT

TARGETS = runpy.run_path(ROOT / "fuzz/targets.py")["TARGETS"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the server does
@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_accepted_and_their_stumps_do_not_crash(name):
    target = TARGETS[name]
    for seed in target.seeds:
        target.parse(seed)
        for end in range(0, len(seed), 1 + len(seed) // 20):
            target.run(seed[:end])


@pytest.mark.parametrize("field", [b'"widths":[', b'"width":'])
def test_an_imported_width_is_not_believed(field):
    parse, (manifest,) = TARGETS["version"]
    with pytest.raises(Refusal, match=r"widths of its inputs|columns in its design"):
        parse(manifest.replace(field, field + b"9" * 30))
