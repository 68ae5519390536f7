"""The history of a process as an event log."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from engine_ext.core.errors import NotFound
from engine_ext.core.events import Status, Trace
from engine_ext.logs import Written, write_log

if TYPE_CHECKING:
    from engine_ext.runtime import Runtime


class Exports:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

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
        """Cases go by their keys if all have one, else by their ids."""
        runtime = self._runtime
        runtime.processes.get(process)
        counts = [c for c in runtime.cases.counts(process) if version in (None, c.version)]
        if version is not None and not counts:
            raise NotFound(f"{process!r} has no case of a version {version!r}.")
        total = sum(count.cases for count in counts if status in (None, count.status))
        keyless = "SELECT 1 FROM cases WHERE process = ? AND key IS NULL LIMIT 1"
        use_keys = not runtime.db.row(keyless, (process,))
        runtime.audit.record("log exported", by=by, process=process, cases=total)

        def named() -> Iterator[Trace]:
            traces = runtime.log.traces(process, version=version, status=status)
            for done, trace in enumerate(traces, 1):
                if use_keys:
                    trace.case = trace.key or f"#{trace.case}"
                    for event in trace.events:
                        event.case = trace.case
                yield trace
                if progress and done % 100 == 0:
                    progress(done / max(done, total))

        return named()
