"""`engine.import_jobs`: imports that the worker carries out."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from engine_ext.core.errors import Conflict
from engine_ext.core.text import check_name, counted
from engine_ext.history.import_records import Imported
from engine_ext.history.imports import Imports
from engine_ext.logs import LogFile, LogOptions, Upload
from engine_ext.logs.source import log_file
from engine_ext.work.bulk import BulkJobs, BulkRun
from engine_ext.work.bulk_store import BulkJob


class ImportRequest(Struct):
    file: str
    options: LogOptions
    version: str | None
    end_activities: list[str] | None
    key_prefix: str | None
    correct: bool
    fresh: bool
    earlier: list[int]  # the imports that were in force, on which a dry run's result rests


@dataclass
class ImportJobs:
    _bulk: BulkJobs
    _imports: Imports

    def __post_init__(self) -> None:
        self._bulk.register("import", self._run, self._confirmed)

    def request(
        self,
        process: str,
        log: LogFile,
        options: LogOptions | None = None,
        *,
        version: str | None = None,
        end_activities: Iterable[str] | None = None,
        key_prefix: str | None = None,
        correct: bool = False,
        fresh: bool = False,
        dry_run: bool = False,
        by: str | None = None,
    ) -> BulkJob:
        """Like an import, but it returns at once with a job, whose `result` is the import's.

        The file waits in the database until the job has ended, for a day at most.
        """
        check_name("A process id", process)
        check_name("A version", version)
        ends = [end_activities] if isinstance(end_activities, str) else end_activities
        request = ImportRequest(
            log_file(log).name,
            options or LogOptions(),
            version,
            None if ends is None else list(ends),
            key_prefix,
            correct,
            fresh,
            self._imports.in_force(process),
        )
        return self._bulk.request(
            "import", process, request, file=log_file(log), dry_run=dry_run, by=by
        )

    def _run(self, run: BulkRun) -> None:
        job, request = run.job, msgspec.convert(run.job.request, ImportRequest)

        def finish(result: Imported) -> None:
            counts = f"{counted(result.cases, 'new case')} and {counted(result.events, 'event')}"
            run.finish(f"{'It would import' if job.dry_run else 'Imported'} {counts}.", result)

        with run.file() as file:
            result = self._imports.add(
                job.process,
                Upload(request.file, file),
                request.options,
                version=request.version,
                end_activities=request.end_activities,
                key_prefix=request.key_prefix,
                correct=request.correct,
                fresh=request.fresh,
                dry_run=job.dry_run,
                by=job.requested_by,
                progress=run.report,
                on_publishing=finish,
            )
        if result.id is None:
            finish(result)

    def _confirmed(self, job: BulkJob) -> ImportRequest:
        request = msgspec.convert(job.request, ImportRequest)
        if request.earlier != self._imports.in_force(job.process):
            raise Conflict("Another log was imported or undone since this dry run. Try it anew.")
        return request
