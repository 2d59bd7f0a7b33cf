"""The option `--plot`."""

from pathlib import Path
from typing import Annotated

import typer

from betahat.errors import Refusal
from betahat_client import Report, Version

Plot = Annotated[Path | None, typer.Option(help="Draw the report's plots into this PNG, SVG or PDF file.")]


def draw(report: Report | Version, file: Path | None) -> None:
    if file is None:
        return
    from betahat.display import files, plots  # matplotlib is slow to import

    if not (charts := plots.charts(report)):
        hint = "; a path needs a grid of one parameter, with no value repeated" if "path" in report.tables else ""
        raise Refusal("UNSUPPORTED", f"this report has no table that --plot can draw{hint}")
    files.save(charts, file)
