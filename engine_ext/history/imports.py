"""`engine.imports`: makes an event log the history of a process.

An import reads the log, matches its cases with the stored ones, writes a hidden draft and publishes
that. Each stage has a module of its own. A dry run stops after the second.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import get_close_matches

from msgspec.structs import asdict, replace

from engine_ext.core.errors import Conflict, EngineError, InvalidInput, NotFound
from engine_ext.core.events import Trace
from engine_ext.core.text import check_name, printable, suggestion
from engine_ext.db import Database
from engine_ext.db.queries import page_size
from engine_ext.history.eraser import Eraser
from engine_ext.history.import_drafts import Drafts, check_corrections
from engine_ext.history.import_matching import Change, Matcher, Rules, tally
from engine_ext.history.import_reading import PackedLog
from engine_ext.history.import_records import (
    Imported,
    ImportRecord,
    ImportRecords,
    ImportSettings,
    describe,
    remembered,
)
from engine_ext.history.import_undo import Undoing, Undone
from engine_ext.history.log import History
from engine_ext.logs import ActivityNames, LogFile, LogOptions, Upload, read_log
from engine_ext.logs.names import fold
from engine_ext.logs.source import log_file
from engine_ext.runtime.erased_keys import ErasedKeys
from engine_ext.runtime.external_cases import Ending, ExternalCases
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Versions
from engine_ext.work.audit import Audit
from engine_ext.work.worker import Stop

_FILE = (str, os.PathLike, Upload)
_READING_SHARE = 0.6
_AUDITED = ("cases", "events", "extended", "unchanged", "corrected", "erased")


@dataclass
class Imports:
    _db: Database
    _processes: Processes
    _versions: Versions
    _log: History
    _external: ExternalCases
    _erased: ErasedKeys
    _drafts: Drafts
    _undoing: Undoing
    _eraser: Eraser
    _audit: Audit

    def __post_init__(self) -> None:
        self._records = ImportRecords(self._db)

    def add(
        self,
        process: str,
        log: LogFile | Iterable[Trace],
        options: LogOptions | None = None,
        *,
        version: str | None = None,
        end_activities: Iterable[str] | None = None,
        key_prefix: str | None = None,
        correct: bool = False,
        fresh: bool = False,
        dry_run: bool = False,
        by: str | None = None,
        progress: Callable[[float], None] | None = None,
        on_publishing: Callable[[Imported], object] = lambda result: None,
    ) -> Imported:
        """Adds what the process lacks of a log file, or of traces: all of it or nothing.

        A case is known by its id in the log. It counts as completed, unless there are end
        activities and it reached none. Settings that are not given are those of the last import,
        unless `fresh`. With `correct`, the log's times and names replace stored ones that differ.
        A `dry_run` says what would change. No hook runs, as all of this lies in the past.
        `on_publishing(result)` is called in the transaction that makes an import visible.
        """
        check_name("A process id", process)
        check_name("A version", version)
        check_name("The name of who acts", by)
        report = progress or (lambda share: None)
        if end_activities is None and options and options.end:
            end_activities = options.end
        result = self._settle(process, options, end_activities, key_prefix, fresh)
        known = self._known_activities(process)
        packed = self._read(log, version, known, result, lambda s: report(s * _READING_SHARE))
        if not (packed or self._processes.exists(process)):
            raise InvalidInput(f"The log has no events, so it cannot make the process {process!r}.")
        _check_ends(result, [*known, *packed.activities], are_given=end_activities is not None)
        rules = self._rules(result, fresh or end_activities is not None, correct)
        matcher = Matcher(self._db, self._log, self._erased, process, rules)

        def matched() -> Iterator[list[Change]]:
            done = 0
            for cases in packed.batches():
                yield matcher.changes(cases)
                done += len(cases)
                report(_READING_SHARE + (1 - _READING_SHARE) * done / len(packed))

        if dry_run:
            result = tally((change for batch in matched() for change in batch), result)
            check_corrections(result.corrected)
            return result
        file = printable(log_file(log).name) if isinstance(log, _FILE) else None
        with self._alone():
            return self._store(
                result,
                matched(),
                lambda key: matcher.changes([packed[key]])[0],
                file,
                by,
                on_publishing,
            )

    def settings(self, process: str) -> ImportSettings:
        """Those that the next import inherits."""
        self._processes.get(process)
        return remembered(self._records.in_force(process))

    def in_force(self, process: str) -> list[int]:
        """The ids of those that have not been undone."""
        return [each.id for each in self._records.in_force(process) if each.id]

    def options_for(
        self, process: str, options: LogOptions | None = None, *, fresh: bool = False
    ) -> LogOptions:
        """The options with which an import would read a file, given these."""
        return self._settle(process, options, None, None, fresh).settings.options

    def undo(self, process: str, import_id: int, *, by: str | None = None) -> Undone:
        """Removes the cases that an import added, and puts back those that it changed.

        What was measured and mined of them goes too. A case stays as it is if something has been
        posted to it since.
        """
        with self._alone():
            with self._db.transaction():
                if self.get(process, import_id).status != "done":
                    raise Conflict(f"Import {import_id} is undone already.")
                self._undoing.begin(import_id)
                self._audit.record("import undone", by=by, process=process, import_id=import_id)
            undone = self._undoing.finish()
        self._db.after_commit(self._eraser.clean_up)
        return undone

    def get(self, process: str, import_id: int) -> ImportRecord:
        valid = type(import_id) is int and 0 < import_id < 2**63
        params = [self._processes.get(process).id, import_id if valid else 0]
        if found := self._records.select("process = ? AND id = ? AND status <> 'writing'", params):
            return found[0]
        raise NotFound(f"{process!r} has no import {import_id!r:.40}.")

    def run_due(self, stop: Stop) -> int:
        """Discards an import, or finishes an undo, whose node was killed."""
        if self._db.row("SELECT 1 FROM imports WHERE status IN ('writing', 'undoing') LIMIT 1"):
            with self._db.bulk_lock(wait=False) as is_abandoned:
                if is_abandoned:
                    self._drafts.discard_abandoned(stop)
                    self._undoing.finish(stop)
        return 0  # the lanes that it gives work come after it

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._db.bulk_lock():
            self._drafts.discard_abandoned()
            self._undoing.finish()
            yield

    def _ending(self, process: str) -> Ending:
        return self._external.ending(process) if self._processes.exists(process) else Ending()

    def _settle(
        self,
        process: str,
        options: LogOptions | None,
        ends: Iterable[str] | None,
        key_prefix: str | None,
        fresh: bool,
    ) -> Imported:
        """A result that holds only the settings."""
        last = ImportSettings() if fresh else remembered(self._records.in_force(process))
        given = ImportSettings(replace(options or LogOptions(), end=())).given()
        own_ends = None if ends is None else (ends,) if isinstance(ends, str) else tuple(ends)
        settings = ImportSettings(
            replace(last.options, **given),
            last.end_activities if own_ends is None else own_ends,
            last.key_prefix if key_prefix is None else key_prefix,
        )
        given |= {"end": own_ends, "key_prefix": key_prefix}
        of_process = self._ending(process).activities if own_ends is None else ()
        return Imported(
            process,
            end_activities=[*dict.fromkeys([*settings.end_activities, *of_process])],
            settings=settings,
            remembered={name: v for name, v in last.given().items() if given.get(name) is None},
        )

    def _known_activities(self, process: str) -> list[str]:
        if not self._processes.exists(process):
            return []
        tasks = [each.name for each in self._versions.elements(process) if each.leaves_event]
        return self._log.activity_names(process) + tasks

    def _read(
        self,
        log: LogFile | Iterable[Trace],
        version: str | None,
        known: list[str],
        result: Imported,
        progress: Callable[[float], None],
    ) -> PackedLog:
        settings, names = result.settings, ActivityNames(known)
        is_file = isinstance(log, _FILE)
        if isinstance(log, _FILE):
            log = read_log(log, settings.options, progress=progress, names=names)
        ends, prefix = result.end_activities, settings.key_prefix
        packed = PackedLog(result.process, version, ends, prefix, is_file)
        try:
            packed.add(log)
        except InvalidInput as error:
            inherited = {
                k: v for k, v in result.remembered.items() if k not in ("end", "key_prefix")
            }
            if not (is_file and inherited):
                raise
            raise InvalidInput(
                f"{error} It was read with the last import's settings ({describe(inherited)}). "
                "For a file of another kind, leave those out (--fresh)."
            ) from None
        result.merged = names.merged
        return packed

    def _rules(self, result: Imported, may_end_all: bool, correct: bool) -> Rules:
        earlier = self._records.in_force(result.process)
        ending = self._ending(result.process)
        return Rules(
            ends=frozenset(map(fold, result.end_activities)),
            earlier_ends=frozenset(fold(name) for each in earlier for name in each.end_activities),
            unknown_ends=result.unknown_ends,
            has_earlier_imports=bool(earlier),
            may_end_all=may_end_all,
            ends_by_idling=bool(ending.idle_limit and not ending.activities),
            correct=correct,
        )

    def _store(
        self,
        result: Imported,
        matched: Iterable[list[Change]],
        match_again: Callable[[str], Change],
        file: str | None,
        by: str | None,
        on_publishing: Callable[[Imported], object],
    ) -> Imported:
        process, changes, number = result.process, dict[str, Change](), None
        try:
            for batch in matched:
                if any(change.after for change in batch):
                    number = number or self._drafts.begin(result, file, by)
                    self._drafts.write(number, batch)
                changes.update((change.key, change) for change in batch)
            counted = tally(changes.values(), result)
            is_as_before = remembered(self._records.in_force(process)) == result.settings
            if number is None and (is_as_before or not changes):
                return counted
            number = number or self._drafts.begin(result, file, by)
            with self._db.transaction():
                if self._drafts.publish(number, process, changes, match_again):
                    counted = tally(changes.values(), result)
                self._drafts.conclude(number, counted)
                counts = {
                    name: count for name, count in asdict(counted).items() if name in _AUDITED
                }
                self._audit.record(
                    "log imported", by=by, process=process, import_id=number, **counts
                )
                on_publishing(replace(counted, id=number))
        except Exception:
            with suppress(EngineError):  # then `run_due` does it, as after a crash
                self._drafts.discard_abandoned()
            raise
        self._drafts.tidy()
        return replace(counted, id=number)

    def list(
        self, process: str, *, before: int | None = None, limit: int = 50
    ) -> list[ImportRecord]:
        """Newest first. For the next page, pass the last one's id as `before`."""
        params = [self._processes.get(process).id, before or 2**63 - 1, page_size(limit)]
        return self._records.select(
            "process = ? AND id < ? AND status <> 'writing' ORDER BY id DESC LIMIT ?", params
        )


def _check_ends(result: Imported, activities: list[str], *, are_given: bool) -> None:
    """Notes the end activities that occur nowhere, and refuses those that look mistyped."""
    names = {fold(name): name for name in sorted(activities)}
    ends = result.end_activities
    result.unknown_ends = unknown = [end for end in ends if fold(end) not in names]
    if not (are_given and names):
        return
    others = names.keys() - map(fold, ends)
    for end in unknown:
        alike = get_close_matches(fold(end), others, n=1, cutoff=0.75)
        if alike or len(unknown) == len(ends):
            hint = suggestion(end, [names[alike[0]]] if alike else names.values())
            raise InvalidInput(f"No case in the log reaches {end}. {hint}")
