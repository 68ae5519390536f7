"""An import's second stage: what each of the log's cases changes. It only reads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core import values
from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.events import Event, Status, Trace
from engine_ext.db import Database, placeholders
from engine_ext.history.case_names import export_name, number_in
from engine_ext.history.import_reading import ACTIVITY, TIME, LoggedCase, Row
from engine_ext.history.import_records import Imported
from engine_ext.history.log import History
from engine_ext.logs.names import fold
from engine_ext.runtime.erased_keys import ErasedKeys
from engine_ext.runtime.event_log import read_data, to_row
from engine_ext.runtime.external_cases import reopening


class Standing(Struct, gc=False):
    """The columns of a case that an import may change."""

    status: Status
    activity_count: int
    started_at: int
    ended_at: int | None
    variables: str


class Change(Struct, gc=False):
    key: str
    effect: Literal["new", "extended", "unchanged", "erased"]
    case_id: int = 0  # a new case gets its own when it is written
    version: str | None = None
    after: Standing | None = None
    before: Standing | None = None
    seen: int | None = None  # the position of a known case's last event
    reopens: bool = False  # its stored end is taken back, even if a later one follows
    added: int = 0  # activities
    rows: list[Row] = []
    replaced: list[Event] = []
    resumes: bool = False  # it had been completed for lack of end activities


class Rules(Struct):
    """The end activities are folded."""

    ends: frozenset[str]
    earlier_ends: frozenset[str]  # those under which earlier imports completed cases
    unknown_ends: list[str]  # as they were typed
    has_earlier_imports: bool
    may_end_all: bool  # the caller said that there are no end activities
    ends_by_idling: bool  # then a case that reached no end activity may truly have ended
    correct: bool


class _Known(Struct):
    id: int
    origin: str
    variables: str
    seen: int


@dataclass
class Matcher:
    _db: Database
    _log: History
    _erased: ErasedKeys
    _process: str
    _rules: Rules

    def changes(self, cases: Sequence[LoggedCase]) -> list[Change]:
        keys = [case.key for case in cases]
        # The last event is read first, so that any later one shows when the import is published.
        rows = self._db.rows(
            f"""SELECT key, id, origin, variables,
                       (SELECT MAX(id) FROM events WHERE case_id = cases.id)
                FROM cases WHERE key IN ({placeholders(keys)}) AND process = ? AND key_use = 0""",
            [*keys, self._process],
        )
        known = {key: _Known(*row) for key, *row in rows}
        stored = {t.key: t for t in self._log.traces_of([case.id for case in known.values()])}
        spans = {case.key: (case.started_at, case.ended_at) for case in cases}
        erased, own = self._erased.among(self._process, spans), self._exported_from_here(cases)
        if padded := {key.rstrip("#"): key for key in keys if key[-1] == "#" and number_in(key)}:
            spans = {name: spans[key] for name, key in padded.items()}
            erased |= {padded[name] for name in self._erased.among(self._process, spans)}

        def change(case: LoggedCase) -> Change:
            trace = stored.get(case.key)
            # The erased case may be an earlier one under the stored case's key.
            is_older = not trace or case.started_at < (to_micros(trace.started) or 0)
            if case.key in erased and is_older:
                return Change(case.key, "erased")
            if case.key in own:
                return Change(case.key, "unchanged")
            return self._extension(known[case.key], trace, case) if trace else _new(case)

        return list(map(change, cases))

    def _exported_from_here(self, cases: Sequence[LoggedCase]) -> set[str]:
        """Those that run here, and that an export named by their numbers."""
        ids = {number for case in cases if (number := number_in(case.key))}
        sql = f"""SELECT id, key, key_use, started_at FROM cases
                  WHERE id IN ({placeholders(ids)}) AND process = ? AND origin = 'engine'"""
        rows = self._db.rows(sql, [*ids, self._process]) if ids else []
        own = {(export_name(*name), started_at) for *name, started_at in rows}
        return {case.key for case in cases if (case.key.rstrip("#"), case.started_at) in own}

    def _extension(self, known: _Known, stored: Trace, case: LoggedCase) -> Change:
        if known.origin == "engine":
            if to_micros(stored.started) != case.started_at:
                raise self._another_case(case.key)
            return Change(case.key, "unchanged")
        if not self._rules.ends and not self._may_end(known, stored, case):
            case = replace(case, status="running", ended_at=None, end=None)
        had = stored.activities
        new, replaced = self._difference(had, case)
        resumes = known.origin == "import" and self._was_cut_short(stored, case)
        if resumes and self._rules.unknown_ends:
            raise InvalidInput(
                f"No case in the log reaches {' or '.join(self._rules.unknown_ends)}, so completed "
                f"cases such as {case.key!r} would be reopened. Check the end activities."
            )
        if not new and not resumes and (stored.ended or not case.end):
            return Change(case.key, "unchanged")
        started_at, ended_at = to_micros(stored.started) or 0, to_micros(stored.ended)
        before = Standing(stored.status, len(had), started_at, ended_at, known.variables)
        change = Change(case.key, "extended", known.id, stored.version, None, before, known.seen)
        change.added, change.replaced, change.resumes = len(new) - len(replaced), replaced, resumes
        _work_out(change, before, had, case, new)
        return change

    def _may_end(self, known: _Known, stored: Trace, case: LoggedCase) -> bool:
        """Without end activities. A case to which events are posted is told when it ends."""
        if known.origin == "posted":
            return False
        if stored.ended or case.is_stated or self._rules.may_end_all:
            return True
        if not self._rules.has_earlier_imports:  # then one that noted no settings left it open
            raise Conflict(
                f"The case {case.key!r} of {self._process!r} is open, and without end activities "
                "every case in the log counts as completed. Name them (--end), or say that there "
                "are none (--fresh)."
            )
        return False

    def _was_cut_short(self, stored: Trace, case: LoggedCase) -> bool:
        """Whether it counts as completed only because an earlier import knew no end activities."""
        rules = self._rules
        if case.end or not rules.ends or stored.status != "completed" or rules.ends_by_idling:
            return False
        had = stored.activities
        ends = rules.ends | rules.earlier_ends
        return to_micros(stored.ended) == to_micros(had[-1].time) == case.activities[-1][
            TIME
        ] and not any(fold(event.activity) in ends for event in had)

    def _difference(self, had: list[Event], case: LoggedCase) -> tuple[list[Row], list[Event]]:
        """The log's events that the stored case lacks, and the stored ones that they replace."""
        unmatched = defaultdict(list)
        for event in had:
            unmatched[fold(event.activity), to_micros(event.time)].append(event)
        new = []
        for row in case.activities:
            if same := unmatched.get((fold(row[ACTIVITY]), row[TIME])):
                same.pop()
            else:
                new.append(row)
        missing = [event for events in unmatched.values() for event in events]
        if not (new and missing):
            return new, []
        last = to_micros(had[-1].time) or 0
        if len(new) < len(case.activities):
            # An export may overlap the one before, and then lacks only what came before it.
            first = case.activities[0][TIME]
            earlier = {e.position for e in missing if (to_micros(e.time) or 0) < first}
            pairs = _pairs([e for e in missing if e.position not in earlier], new)
            taken = {id(row) for _, row in pairs}
            backdated = [row for row in new if row[TIME] < last and id(row) not in taken]
            pairs += _pairs([e for e in missing if e.position in earlier], backdated)
        elif self._is_retold(had, new):
            pairs = _pairs(missing, new)
        elif new[0][TIME] >= last:  # the next period's export
            pairs = []
        else:
            raise self._another_case(case.key)
        if pairs and not self._rules.correct:
            raise self._disagreement(case.key, *pairs[0])
        return new, [event for event, _ in pairs]

    def _is_retold(self, had: list[Event], new: list[Row]) -> bool:
        """Whether events that match none of the stored ones tell the case from its beginning."""
        names = Counter(fold(event.activity) for event in had)
        new_names = Counter(fold(row[ACTIVITY]) for row in new)
        times = Counter(to_micros(event.time) for event in had)
        return (
            fold(new[0][ACTIVITY]) == fold(had[0].activity)
            or (names <= new_names if self._rules.correct else names == new_names)
            or (len(times) > 1 and times <= Counter(row[TIME] for row in new))
        )

    def _another_case(self, key: str) -> Conflict:
        return Conflict(
            f"{self._process!r} has another case {key!r} already. If the log's ids merely repeat, "
            "give a key prefix (--key-prefix). If the stored case is wrong, undo its import."
        )

    def _disagreement(self, key: str, stored: Event, row: Row) -> Conflict:
        return Conflict(
            f"{self._process!r} has another case {key!r} already, or tells it otherwise: "
            f"{stored.activity!r} at {stored.time}, where the log has {row[ACTIVITY]!r} at "
            f"{from_micros(row[TIME])}. If the log is right, let it correct stored events "
            "(--correct). If its ids merely repeat, give a key prefix (--key-prefix)."
        )


