"""Numbers as people and spreadsheets spell them."""

import re
import unicodedata
from collections.abc import Iterable

_GROUPING = " '\u2019"
_CURRENCY = "[$€£¥₹]"
_OTHER_MARK = {".": ",", ",": "."}


def _spelling(mark: str) -> re.Pattern[str]:
    # A leading zero or more digits than a float holds make a code, not a number.
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_GROUPING}]\d{{3}}){{1,4}}"
    digits = (
        rf"(?:(?:0|[1-9]\d{{0,14}}|{grouped})(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]\d{{1,3}})?"
    )
    amount = rf"(?:{_CURRENCY} ?)?{digits}(?: ?{_CURRENCY})?"
    return re.compile(rf"[-+]?{amount}|{_CURRENCY} ?-{digits}|{amount}-|\({amount}\)", re.ASCII)


_SPELLINGS = {mark: _spelling(mark) for mark in _OTHER_MARK}
_TO_PYTHON = {
    mark: str.maketrans({mark: "."} | dict.fromkeys(other + _GROUPING + _CURRENCY + "()", ""))
    for mark, other in _OTHER_MARK.items()
}


def decimal_marks(texts: list[str]) -> str:
    """The marks with which every text is a number: none, one or both."""
    return "".join(
        mark for mark, form in _SPELLINGS.items() if all(map(form.fullmatch, map(_narrow, texts)))
    )


def read_numbers(texts: Iterable[str], mark: str) -> list[int] | list[float]:
    """Integers if all are spelled so. `mark` is one of their `decimal_marks`."""
    plain = []
    for text in map(_narrow, texts):
        sign = "-" if text.endswith(("-", ")")) else ""
        plain.append(sign + text.removesuffix("-").translate(_TO_PYTHON[mark]))
    if all(text.lstrip("-+").isdigit() for text in plain):
        return list(map(int, plain))
    return list(map(float, plain))


def _narrow(text: str) -> str:
    """Full-width digits, no-break spaces and the minus sign as their ASCII twins."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")
