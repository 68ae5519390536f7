"""The miner's tables.

Saving a miner costs as much as its model is large, however few events came. So a batch only
appends to a journal, which is folded into the saved miners once it has grown.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from engine_ext.core.events import Event
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.mining.live.pieces import Piece, Tail, count_pieces
from engine_ext.mining.miner import Miner

JOURNAL_STEPS, JOURNAL_BATCHES = 5_000, 200  # what a reader has to count for itself, at most
_WHOLE_PROCESS = ""

_TAIL = Format("case tail", Tail)
_PIECES = Format("mining journal", list[Piece])


@dataclass
class MinerStore:
    _db: Database

    def tails(self, cases: Sequence[str]) -> dict[str, Tail]:
        sql = f"SELECT case_id, tail FROM mining_cases WHERE case_id IN ({placeholders(cases)})"
        rows = self._db.rows(sql, list(map(int, cases))) if cases else []
        return {str(case): _TAIL.loads(tail) for case, tail in rows}

    def save_tails(self, tails: Mapping[str, Tail], ended: Iterable[str]) -> None:
        self._db.execute_many(
            """INSERT INTO mining_cases (case_id, tail) VALUES (?, ?)
               ON CONFLICT (case_id) DO UPDATE SET tail = excluded.tail""",
            [(int(case), _TAIL.dumps(tail).encode()) for case, tail in tails.items()],
        )
        gone = [(int(case),) for case in ended]
        self._db.execute_many("DELETE FROM mining_cases WHERE case_id = ?", gone)

    def save_rules(self, fired: Iterable[Event]) -> None:
        self._db.execute_many(
            """INSERT INTO mining_rules (process, activity, element) VALUES (?, ?, ?)
               ON CONFLICT DO NOTHING""",
            list({(rule.process, rule.activity, rule.element) for rule in fired if rule.element}),
        )

    def rules(self, process: str) -> dict[str, set[str]]:
        elements = defaultdict(set)
        sql = "SELECT activity, element FROM mining_rules WHERE process = ?"
        for activity, element in self._db.rows(sql, (process,)):
            elements[activity].add(element)
        return elements

    def append(self, process: str, position: int, pieces: list[Piece]) -> None:
        position = max(position, self.position(process) + 1)  # a retraction has none of its own
        steps = sum(len(piece.steps) + 1 for piece in pieces)
        row = {
            "process": process,
            "position": position,
            "steps": steps,
            "pieces": _PIECES.dumps(pieces).encode(),
        }
        self._db.insert("mining_journal", row)
        sql = "SELECT COUNT(*), SUM(steps) FROM mining_journal WHERE process = ?"
        [(batches, steps)] = self._db.rows(sql, (process,))
        if batches >= JOURNAL_BATCHES or steps >= JOURNAL_STEPS:
            self.fold(process)

    def cases_in_journal(self, process: str) -> set[int]:
        return {int(piece.case) for _, pieces in self._journal(process) for piece in pieces}

    def position(self, process: str) -> int:
        """Changes whenever the process's counts do."""
        newest: int | None = self._db.value(
            """SELECT MAX(position) FROM (
                   SELECT position FROM mining_journal WHERE process = ?
                   UNION ALL SELECT position FROM mining_states WHERE process = ?) AS positions""",
            (process, process),
        )
        return newest or 0

    def miner(self, process: str, version: str | None) -> Miner:
        # The journal first: if it is folded meanwhile, the state has all that was read of it.
        return self._caught_up(process, version, self._journal(process))

    def fold(self, process: str) -> None:
        journal, position = self._journal(process), self.position(process)
        versions = {piece.after.version for _, pieces in journal for piece in pieces}
        for version in versions | {None}:
            state = self._caught_up(process, version, journal).dump()
            self._db.execute(
                """INSERT INTO mining_states (process, version, position, state) VALUES (?, ?, ?, ?)
                   ON CONFLICT (process, version)
                   DO UPDATE SET position = excluded.position, state = excluded.state""",
                (process, version or _WHOLE_PROCESS, position, state),
            )
        self._db.execute("DELETE FROM mining_journal WHERE process = ?", (process,))

    def _journal(self, process: str) -> list[tuple[int, list[Piece]]]:
        sql = "SELECT position, pieces FROM mining_journal WHERE process = ? ORDER BY position"
        return [(position, _PIECES.loads(raw)) for position, raw in self._db.rows(sql, (process,))]

    def _caught_up(
        self, process: str, version: str | None, journal: list[tuple[int, list[Piece]]]
    ) -> Miner:
        saved = self._db.row(
            "SELECT position, state FROM mining_states WHERE process = ? AND version = ?",
            (process, version or _WHOLE_PROCESS),
        )
        folded, miner = (saved[0], Miner.load(saved[1])) if saved else (0, Miner())
        pending = (piece for position, pieces in journal if position > folded for piece in pieces)
        own = [piece for piece in pending if version in (None, piece.after.version)]
        count_pieces(miner, own)
        # Taking back leaves names and extreme times behind, which only a new miner lacks.
        is_emptied = any(piece.taken_back for piece in own[-1:]) and miner.discover().empty
        return Miner() if is_emptied else miner