def tally(changes: Iterable[Change], result: Imported) -> Imported:
    counts = Counter[str]()
    for change in changes:
        counts["cases" if change.effect == "new" else change.effect] += 1
        if after := change.after:
            is_open = after.ended_at is None
            counts["events"] += change.added
            if not (before := change.before):
                counts["open"] += is_open
                continue
            counts["corrected"] += len(change.replaced)
            if is_open != (before.ended_at is None):
                counts["reopened" if is_open else "ended"] += 1
    return replace(result, **counts)


def _new(case: LoggedCase) -> Change:
    count = len(case.activities)
    after = Standing(case.status, count, case.started_at, case.ended_at, case.variables)
    rows = [case.start, *case.activities, *filter(None, [case.end])]
    return Change(case.key, "new", 0, case.version, after, added=count, rows=rows)


def _pairs(stored: list[Event], new: list[Row]) -> list[tuple[Event, Row]]:
    """Each stored event with a row that has its activity or, failing that, its time."""
    by_name, by_time = defaultdict(list), defaultdict(list)
    for row in reversed(new):
        by_name[fold(row[ACTIVITY])].append(row)
    pairs, renamed = [], []
    for event in stored:
        if rows := by_name.get(fold(event.activity)):
            pairs.append((event, rows.pop()))
        else:
            renamed.append(event)
    for row in (row for rows in by_name.values() for row in rows):
        by_time[row[TIME]].append(row)
    return pairs + [(e, rows.pop()) for e in renamed if (rows := by_time.get(to_micros(e.time)))]


