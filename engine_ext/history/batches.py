"""Cuts bulk work into transactions that are short enough to let other writers through."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from engine_ext.db import Database

CASES = 500
EVENTS = 5000

Item = TypeVar("Item")


def batches(items: Iterable[Item], events_in: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Of cases.

    >>> list(batches([3000, 1500, 900, 9000], int))
    [[3000, 1500], [900], [9000]]
    """
    batch: list[Item] = []
    events = 0
    for item in items:
        size = events_in(item)
        if batch and (len(batch) == CASES or events + size > EVENTS):
            yield batch
            batch, events = [], 0
        batch.append(item)
        events += size
    if batch:
        yield batch


def batches_of_cases(db: Database, condition: str, params: Sequence[Any]) -> Iterator[list[int]]:
    """The ids of the cases that meet a condition, rising. They are read as they are needed."""
    sql = f"""SELECT id, activity_count FROM cases WHERE {condition} AND id > ?
              ORDER BY id LIMIT {10 * CASES}"""
    after = 0
    while rows := db.rows(sql, [*params, after]):
        for batch in batches(rows, lambda row: row[1]):
            yield [case_id for case_id, _ in batch]
        after = rows[-1][0]
