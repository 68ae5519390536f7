"""The SQL of experiments: their state, and the append-only decisions and outcomes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.routing.allocation import Basis
from engine_ext.routing.entries import CaseResult, PastCase
from engine_ext.routing.ledger import ContextValue
from engine_ext.routing.office import Comparison
from engine_ext.routing.plan import ExperimentPlan, Findings
from engine_ext.routing.results import Results

Status = Literal["running", "paused", "stopped"]

_context_of = msgspec.json.Decoder(list[ContextValue]).decode
_shares_of = msgspec.json.Decoder(list[float]).decode
_WITH_CONTEXT = ("experiment_history", "experiment_decisions")
_BATCH = 2000
_OUTCOME = Format("case result", CaseResult)
_RESULTS = Format("experiment results", Results)


class Experiment(Struct, frozen=True, kw_only=True):
    id: int = 0
    revision: int = 0
    process: str
    plan: ExperimentPlan
    findings: Findings
    outside: bool  # its versions run in another system
    status: Status = "running"
    started_at: datetime
    stopped_at: datetime | None = None
    stopped_because: str | None = None  # unless an owner stopped it
    promoted: str | None = None
    verdict_at: datetime | None = None
    cases_at_verdict: int | None = None

    @property
    def comparison(self) -> Comparison:
        """What the verdict rests on. Queues change only times."""
        return self.findings.office.comparison if self.plan.timed else "cases"


class RoutingDecision(NamedTuple):
    experiment: int
    number: int
    version: int
    shares: list[float]
    basis: Basis
    started_at: datetime
    context: list[ContextValue]
    cluster_id: int | None = None
    unit: str | None = None

    def as_row(self) -> dict[str, object]:
        texts = {"shares": _text(self.shares), "context": _text(self.context)}
        return self._asdict() | texts | {"started_at": to_micros(self.started_at)}


# It is also the setting in which a process holds its running or paused experiment.
EXPERIMENT = Format("experiment", Experiment)


@dataclass
class ExperimentStore:
    _db: Database

    def create(self, experiment: Experiment, results: Results, history: Iterable[PastCase]) -> int:
        number: int = self._db.value(
            """INSERT INTO experiments (process, revision, state, results) VALUES (?, 0, ?, ?)
               RETURNING id""",
            (experiment.process, EXPERIMENT.dumps(experiment), _RESULTS.dumps(results)),
        )
        self._db.execute_many(
            """INSERT INTO experiment_history
                   (experiment, case_id, started_at, context, outcome, cluster_id)
               VALUES (?, ?, ?, ?, ?, ?)""",
            [
                (number, case_id, started, _text(context), _OUTCOME.dumps(outcome), cluster)
                for case_id, started, context, outcome, cluster in history
            ],
        )
        return number

    def save(self, experiment: Experiment, results: Results | None = None) -> bool:
        """False, and nothing saved, if another writer has been first."""
        sql = """UPDATE experiments SET state = ?, results = COALESCE(?, results),
                     revision = revision + 1 WHERE id = ? AND revision = ?"""
        texts = EXPERIMENT.dumps(experiment), results and _RESULTS.dumps(results)
        return self._db.execute(sql, (*texts, experiment.id, experiment.revision)) > 0

    def get(self, number: int) -> Experiment:
        sql = "SELECT revision, state FROM experiments WHERE id = ?"
        [(revision, state)] = self._db.rows(sql, (number,))
        return msgspec.structs.replace(EXPERIMENT.loads(state), id=number, revision=revision)

    def results(self, number: int) -> Results:
        text = self._db.value("SELECT results FROM experiments WHERE id = ?", (number,))
        return _RESULTS.loads(text)

    def ids(self, process: str) -> list[int]:
        """Newest first."""
        sql = "SELECT id FROM experiments WHERE process = ? ORDER BY id DESC"
        return self._db.column(sql, (process,))

    def next_number(self, experiment: int) -> int:
        """Cases that start at once on several nodes may share one, which does no harm."""
        last: int | None = self._db.value(
            "SELECT number FROM experiment_decisions WHERE experiment = ? ORDER BY id DESC LIMIT 1",
            (experiment,),
        )
        return 0 if last is None else last + 1

    def decision(self, case_id: int) -> RoutingDecision | None:
        return self._decision("case_id = ?", case_id)

    def latest_for_unit(self, experiment: int, unit: str) -> RoutingDecision | None:
        return self._decision("experiment = ? AND unit = ? ORDER BY id DESC", experiment, unit)

    def _decision(self, condition: str, *params: object) -> RoutingDecision | None:
        columns = ", ".join(RoutingDecision._fields)
        row = self._db.row(
            f"SELECT {columns} FROM experiment_decisions WHERE {condition} LIMIT 1", params
        )
        if row is None:
            return None
        stored = dict(zip(RoutingDecision._fields, row, strict=True))
        return RoutingDecision(**stored)._replace(
            shares=_shares_of(stored["shares"]),
            started_at=from_micros(stored["started_at"]),
            context=_context_of(stored["context"]),
        )

    def has_any(self) -> bool:
        return self._db.row("SELECT 1 FROM experiments LIMIT 1") is not None

    def routed(self, case_ids: Collection[int]) -> dict[int, int]:
        """The experiment of each of these cases that was routed."""
        sql = f"""SELECT case_id, experiment FROM experiment_decisions
                  WHERE case_id IN ({placeholders(case_ids)})"""
        return dict(self._db.rows(sql, list(case_ids)))

    def add_outcomes(self, experiment: int, outcomes: Iterable[tuple[int, CaseResult]]) -> None:
        self._db.execute_many(
            "INSERT INTO experiment_outcomes (experiment, case_id, outcome) VALUES (?, ?, ?)",
            [(experiment, case_id, _OUTCOME.dumps(outcome)) for case_id, outcome in outcomes],
        )

    def history(self, experiment: int) -> list[PastCase]:
        rows = self._db.rows(
            """SELECT case_id, started_at, context, outcome, cluster_id FROM experiment_history
               WHERE experiment = ? ORDER BY id""",
            (experiment,),
        )
        return [
            PastCase(case_id, started, _context_of(context), _OUTCOME.loads(outcome), cluster)
            for case_id, started, context, outcome, cluster in rows
        ]

    def count_cases(self, experiment: int, last_decision: int) -> int:
        count: int = self._db.value(
            """SELECT (SELECT COUNT(*) FROM experiment_history WHERE experiment = ?)
                    + (SELECT COUNT(*) FROM experiment_decisions
                       WHERE experiment = ? AND id <= ?)""",
            (experiment, experiment, last_decision),
        )
        return count

    def decisions_after(
        self, experiment: int, position: int
    ) -> Iterable[tuple[int, int, int, int, list[float], list[ContextValue], int | None]]:
        """Position, case, version, start, shares, context and cluster."""
        rows = self._db.rows(
            """SELECT id, case_id, version, started_at, shares, context, cluster_id
               FROM experiment_decisions
               WHERE experiment = ? AND id > ? AND id <= ? ORDER BY id""",
            (experiment, position, self._db.settled_id("experiment_decisions")),
        )
        return (
            (number, case_id, version, started, _shares_of(shares), _context_of(context), cluster)
            for number, case_id, version, started, shares, context, cluster in rows
        )

    def outcomes_after(self, experiment: int, position: int) -> list[tuple[int, int, CaseResult]]:
        # One follower writes them all, so they commit in order.
        rows = self._db.rows(
            """SELECT id, case_id, outcome FROM experiment_outcomes
               WHERE experiment = ? AND id > ? ORDER BY id""",
            (experiment, position),
        )
        return [(number, case_id, _OUTCOME.loads(outcome)) for number, case_id, outcome in rows]

    # Erasure. A row that outlives its case has the negative of its own id as its `case_id`.

    def erasures(self, experiment: int) -> int:
        """Rises when stored rows change, so that every node reads them again."""
        return int(self._db.value("SELECT erasures FROM experiments WHERE id = ?", (experiment,)))

    def note_erasure(self, experiment: int) -> None:
        sql = "UPDATE experiments SET erasures = erasures + 1 WHERE id = ?"
        self._db.execute(sql, (experiment,))

    def detach(self, case_ids: Sequence[int], blur: Callable[[ContextValue], ContextValue]) -> None:
        among, changed = f"case_id IN ({placeholders(case_ids)})", set()
        self._db.execute(f"UPDATE experiment_decisions SET unit = NULL WHERE {among}", case_ids)
        self._db.execute(
            f"""UPDATE experiment_outcomes SET case_id = (
                    SELECT -id FROM experiment_decisions
                    WHERE case_id = experiment_outcomes.case_id)
                WHERE {among}""",
            case_ids,
        )
        for table in _WITH_CONTEXT:
            sql = f"SELECT id, experiment, context FROM {table} WHERE {among}"
            rows = self._db.rows(sql, case_ids)
            self._db.execute_many(
                f"UPDATE {table} SET case_id = -id, context = ? WHERE id = ?",
                [(_text(list(map(blur, _context_of(text)))), number) for number, _, text in rows],
            )
            changed |= {experiment for _, experiment, _ in rows}
        for experiment in sorted(changed):
            self.note_erasure(experiment)

    def forget_words(self, case_ids: Sequence[int]) -> None:
        """Of what the cases wrote, only truth values may outlive them."""
        for table in ("experiment_history", "experiment_outcomes"):
            sql = f"SELECT id, outcome FROM {table} WHERE case_id IN ({placeholders(case_ids)})"
            news = []
            for number, text in self._db.rows(sql, case_ids):
                outcome = _OUTCOME.loads(text)
                kept = {k: v for k, v in outcome.decisions.items() if v in ("true", "false")}
                if kept != outcome.decisions:
                    outcome.decisions = kept
                    news.append((_OUTCOME.dumps(outcome), number))
            self._db.execute_many(f"UPDATE {table} SET outcome = ? WHERE id = ?", news)

    def stored_contexts(self, experiment: int) -> Iterator[tuple[list[ContextValue], int]]:
        """Each context of the cases that have not been erased, with their number."""
        for table in _WITH_CONTEXT:
            sql = f"""SELECT context, COUNT(*) FROM {table}
                      WHERE experiment = ? AND COALESCE(case_id, 1) > 0 GROUP BY context"""
            yield from ((_context_of(text), n) for text, n in self._db.rows(sql, (experiment,)))

    def change_detached(
        self, experiment: int, change: Callable[[list[ContextValue]], list[ContextValue]]
    ) -> None:
        """Their contexts, in short transactions."""
        changed = cache(lambda text: _text(change(_context_of(text))))
        for table in _WITH_CONTEXT:
            sql = f"SELECT id, context FROM {table} WHERE experiment = ? AND case_id < 0"
            rows = self._db.rows(sql, (experiment,))
            news = [(changed(text), number) for number, text in rows if changed(text) != text]
            for first in range(0, len(news), _BATCH):
                sql = f"UPDATE {table} SET context = ? WHERE id = ?"
                self._db.execute_many(sql, news[first : first + _BATCH])

    def delete_rows(self, process: str) -> None:
        own = "experiment IN (SELECT id FROM experiments WHERE process = ?)"
        for table in (*_WITH_CONTEXT, "experiment_outcomes"):
            self._db.execute(f"DELETE FROM {table} WHERE {own}", (process,))


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()
