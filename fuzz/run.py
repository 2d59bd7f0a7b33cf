"""Fuzzes one parser with atheris: `python fuzz/run.py TARGET [libFuzzer's flags]`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["betahat", "betahat_client", "betahat_wire"], enable_loader_override=False):
    from targets import TARGETS

_CAPS = ["-max_total_time=90", "-timeout=20", "-rss_limit_mb=2048", "-max_len=8192"]


def main(name: str = "", *flags: str) -> None:
    if name not in TARGETS:
        sys.exit(f"name one of the targets: {', '.join(TARGETS)}")
    # libFuzzer ends the process itself, so the folder is left for the system to clear.
    corpus = Path(tempfile.mkdtemp(prefix=f"betahat-fuzz-{name}-"))
    for number, seed in enumerate(TARGETS[name].seeds):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], *_CAPS, f"-artifact_prefix={corpus}/", *flags, str(corpus)], TARGETS[name].run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
