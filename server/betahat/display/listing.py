"""Which of a version's tables are worth reading as numbers, in a summary or on a card."""

from betahat_client import Table, Version

# Their plots say it better.
_ONLY_PLOTTED = (
    "agreement",
    "calibration",
    "coefficient_path",
    "curve",
    "decision",
    "partial_effects",
    "path",
    "residuals",
    "roc",
)


def table_names(version: Version) -> list[str]:
    return [name for name, table in version.tables.items() if _is_listed(name, table)]


def _is_listed(name: str, table: Table) -> bool:
    if name in _ONLY_PLOTTED or any(values.ndim > 1 for values in table.values()):
        return False
    # Where every term is one column, its test only repeats the coefficient's.
    return name != "terms" or "df" not in table or table["df"].dtype == object or bool((table["df"] > 1).any())
