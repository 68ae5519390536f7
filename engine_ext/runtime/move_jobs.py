"""`engine.move_jobs`: moves of many cases to another version, which the worker carries out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import Conflict
from engine_ext.core.text import counted
from engine_ext.db import Database
from engine_ext.runtime.migration import CaseMigration
from engine_ext.work.bulk import BulkJobs, BulkRun
from engine_ext.work.bulk_store import BulkJob

_AT_ONCE = 200  # cases, between two savings of the result


class MoveRequest(Struct):
    to: str
    source: str | None
    mapping: dict[str, str]
    cases: list[int]


class Moved(Struct):
    """Of the cases that have had their turn."""

    moved: list[int] = []  # in a dry run: those that would
    stayed: dict[str, list[int]] = {}  # by the reason


@dataclass
class MoveJobs:
    _db: Database
    _bulk: BulkJobs
    _migration: CaseMigration

    def __post_init__(self) -> None:
        self._bulk.register("move", self._run, _confirmed)

    def request(
        self,
        process: str,
        to: str,
        *,
        cases: Iterable[int] | None = None,
        source: str | None = None,
        mapping: Mapping[str, str] | None = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> BulkJob:
        """Like a migration, but it returns at once with a job. It takes the cases open by now.

        Confirming a dry run moves the cases that it found able to, and no others.
        """
        self._migration.migrate(process, to, cases=[], source=source, mapping=mapping)  # checks
        chosen = self._migration.open_cases(process, to, source) if cases is None else cases
        request = MoveRequest(to, source, dict(mapping or {}), list(dict.fromkeys(chosen)))
        return self._bulk.request("move", process, request, dry_run=dry_run, by=by)

    def _run(self, run: BulkRun) -> None:
        job, request = run.job, msgspec.convert(run.job.request, MoveRequest)
        result, total = msgspec.convert(job.result or {}, Moved), len(request.cases)
        begun = len(result.moved) + sum(map(len, result.stayed.values()))
        # An attempt that was cut short may have moved some after its last saving.
        was_cut_short = job.status == "running" and not job.dry_run
        arrived = self._on_target(job.process, request.to) if was_cut_short else set()
        for done, case_id in enumerate(request.cases[begun:], begun + 1):
            reason = None if case_id in arrived else self._move(job, request, case_id)
            (result.stayed.setdefault(reason, []) if reason else result.moved).append(case_id)
            if done % _AT_ONCE == 0:
                run.save(result=result)
            run.report(done / total)
        moved = f"{len(result.moved):,} of {counted(total, 'case')}"
        run.finish(f"{moved} {'can move' if job.dry_run else 'moved'} to {request.to}.", result)

    def _move(self, job: BulkJob, request: MoveRequest, case_id: int) -> str | None:
        """Returns why the case stays, if it does."""
        [move] = self._migration.migrate(
            job.process,
            request.to,
            cases=[case_id],
            source=request.source,
            mapping=request.mapping,
            dry_run=job.dry_run,
            by=job.requested_by,
        )
        return move.reason

    def _on_target(self, process: str, to: str) -> set[int]:
        sql = "SELECT id FROM cases WHERE process = ? AND version = ?"
        return set(self._db.column(sql, (process, to)))


def _confirmed(job: BulkJob) -> MoveRequest:
    if not (movable := msgspec.convert(job.result, Moved).moved):
        raise Conflict("The dry run found no case that can move.")
    return replace(msgspec.convert(job.request, MoveRequest), cases=movable)
