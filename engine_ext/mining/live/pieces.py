"""Stretches of cases that carry their own context, so that a miner can count them at any time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from engine_ext.core.events import Event
from engine_ext.mining.intake import MAX_ACTIVITIES
from engine_ext.mining.miner import Miner

Ending = Literal["end", "cancel"]
OTHER = "[other activities]"


class Tail(Struct, omit_defaults=True):
    """Where a case stands."""

    version: str | None
    path: list[str] = []  # its latest activities
    time: datetime | None = None  # of the last
    ending: Ending | None = None
    is_empty: bool = False  # it was counted without a step, at `time`, and its start may move

    @property
    def is_needed(self) -> bool:
        return self.ending != "end" or self.is_empty


class Completion(Struct, omit_defaults=True, gc=False):
    activity: str
    time: datetime | None
    participant: str | None = None
    started: datetime | None = None


class Piece(Struct, omit_defaults=True):
    case: str
    after: Tail
    steps: list[Completion]
    ending: Ending | None
    taken_back: bool = False  # a whole case, counted before, that has turned out otherwise


def count_pieces(miner: Miner, pieces: Sequence[Piece]) -> None:
    """Leaves no case open in the miner."""
    known = set(miner.activities)

    def name(activity: str) -> str:
        # Refusing would stop the mining of every process.
        if len(known) < MAX_ACTIVITIES - 1:
            known.add(activity)
        return activity if activity in known else OTHER

    def events(piece: Piece) -> Iterator[Event]:
        case, after = piece.case, piece.after
        if not after.path:
            yield Event(case, "", None, "cancel")  # forgets where an earlier count stood
        for step in piece.steps:
            yield Event(
                case, name(step.activity), step.time, "task", step.participant, step.started
            )
        if piece.ending:
            yield Event(case, "", after.time, piece.ending)

    counted = [piece for piece in pieces if not piece.taken_back]
    tails = {piece.case: piece.after for piece in reversed(counted)}
    miner.resume(Event(case, name(a), tail.time) for case, tail in tails.items() for a in tail.path)
    miner.update(event for piece in counted for event in events(piece))
    miner.take_back(event for piece in pieces if piece.taken_back for event in events(piece))
    miner.update(Event(piece.case, "", None, "cancel") for piece in pieces)
