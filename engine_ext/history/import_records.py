"""What each import was told and what it did, and the settings that the next one inherits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from engine_ext.core.clock import from_micros
from engine_ext.core.stored import Format
from engine_ext.core.text import counted
from engine_ext.db import Database
from engine_ext.logs import LogOptions
from engine_ext.logs.names import describe_merged

ImportStatus = Literal["writing", "done", "undoing", "undone"]


class ImportSettings(Struct, frozen=True):
    options: LogOptions = LogOptions()  # whose `end` stays empty
    end_activities: tuple[str, ...] = ()
    key_prefix: str = ""

    def given(self) -> dict[str, Any]:
        """Those that differ from the defaults, the options among them, by name."""
        own = asdict(self.options) | {"end": self.end_activities, "key_prefix": self.key_prefix}
        usual = asdict(LogOptions()) | {"key_prefix": ""}
        return {name: value for name, value in own.items() if value != usual[name]}


class Imported(Struct):
    """What an import changed or, in a dry run, would change."""

    process: str
    cases: int = 0  # new ones
    events: int = 0  # new activities, of new and extended cases
    extended: int = 0  # known cases that changed
    unchanged: int = 0
    open: int = 0  # of the new cases, those that have not ended
    ended: int = 0  # known cases that were open and are no longer
    reopened: int = 0
    corrected: int = 0  # stored events that the log replaced
    erased: int = 0  # cases left out because they were erased
    merged: dict[str, list[str]] = {}  # each activity with the other spellings that the log has
    end_activities: list[str] = []  # those that applied
    unknown_ends: list[str] = []  # those of them that occur in no case yet
    settings: ImportSettings = ImportSettings()
    remembered: dict[str, Any] = {}  # the settings that came from the last import
    id: int | None = None  # by which to undo it; None if nothing was stored

    def sentences(self, described: Callable[[dict[str, Any]], str] | None = None) -> list[str]:
        """All but the counts of new cases and events, in words that fit a dry run too."""
        counts = _counts({"changed": self.extended})
        if turns := _counts({"ended": self.ended, "reopened": self.reopened}):
            counts += f" ({turns})"
        counts = ", ".join(filter(None, [counts, _counts({"unchanged": self.unchanged})]))
        said = [
            self.open and f"New cases that reach no end activity, and stay open: {self.open:,}.",
            counts and f"Known cases: {counts}.",
            self.corrected and f"Stored events that the log corrects: {self.corrected:,}.",
            self.erased and f"Left out, as erased before: {counted(self.erased, 'case')}.",
            self.merged and describe_merged(self.merged),
            self.unknown_ends and f"No case has reached {' or '.join(self.unknown_ends)} yet.",
            self.remembered
            and f"Settings from the last import: {(described or describe)(self.remembered)}.",
        ]
        return [sentence for sentence in said if isinstance(sentence, str) and sentence]


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


class ImportRecord(Struct):
    id: int
    status: ImportStatus
    file: str | None
    at: datetime
    by: str | None
    result: Imported

    def undo_question(self) -> str:
        cases, changed = counted(self.result.cases, "case"), self.result.extended
        known = f", and put back the {changed:,} that it changed" * bool(changed)
        return f"Remove the {cases} that import {self.id} added{known}?"


RESULT = Format("import", Imported)


@dataclass
class ImportRecords:
    _db: Database

    def select(self, condition: str, params: Iterable[Any]) -> list[ImportRecord]:
        sql = f"SELECT id, status, file, at, actor, result FROM imports WHERE {condition}"
        return [
            ImportRecord(
                number, status, file, from_micros(at), by, replace(RESULT.loads(result), id=number)
            )
            for number, status, file, at, by, result in self._db.rows(sql, list(params))
        ]

    def in_force(self, process: str) -> list[Imported]:
        """Those that have not been undone, oldest first."""
        done = self.select("process = ? AND status = 'done' ORDER BY id", [process])
        return [record.result for record in done]


def remembered(earlier: list[Imported]) -> ImportSettings:
    """The last import's settings. A prefix that differs between imports names their sources."""
    if not earlier:
        return ImportSettings()
    has_one_source = len({each.settings.key_prefix for each in earlier}) == 1
    return earlier[-1].settings if has_one_source else replace(earlier[-1].settings, key_prefix="")


def describe(settings: dict[str, Any]) -> str:
    """
    >>> describe({"case": "Ticket", "end": ("Close", "Reject")})
    "case 'Ticket'; end 'Close', 'Reject'"
    """
    values = {name: v if isinstance(v, list | tuple) else [v] for name, v in settings.items()}
    return "; ".join(f"{name} {', '.join(map(repr, each))}" for name, each in values.items())
