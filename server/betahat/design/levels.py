"""The levels of categorical columns, and the text that is unlikely to be meant as one."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.design.frame import Texts, recode
from betahat.errors import Refusal, quoted
from betahat.numerics.arrays import Codes, Indices, Vector

NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*")
_MEASUREMENT = re.compile(
    r"""(?:\d{2,3}/(?=\d{2,3}\b))?"""  # a blood pressure
    r"""[<>≤≥=~$€£'" ]*[-+−(]?[.,]?\d(?:[\d.,' \xa0\u202f]*\d)?(?:[eE][-+]?\d+)?\)?\s*(?P<unit>\D*)"""
)
_DATE = re.compile(r"\d{1,4}[-/. ](?:\d{1,2}|[^\W\d]{3,9})[-/. ]\d{1,4}(?:[ T].*)?|[^\W\d]{3,9} \d{1,2},? \d{4}")
_TIME = re.compile(r"\d{1,3}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?")
_SPREADSHEET_ERRORS = frozenset(["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"])
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+")
_FEWEST_IDENTIFIERS = 10


def number_level(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)


def numbers_as_texts(values: Vector) -> Texts:
    """The levels are in order of value."""
    distinct, codes = np.unique(values, return_inverse=True)
    levels = [number_level(value) for value in distinct.tolist() if value == value]
    return levels, np.where(np.isnan(values), -1, codes).astype(np.int32)


def group_digest(column: str, level: str) -> str:
    """Stands for a subject's id, so that a version does not hold it in the clear."""
    return hashlib.sha256(f"{len(column)}:{column}{level}".encode()).hexdigest()[:32]


def keyed_digests(key: str, digests: Iterable[str]) -> list[str]:
    """The form in which a version holds them, so that one subject looks different in every version."""
    if not key:
        return list(digests)
    secret = bytes.fromhex(key)
    return [hashlib.blake2s(digest.encode(), digest_size=16, key=secret).hexdigest() for digest in digests]


def derive_key(texts: Iterable[str], arrays: Iterable[NDArray[Any]]) -> str:
    """A key made from a fit's request and rows. A random one would give the same fit another digest each time."""
    digest = hashlib.sha256("\0".join(texts).encode())
    for array in arrays:
        digest.update(array.ravel(order="F").data)
    return digest.hexdigest()[:32]


def used_levels(levels: Sequence[str], codes: Codes, keep_order: bool) -> tuple[list[str], Codes]:
    """Drops the levels that no row has, and sorts the rest by code point, or by value if all are numbers."""
    used = [levels[code] for code in np.flatnonzero(np.bincount(codes, minlength=len(levels))).tolist()]
    if not keep_order:
        used = sorted(set(used))
        if all(map(NUMBER.fullmatch, used)):
            used.sort(key=float)
    place = {level: position for position, level in enumerate(used)}
    return used, recode(codes, [place.get(level, -1) for level in levels])


def check_is_categorical(name: str, levels: Sequence[str], codes: Codes, row_numbers: Indices) -> None:
    """Refuses text that would silently become a meaningless factor."""
    way_out = f"or write factor({name[:80]}) if these really are categories"
    if errors := _SPREADSHEET_ERRORS.intersection(levels):
        row = int((codes == levels.index(min(errors))).argmax())
        raise Refusal(
            "NUMBERS_AS_TEXT",
            f"row {row_numbers[row]}: {quoted(name)} holds the spreadsheet's error {quoted(min(errors))}. "
            f"Mend or empty such cells, {way_out}",
        )
    short = [level[:100] for level in levels]
    for pattern, kind, advice in (
        (_DATE, "dates", "the days since a start"),
        (_TIME, "times", "them as minutes or hours"),
    ):
        if sum(bool(pattern.fullmatch(level.strip())) for level in short) > len(levels) / 2:
            raise Refusal(
                "DATES_AS_TEXT", f"{quoted(name)} holds {kind}, such as {quoted(levels[0])}. Send {advice}, {way_out}"
            )
    plain = np.array([bool(NUMBER.fullmatch(level)) for level in short])
    matches = [_MEASUREMENT.fullmatch(level.strip()) for level in short]
    units = Counter(match["unit"].lower() for match in matches if match)
    with_a_unit = max((count for unit, count in units.items() if unit and count > 1), default=0)
    if plain[codes].mean() > 0.5 or units[""] + with_a_unit > max(1, len(levels) / 2):
        row = int(plain[codes].argmin())
        raise Refusal(
            "NUMBERS_AS_TEXT",
            f"{quoted(name)} is text that is mostly numbers: row {row_numbers[row]} has "
            f"{quoted(levels[codes[row]])}. Send plain numbers, {way_out}",
        )
    if len(levels) >= _FEWEST_IDENTIFIERS and len(levels) > 0.8 * len(codes):
        raise Refusal(
            "NEARLY_UNIQUE",
            f"{quoted(name)} has {len(levels):,} different values in {len(codes):,} rows, like a name or a record "
            f"number. Leave it out with `- {name[:80]}`, {way_out}",
        )
    check_spelling(name, levels)


def check_spelling(name: str, levels: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for level in levels:
        plain = _normalised(level).rstrip(".")
        folded = plain.casefold()
        # In genotypes, such as Aa and aa, the case is the meaning.
        other = spellings.setdefault(plain if _GENOTYPE.fullmatch(folded) else folded, level)
        if other != level:
            alike = _normalised(other) == _normalised(level)
            how = ", which differ in a space or in how a letter is encoded" if alike else ""
            raise Refusal(
                "INCONSISTENT_SPELLING",
                f"{quoted(name)} has both {quoted(other)} and {quoted(level)}{how}. Spell them alike, "
                f"or write factor({name[:80]}) if they really differ",
            )


def _normalised(level: str) -> str:
    """An accent may be one character or two, a letter of any width, and a space of any kind or length."""
    return " ".join(unicodedata.normalize("NFKC", level).split())
