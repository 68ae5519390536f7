"""Turns each batch of the event log into pieces of cases, in the transaction of its cursor."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import cast

from engine_ext.core.events import ACTIVITY_KINDS, CLOSING_KINDS, Event
from engine_ext.history.log import History
from engine_ext.mining.counts import LONGEST_PATH
from engine_ext.mining.live.pieces import Completion, Ending, Piece, Tail
from engine_ext.mining.live.store import MinerStore


@dataclass
class Follower:
    _store: MinerStore
    _log: History

    def __call__(self, batch: list[Event]) -> None:
        cases: dict[str, list[Event]] = defaultdict(list)
        for event in batch:
            cases[event.case].append(event)
        stored = self._store.tails([case for case in cases if cases[case][0].kind != "start"])
        pieces: dict[str, list[Piece]] = defaultdict(list)
        tails = {}
        for case, events in cases.items():
            first = events[0]
            ending: Ending | None = None if first.kind == "start" else "end"
            tail = stored.get(case) or Tail(first.version, [], first.time, ending)
            if found := list(self._pieces(case, tail, events)):
                pieces[str(first.process)] += found
            tails[case] = _moved(found[-1]) if found else tail
        self._store.save_tails(
            {case: tail for case, tail in tails.items() if tail.is_needed},
            [case for case in stored if not tails[case].is_needed],
        )
        self._store.save_rules(event for event in batch if event.kind == "rule")
        for process, own in pieces.items():
            self._store.append(process, batch[-1].position, own)

    def retract(self, retracted: list[Event], position: int) -> None:
        """Counts their cases anew without these events. `position` is how far it has counted."""
        gone = {event.position for event in retracted}
        whole = {event.case for event in retracted if event.kind == "start"}
        cases: dict[str, list[Event]] = defaultdict(list)
        for event in retracted:
            cases[event.case].append(event)
        stored, tails, pieces = self._store.tails(list(cases)), {}, []
        for case, events in cases.items():
            if case not in whole:
                events = [e for e in self._log.events_of(int(case)) if e.position <= position]
            tail = stored.get(case) or Tail(None, ending="end")
            ending, began = tail.ending, tail.time if tail.is_empty else events[0].time
            beginning = Tail(events[-1].version, [], began)
            pieces.append(Piece(case, beginning, _by_time(events), ending, True))
            if case not in whole:
                left = _by_time([event for event in events if event.position not in gone])
                pieces.append(Piece(case, beginning, left, ending))
                tails[case] = _moved(pieces[-1])
        self._store.save_tails({case: t for case, t in tails.items() if t.is_needed}, [])
        self._store.append(str(retracted[0].process), 0, pieces)

    def _pieces(self, case: str, tail: Tail, events: list[Event]) -> Iterator[Piece]:
        steps, ending = _steps(events), _ending(events, tail.ending)
        times = [tail.time if tail.path else None, *(step.time for step in steps)]
        in_order = all(a <= b for a, b in pairwise(filter(None, times)))
        if in_order and not tail.ending and events[-1].version == tail.version:
            if steps or ending:
                yield Piece(case, tail, steps, ending)
            return
        if not steps and ending == tail.ending and ending:
            return

        # The case was migrated or reopened, or an event came late: count it anew.
        if not (summary := self._log.summaries([int(case)]).get(int(case))):
            return  # erased, and this is its end, kept for followers that were behind
        history = self._log.events_of(int(case))
        earlier = [event for event in history if event.position < events[0].position]
        order = _steps if summary.origin == "engine" else _by_time
        before, after = order(earlier), order([*earlier, *events])
        began = tail.time if tail.is_empty else (earlier or events)[0].time
        if earlier:
            yield Piece(case, Tail(earlier[-1].version, [], began), before, tail.ending, True)
        yield Piece(case, Tail(events[-1].version, [], began), after, ending)


def _steps(events: list[Event]) -> list[Completion]:
    done = (event for event in events if event.kind in ACTIVITY_KINDS)
    return [
        Completion(event.activity, event.time, event.participant, event.started) for event in done
    ]


def _by_time(events: list[Event]) -> list[Completion]:
    """Other systems' events can arrive late."""
    return sorted(_steps(events), key=attrgetter("time"))


def _ending(events: list[Event], ending: Ending | None) -> Ending | None:
    for event in events:
        if event.kind in CLOSING_KINDS:
            ending = cast(Ending, event.kind)
        elif event.kind == "reopen":
            ending = None
    return ending


def _moved(piece: Piece) -> Tail:
    before = piece.after
    path = [*before.path, *(step.activity for step in piece.steps)][-LONGEST_PATH:]
    time = piece.steps[-1].time if piece.steps else before.time
    return Tail(before.version, [] if piece.ending else path, time, piece.ending, not path)
