"""Context variables, cut into segments: their common text values and bands of their numbers."""

import math
import re
from bisect import bisect_left
from collections.abc import Collection, Container, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, Self

import numpy as np
from msgspec import Struct

from engine_ext.ppis.definition import LARGEST_VALUE
from engine_ext.ppis.rewards import Floats
from engine_ext.routing.ledger import ContextValue, Ints, Ledger

OTHER = "other or missing"
MAX_LEVELS = 24
MAX_BANDS = 8
_LONGEST_TEXT = 200
# Logs often hold amounts as text. A leading zero marks a code, which stays text.
_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,15})?")
_BAND = re.compile(r"(up to |over )?({0})(?:( to )({0}))?".format(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"))
_ERASED = "(erased value {})"


def context_of(names: Sequence[str], variables: Mapping[str, Any]) -> list[ContextValue]:
    return [_context_value(variables.get(name)) for name in names]


def _context_value(value: object) -> ContextValue:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and not _NUMERAL.fullmatch(value):
        return value[:_LONGEST_TEXT] or None
    if not isinstance(value, int | float | Decimal | str):
        return None
    try:
        number = float(value)
    except (OverflowError, ValueError):
        return None
    return number if abs(number) <= LARGEST_VALUE else None


def rounded(number: float) -> float:
    """To two digits, which is near enough for a band and points to nobody."""
    return float(f"{number:.2g}")


def label_without_erased(label: str, place: int, stored: Collection[ContextValue]) -> str:
    """One of `Segments.labels`, naming only values that a stored case has.

    >>> labels = "north", "Kim", "over 5 to 1234"
    >>> [label_without_erased(each, 1, {"north", 5.0}) for each in labels]
    ['north', '(erased value 1)', 'over 5 to 1200']
    """
    if label == OTHER or label in stored:
        return label
    band = _BAND.fullmatch(label)
    if not band or any(f"{float(n):.10g}" != n for n in band.group(2, 4) if n):
        return _ERASED.format(place)
    shown = {f"{value:.10g}" for value in stored if isinstance(value, float)}
    parts = list(band.groups(""))
    parts[1::2] = [n if not n or n in shown else f"{rounded(float(n)):.10g}" for n in parts[1::2]]
    return "".join(parts)


class Segments(Struct, frozen=True):
    """One variable's segments: its levels, then its bands, then one for whatever is left."""

    levels: tuple[str, ...] = ()
    band_tops: tuple[float, ...] = ()  # the last band also takes anything larger
    exact: bool = False  # each band holds a single number

    @classmethod
    def fit(cls, ledger: Ledger, variable: int) -> Self:
        texts = list(ledger.levels[variable])
        counts = np.bincount(ledger.codes(variable) + 1, minlength=1)[1:]
        common = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        levels = tuple(sorted(texts[code] for code in common if counts[code] > 1))
        numbers = ledger.numbers(variable)
        numbers = np.sort(numbers[~np.isnan(numbers)])
        tops = np.unique(numbers)
        exact = len(tops) <= MAX_BANDS
        if not exact:
            bands = min(MAX_BANDS, max(2, math.isqrt(len(numbers)) // 5))
            tops = np.unique(numbers[np.arange(1, bands + 1) * len(numbers) // bands - 1])
        return cls(levels, tuple(tops.tolist()), exact)

    @property
    def count(self) -> int:
        return len(self.levels) + len(self.band_tops) + 1

    @property
    def labels(self) -> list[str]:
        tops = [f"{top:.10g}" for top in self.band_tops]
        if not self.exact and len(tops) > 1:
            inner = [f"over {low} to {high}" for low, high in pairwise(tops[:-1])]
            tops = [f"up to {tops[0]}", *inner, f"over {tops[-2]}"]
        return [*self.levels, *tops, OTHER]

    def without_erased(self, stored: Container[ContextValue]) -> Self:
        """The same segments, naming only values that a stored case has."""
        levels = (
            each if each in stored else _ERASED.format(n) for n, each in enumerate(self.levels, 1)
        )
        tops = (top if top in stored else rounded(top) for top in self.band_tops)
        return type(self)(tuple(levels), tuple(sorted(tops)), self.exact)

    def of(self, value: ContextValue) -> int:
        if isinstance(value, str) and value in self.levels:
            return self.levels.index(value)
        if isinstance(value, float) and self.band_tops:
            return len(self.levels) + bisect_left(self.band_tops, value, hi=len(self.band_tops) - 1)
        return self.count - 1

    def of_all(self, ledger: Ledger, variable: int) -> Ints:
        codes = ledger.levels[variable]
        by_code = np.full(len(codes) + 1, self.count - 1, dtype=np.intp)
        by_code[[codes[level] for level in self.levels]] = np.arange(len(self.levels))
        segments = by_code[ledger.codes(variable)]
        if self.band_tops:
            numbers = ledger.numbers(variable)
            bands = len(self.levels) + np.searchsorted(self.band_tops[:-1], numbers)
            segments = np.where(np.isnan(numbers), segments, bands)
        return segments


def features_of(segments: Sequence[Segments], cell: Sequence[int]) -> Floats:
    """A constant, then a 1 for the cell's segment of each variable."""
    features = np.zeros(1 + sum(variable.count for variable in segments))
    features[0] = 1
    offset = 1
    for variable, segment in zip(segments, cell, strict=True):
        features[offset + segment] = 1
        offset += variable.count
    return features


def cells_of(segments: Sequence[Segments], ledger: Ledger) -> tuple[Ints, Floats]:
    """Each case's cell, which is its combination of segments, and each cell's features."""
    if not segments:
        return np.zeros(ledger.size, dtype=np.intp), np.ones((1, 1))
    shape = [variable.count for variable in segments]
    columns = [variable.of_all(ledger, index) for index, variable in enumerate(segments)]
    seen, cell = np.unique(np.ravel_multi_index(columns, shape), return_inverse=True)
    one_hot = [np.eye(n)[at] for n, at in zip(shape, np.unravel_index(seen, shape), strict=True)]
    return cell, np.hstack([np.ones((len(seen), 1)), *one_hot])
