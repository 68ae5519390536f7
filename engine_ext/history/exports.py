"""The history of a process as an event log."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from engine_ext.core.errors import NotFound
from engine_ext.core.events import Status, Trace
from engine_ext.db import Database
from engine_ext.history.case_names import export_name
from engine_ext.history.log import History
from engine_ext.logs import Written, write_log
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.deadlines import Deadlines
from engine_ext.runtime.processes import Processes
from engine_ext.work.audit import Audit


@dataclass
class Exports:
    _db: Database
    _processes: Processes
    _cases: Cases
    _deadlines: Deadlines
    _log: History
    _audit: Audit

    def write(
        self,
        process: str,
        path: str | os.PathLike[str],
        *,
        version: str | None = None,
        status: Status | None = None,
        by: str | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Written:
        """The file's name gives its format: .xes or .csv, then perhaps .gz."""
        traces = self.traces(process, version=version, status=status, by=by, progress=progress)
        return write_log(path, traces)

    def traces(
        self,
        process: str,
        *,
        version: str | None = None,
        status: Status | None = None,
        by: str | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Iterator[Trace]:
        """A case goes by its key. Without one of its own, it goes by its number."""
        self._processes.get(process)
        counts = [c for c in self._cases.counts(process) if version in (None, c.version)]
        if version is not None and not counts:
            raise NotFound(f"{process!r} has no case of a version {version!r}.")
        total = sum(count.cases for count in counts if status in (None, count.status))
        own = "FROM cases WHERE process = ? AND"
        numbered = f"SELECT id, key_use {own} (key IS NULL OR key_use > 0)"
        uses = dict(self._db.rows(numbered, (process,)))
        keys = f"SELECT key {own} key IS NOT NULL"
        taken = set(self._db.column(keys, (process,)) if uses else ())
        deadlines = self._deadlines.names(process)
        self._audit.record("log exported", by=by, process=process, cases=total)

        def named() -> Iterator[Trace]:
            traces = self._log.traces(process, version=version, status=status)
            for done, trace in enumerate(traces, 1):
                number = int(trace.case)
                trace.case = export_name(number, trace.key, uses.get(number, 0))
                if trace.key is None and str(number) not in taken:
                    trace.case = str(number)
                while trace.case != trace.key and trace.case in taken:
                    trace.case += "#"
                for event in trace.events:
                    event.case = trace.case
                yield trace.with_edits_on_activities(deadlines) if deadlines else trace
                if progress and done % 100 == 0:
                    progress(done / max(done, total))

        return named()
