"""How large an expression, its values and its work may be.

Work is counted, not timed, so that an expression fails or succeeds alike on every machine.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

MAX_SOURCE = 100_000  # characters of an expression or script
MAX_NESTING = 100  # levels of its tree
MAX_BRACKETS = 30  # inside each other, in FEEL and JUEL
MAX_DIGITS = 1000  # of a number
MAX_REPEAT = 1_000_000  # characters or items made by one repetition, width or range
ITEM = 16  # what an item adds to a value's size; a character adds 1
MAX_SIZE = 16 * 2**20
MAX_WORK = 100_000_000  # the sizes of all values handled, and STEP for each step of a loop
STEP = 50
MAX_COLLISIONS = 16  # different values with one hash, in a set or dict

MAX_BITS = (10**MAX_DIGITS).bit_length()
SMALL = frozenset({int, float, bool, type(None), date, datetime, timedelta})


class Refused(Exception):
    """Beyond what a diagram may do without being trusted."""


def check_repeat(count: int) -> None:
    if count > MAX_REPEAT:
        raise Refused(f"it would make more than {MAX_REPEAT:,} characters or items at once")


def check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise Refused(f"a value would be larger than {MAX_SIZE >> 20} MB")


def check_bits(bits: float) -> None:
    if bits > MAX_BITS:
        raise Refused(f"a number would have more than {MAX_DIGITS:,} digits")


def check_number(value: Any) -> None:
    if type(value) is int:
        check_bits(value.bit_length())
    elif type(value) is Decimal:
        check_bits(max(abs(value.adjusted()), len(str(value))) * 3.32)


def hashable(items: Iterable[Any]) -> list[Any]:
    """Values that share a hash make a set or dict take quadratic time, unseen by any count."""
    items = list(items)
    alike: dict[int, set[Any]] = {}
    for item in items:
        if type(item) is not str:  # whose hashes cannot be foreseen
            group = alike.setdefault(hash(item), set())
            group.add(item)
            if len(group) > MAX_COLLISIONS:
                raise Refused("too many of a set's or dict's keys would have the same hash")
    return items


def make_set(items: Iterable[Any] = ()) -> set[Any]:
    return set(hashable(items))


def make_dict(entries: Any = (), /, **named: Any) -> dict[Any, Any]:
    if not isinstance(entries, Mapping):
        entries = list(entries)
        hashable(key for key, _ in entries)
    return dict(entries, **named)


def size_of(value: Any, known: dict[int, tuple[int, Any]]) -> int:
    """The size when written out, so a part that is shared counts every time it appears.

    `known` remembers containers by id, and holds them so that no id is reused.
    """
    kind = type(value)
    if kind is str or kind is bytes:
        return ITEM + len(value)
    if kind in SMALL:
        return ITEM
    if id(value) in known:
        return known[id(value)][0]
    if kind is not list and not isinstance(value, Collection):
        check_number(value)
        return ITEM
    size = ITEM + _size_of_items(value, known)
    if isinstance(value, Mapping):
        size += _size_of_items(value.values(), known)
    known[id(value)] = size, value
    return size


def _size_of_items(items: Collection[Any], known: dict[int, tuple[int, Any]]) -> int:
    size = ITEM * len(items)
    for item in items:
        if isinstance(item, str):
            size += len(item)
        elif type(item) not in SMALL:
            size += size_of(item, known) - ITEM
    return size
