"""Numbers and names, as a reader expects them."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

NOTHING = "–"
_MOST_ROWS, _FEW_ROWS = 60, 10
# Any other name is shown with spaces for its underscores.
_TITLES = {
    "adj_r_squared": "Adjusted R²",
    "agreement_lower": "Lower limit of agreement",
    "agreement_upper": "Upper limit of agreement",
    "aic": "AIC",
    "auc": "AUC",
    "bic": "BIC",
    "brier": "Brier score",
    "cv_loss": "Cross-validated loss",
    "cv_std_error": "Its standard error",
    "df": "df",
    "df_model": "Model df",
    "df_null": "Null df",
    "df_residual": "Residual df",
    "edf": "Effective df",
    "f_p_value": "p-value of F",
    "f_statistic": "F",
    "gcv": "GCV",
    "k": "k",
    "k_p_value": "p-value of k",
    "log_likelihood": "Log-likelihood",
    "loocv": "Leave-one-out loss",
    "mae": "Mean absolute error",
    "mard": "MARD",
    "n": "Rows",
    "n_dropped": "Rows left out",
    "n_features": "Features kept",
    "n_support": "Support vectors",
    "one_se": "Simplest within 1 SE",
    "p_value": "p-value",
    "press": "PRESS",
    "q_residual": "Q residual",
    "r_squared": "R²",
    "reml": "REML",
    "rmse": "RMSE",
    "rss": "RSS",
    "stat": "Measure",
    "std_dev": "Std. deviation",
    "std_error": "Std. error",
    "t_squared": "T²",
    "vif": "VIF",
}
_DONE = {
    "create": "created",
    "delete": "deleted",
    "export": "exported",
    "fit": "fitted",
    "import": "imported",
    "revoke": "revoked",
    "upload": "uploaded",
}


def title(name: str) -> str:
    """What is in brackets is the caller's own word, such as a class, and stays as it is."""
    stem, bracket, rest = name.partition("[")
    words = _TITLES.get(stem) or stem[:1].upper() + stem[1:].replace("_", " ")
    return f"{words} {rest.removesuffix(']')}" if bracket else words


def deed(action: str) -> str:
    """An action of the audit trail, in the past tense."""
    verb, _, rest = action.partition("_")
    return title(f"{_DONE.get(verb, verb)}_{rest}").strip()


def number(value: float, digits: int = 3) -> str:
    """To significant digits, though a whole part is never rounded."""
    size = abs(value)
    if not math.isfinite(value):
        return NOTHING if math.isnan(value) else "∞" if value > 0 else "−∞"
    if size >= 1e12 or 0 < size < 1e-4:
        text = f"{size:.{digits - 1}e}"
    elif float(size).is_integer():
        text = f"{size:,.0f}"
    else:
        text = f"{size:,.{max(digits - 1 - math.floor(math.log10(size)), 0)}f}"
    return ("-" * int(value < 0) + text).replace("-", "−")


def alike(values: Sequence[float]) -> list[str]:
    """With the decimals that give the largest three digits."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if not 1e-4 <= largest < 1e12:
        return list(map(number, values))
    decimals = max(2 - math.floor(math.log10(largest)), 0 if largest >= 10 else 3)
    return [f"{one:z,.{decimals}f}".replace("-", "−") if math.isfinite(one) else number(one) for one in values]


def exact(value: float, digits: int = 6) -> str:
    """With no zeros to pad it, and more digits for a number far from zero."""
    return f"{value + 0.0:.{max(digits, min(len(f'{abs(value):.0f}') + 2, 15))}g}".replace("-", "−")


def measure(name: str, value: float, digits: int = 3) -> str:
    if name.endswith("p_value") and value < 0.001:
        return "< 0.001"
    return percent(value) if name == "mard" else number(value, digits)


def percent(share: float) -> str:
    """A risk is never rounded to none or to certainty."""
    if not math.isfinite(share):
        return NOTHING
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<\N{NO-BREAK SPACE}0.1%" if share < 0.5 else ">\N{NO-BREAK SPACE}99.9%"
    return f"{share:z.1%}".replace("-", "−")


def span(name: str, low: float, high: float) -> str:
    digits = digits_for(high, high - low)
    ends = (measure(name, end, digits) for end in (low, high))
    return NOTHING if math.isnan(low) and math.isnan(high) else " to ".join(ends)


def digits_for(value: float, width: float) -> int:
    """Enough to tell apart the ends of an interval of this width."""
    if not (0 < width < math.inf and 0 < abs(value) < math.inf):
        return 3
    return min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(width)) + 2, 3), 12)


def rows_shown(count: int) -> int:
    """A table is shown whole, or by a few of its rows."""
    return count if count <= _MOST_ROWS else _FEW_ROWS


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, most: int) -> str:
    """It keeps the end, where a level or a position is."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")
