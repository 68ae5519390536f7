"""How long work says how far it has come."""

from collections.abc import Callable

Progress = Callable[[float], None]  # takes the share done, from 0 to 1


def silent(share: float) -> None:
    """For callers who do not listen."""


def between(progress: Progress, first: float, last: float) -> Progress:
    """For a part of the work that takes the whole from one share to another."""
    return lambda share: progress(first + share * (last - first))
