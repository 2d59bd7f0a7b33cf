"""A version's report, laid out as R's `summary`. It knows the usual names, and no estimator."""

import math
import string
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from betahat.cli.output import grid, number, printable
from betahat.display.listing import table_names
from betahat_client import Report, Table, Version

_MOST_ROWS = 200

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_HEADINGS = {"term": "", "estimate": "Estimate", "std_error": "Std. Error", "lower": "2.5 %", "upper": "97.5 %"}
# Each line appears if the report has all of its stats. The rest are listed after.
_SENTENCES = (
    "Residual standard error: {sigma} on {df_residual} degrees of freedom",
    "Multiple R-squared: {r_squared},  Adjusted R-squared: {adj_r_squared}",
    "F-statistic: {f_statistic} on {df_model} and {df_residual} DF,  p-value: {f_p_value}",
    "    Null deviance: {null_deviance} on {df_null} degrees of freedom",
    "Residual deviance: {deviance} on {df_residual} degrees of freedom",
    "Log-likelihood: {log_likelihood},  AIC: {aic},  BIC: {bic}",
    "Pearson dispersion: {dispersion}",
    "Number of Fisher scoring iterations: {iterations}",
)


def summary(version: Version) -> str:
    return f"{_heading(version)}\n\n{report_summary(version, table_names(version))}"


def report_summary(report: Report | Version, tables: Sequence[str]) -> str:
    paragraphs = [text for name in tables if name in report.tables for text in _tables(name, report.tables[name])]
    if tested := [place for place, paragraph in enumerate(paragraphs) if "p-value" in paragraph]:
        paragraphs[tested[0]] += "\n---\nSignif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
    tabled = {stat for name in tables for stat in report.tables.get(name, {}).get("stat", ())}
    paragraphs.append("\n".join(_stats({name: value for name, value in report.stats.items() if name not in tabled})))
    paragraphs.append("\n".join(textwrap.fill(f"Note: {printable(note)}", 100) for note in report.notes))
    return "\n\n".join(filter(None, paragraphs))


def _heading(version: Version) -> str:
    chosen = {name: value for name, value in version.params.items() if value is not None and value is not False}
    params = ", ".join(f"{name}={value}" for name, value in chosen.items() if name != "event")
    aliases = f" ({', '.join(version.aliases)})" if version.aliases else ""
    lines = [
        f"{version.ref}{aliases}  digest {version.digest[:12]}",
        f"Method:  {version.estimator}({params})",
        f"Formula: {textwrap.shorten(version.formula, 300, placeholder=' ...')}",
        f"Rows:    {version.stats['n']:,.0f}" + (f", weighted by {version.weights}" if version.weights else ""),
    ]
    if version.event:
        lines.append(f"Event:   {version.event}, against {next(c for c in version.classes if c != version.event)}")
    return "\n".join(map(printable, lines))


def _tables(name: str, table: Table) -> Iterator[str]:
    rows = len(next(iter(table.values()), ()))
    columns: dict[str, Any] = {heading: values[:_MOST_ROWS].tolist() for heading, values in table.items()}
    if name in ("intervals", "validation"):
        columns = _without_rounding_errors(columns)
    more = f"\n... and {rows - _MOST_ROWS:,} more rows; --json has them all" if rows > _MOST_ROWS else ""
    ratio = next((heading for heading in columns if f"{heading}_lower" in columns), None)
    ratios = {heading: columns.pop(heading) for heading in list(columns) if ratio and heading.startswith(ratio)}
    if ratios:
        columns = {heading: values for heading, values in columns.items() if heading not in ("lower", "upper")}
    yield f"{printable(name).capitalize()}:\n{_grid(columns)}{more}"
    if ratio:
        title = ratio.replace("_", " ").capitalize()
        shown = {heading: values for heading, values in columns.items() if heading in ("class", "term")}
        for heading, values in ratios.items():
            shown[_HEADINGS.get(heading.removeprefix(f"{ratio}_"), title)] = [number(value) for value in values]
        yield f"{title}s:\n{_grid(shown, right=[title, '2.5 %', '97.5 %'])}"


def _without_rounding_errors(columns: dict[str, Any]) -> dict[str, Any]:
    """An apparent bias of 1e-15 would put its whole column into scientific notation."""
    numbers = {heading: values for heading, values in columns.items() if values and isinstance(values[0], float)}
    sizes = np.fmax.reduce(np.abs(list(numbers.values())), initial=0)
    return columns | {name: np.where(np.abs(one) < 1e-7 * sizes, 0, one).tolist() for name, one in numbers.items()}


def _grid(columns: dict[str, Any], right: Sequence[str] = ()) -> str:
    shown: dict[str, Any] = {}
    for heading, values in columns.items():
        if heading == "p_value":
            shown["p-value"] = list(map(_p_value, values))
            shown[" "] = [next((stars for limit, stars in _STARS if value < limit), "") for value in values]
        elif heading in ("statistic", "vif"):
            shown["Statistic" if heading == "statistic" else "VIF"] = [
                "" if math.isnan(value) else f"{value:.3f}" if abs(value) < 1e6 else number(value) for value in values
            ]
        else:
            shown[_HEADINGS.get(heading, heading)] = values
    return grid(shown, right=["p-value", "Statistic", "VIF", *right])


def _p_value(value: float) -> str:
    return "< 2e-16" if value < 2e-16 else number(value, 3)


def _stats(stats: dict[str, float]) -> Iterator[str]:
    texts = {name: _stat(name, value) for name, value in stats.items()}
    unsaid = {name: text for name, text in texts.items() if text != "NA" and name not in ("n", "n_dropped")}
    for sentence in _SENTENCES:
        names = [name for _, name, _, _ in string.Formatter().parse(sentence) if name]
        if all(texts.get(name, "NA") != "NA" for name in names):
            yield sentence.format_map(texts)
            unsaid = {name: text for name, text in unsaid.items() if name not in names}
    yield from textwrap.wrap(printable(",  ".join(f"{name}: {text}" for name, text in unsaid.items())), 100)


def _stat(name: str, value: float) -> str:
    # Likelihoods are compared by their differences, so large values get one more digit.
    return _p_value(value) if name.endswith("p_value") else number(value, 5 if abs(value) >= 10 else 4)
