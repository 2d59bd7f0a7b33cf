"""What is wrong, or doubtful, with each row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.errors import Refusal, quoted
from betahat.numerics.arrays import Codes, Indices, Mask, Matrix

STATUSES = ("ok", "extrapolated", "refused")
OK, EXTRAPOLATED, REFUSED = range(3)


class Verdicts:
    """A row keeps the first of its gravest findings. Until there is one, this costs next to nothing."""

    __slots__ = ("_any_refused", "causes", "reason_codes", "reasons", "rows", "status_codes")

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self._any_refused = False
        self.reasons = [""]
        self.causes = [""]  # the stable name of each reason, for errors
        self.status_codes: Codes | None = None
        self.reason_codes: Codes | None = None

    def mark(self, status: int, rows: Mask, cause: str, reason: str) -> None:
        self.mark_each(status, rows, cause, rows, lambda _: reason)

    def mark_each(
        self, status: int, rows: Mask, cause: str, keys: NDArray[Any], describe: Callable[[int], str]
    ) -> None:
        """As `mark`, with a reason that depends on each row's key."""
        if np.count_nonzero(rows):
            places = rows.nonzero()[0]
            self.mark_places(status, places, cause, keys[places], describe)

    def mark_places(
        self, status: int, places: Indices, cause: str, keys: NDArray[Any], describe: Callable[[int], str]
    ) -> None:
        """As `mark_each`, given only the rows concerned."""
        if self.status_codes is None or self.reason_codes is None:
            self.status_codes, self.reason_codes = np.zeros((2, self.rows), np.int32)
        graver = self.status_codes[places] < status
        places, found = places[graver], keys[graver].tolist()
        codes = {key: len(self.reasons) + place for place, key in enumerate(dict.fromkeys(found))}
        self.reasons += map(describe, codes)
        self.causes += [cause] * len(codes)
        self.status_codes[places] = status
        self.reason_codes[places] = [codes[key] for key in found]
        self._any_refused |= status == REFUSED

    def refuse_unusable(self, numbers: Matrix, names: Sequence[str]) -> Mask:
        """Refuses rows with a number that no method can use, and returns where those numbers are."""
        size = np.abs(numbers)
        for cells, cause, problem in (
            (np.isnan(size), "MISSING_VALUE", "is missing"),
            (np.isinf(size), "INFINITE_VALUE", "is infinite"),
            (size > limits.MAGNITUDE, "LIMIT_EXCEEDED", f"is beyond the limit of ±{limits.MAGNITUDE:g}"),
        ):
            self.mark_each(REFUSED, np.asarray(cells.any(axis=1)), cause, cells.argmax(axis=1), _about(names, problem))
        return ~(size <= limits.MAGNITUDE)

    def refused(self) -> Mask | None:
        return np.asarray(self.status_codes == REFUSED) if self._any_refused else None

    def raise_refusal(self, row_number: Callable[[int], object], hint: str = "") -> None:
        """Fails on the first refused row, if there is one."""
        refused = self.refused()
        if refused is not None and self.reason_codes is not None:
            row = int(refused.argmax())
            code = self.reason_codes[row]
            raise Refusal(self.causes[code], f"row {row_number(row)}: {self.reasons[code]}{hint}")


def _about(names: Sequence[str], problem: str) -> Callable[[int], str]:
    return lambda column: f"{quoted(names[column])} {problem}"