def _work_out(
    change: Change,
    before: Standing,
    had: list[Event],
    case: LoggedCase,
    new: list[Row],
) -> None:
    """Fills in how a known case will stand, and the events that take it there."""
    gone = {event.position for event in change.replaced}
    kept = [event for event in had if event.position not in gone]
    latest = max([to_micros(event.time) or 0 for event in kept] + [row[TIME] for row in new])
    ended_at = before.ended_at
    goes_on = change.resumes or ended_at is None or latest > ended_at or bool(gone)
    stored, logged = read_data(before.variables), values.loads(case.variables)
    firsts = (to_micros(event.enabled or event.started or event.time) or 0 for event in kept)
    starts = firsts if gone else [before.started_at]
    after = change.after = replace(
        before,
        activity_count=len(kept) + len(new),
        started_at=min([case.started_at, *starts]),
        variables=values.dumps(stored | logged if goes_on else logged | stored),
    )
    events = []
    if goes_on:
        only_corrects = ended_at is not None and gone and not change.added and not case.end
        after.status = before.status if only_corrects else case.status
        after.ended_at = None if after.status == "running" else max(case.ended_at or latest, latest)
    if goes_on and ended_at is not None:
        change.reopens = True
        last = had[-1].activity if had else None
        events.append(reopening(change.case_id, from_micros(ended_at), last))
    if goes_on and after.ended_at is not None:
        events.append(closing(change.case_id, after))
    for event in events:
        event.process = case.start[0]
    rows = [list(to_row(event)[1:]) for event in events]
    rows[change.reopens : change.reopens] = new
    change.rows = [[row[0], change.version, *row[2:]] for row in rows]


def closing(case_id: int, standing: Standing) -> Event:
    at = from_micros(standing.ended_at)
    if standing.status == "cancelled":
        return Event(str(case_id), "Cancelled", at, "cancel")
    return Event(str(case_id), "Completed", at, "end")
