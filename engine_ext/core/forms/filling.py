"""Fills a form in for a case: what it shows, what it refuses and what it writes.

The pages and the REST API both come here, so that they cannot differ.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from itertools import chain, islice
from typing import Any

from engine_ext.core.errors import Problem
from engine_ext.core.forms.answers import Answers, Filled, Row, Slot
from engine_ext.core.forms.conversion import from_text, normalised, to_store, to_text
from engine_ext.core.forms.model import MAX_ROWS, Form, Group, Input, Part, Rows, leaves
from engine_ext.core.forms.records import Record
from engine_ext.core.forms.rows import paired
from engine_ext.core.forms.rules import broken_rule, complaint_about, satisfies
from engine_ext.core.forms.settings import (
    MISSING,
    Path,
    Scope,
    is_empty,
    options_of,
    overlaid,
    value_at,
)
from engine_ext.core.text import counted

MAX_PASSES = 25  # and so the longest chain of conditions that depend on each other
MAX_SLOTS = 20_000
MAX_PROBLEMS = 100  # that are looked for


def fill(form: Form, known: Mapping[str, Any], answers: Answers, now: datetime) -> Filled:
    """`known` holds the variables that the task can read.

    >>> height = Input(path=("height",), label="Height", type="number", rules={"minimum": 0})
    >>> fill(Form((height,)), {}, Answers({"height": -5}), datetime(2030, 1, 1)).problems
    [Problem(message='Height must be at least 0.', element='height', file=None)]
    """
    current = known.get(form.variable) if form.variable else known
    current = current if isinstance(current, Mapping) else {}
    given = _nested(form, answers.values)
    # Conditions see only the answers that the pass before took, never what a hidden or
    # read-only field was sent.
    seen, unsettled = current, []
    for _ in range(MAX_PASSES):
        walk, record = _Pass(form, {**known, **seen}, now), Record(answers, given, current)
        slots = walk.parts(form.parts, _Position(record, seen))
        seen, before = record.seen(), seen
        if not form.reads or seen == before:
            break
    else:
        unsettled.append(Problem("The form's conditions contradict each other for these answers."))
    problems = islice(chain(unsettled, walk.problems(answers), record.strays()), MAX_PROBLEMS)
    found = list(dict.fromkeys(problems))
    result = record.result()
    is_whole = form.variable and not answers.partial
    written = result if is_whole else {path[0]: result[path[0]] for path in record.written}
    return Filled(slots, found, written)


def _nested(form: Form, values: Mapping[str, Any]) -> Any:
    """A field may also be sent under its dotted name."""
    paths = {".".join(path): path for path, _ in leaves(form.parts) if len(path) > 1}
    flat = {paths[name]: value for name, value in values.items() if name in paths}
    return overlaid({name: value for name, value in values.items() if name not in paths}, flat)


@dataclass(frozen=True, slots=True)
class _Position:
    record: Record
    this: Any  # the value of the group around it, as the pass before left it
    parent: Any = None
    row_numbers: tuple[int, ...] = ()
    path: Path = ()  # within the record
    hidden: bool = False
    read_only: bool = False


@dataclass
class _Pass:
    form: Form
    variables: Mapping[str, Any]
    now: datetime
    _to_check: list[Slot] = field(default_factory=list)
    _found: list[Problem] = field(default_factory=list)
    _size: int = 0

    def parts(self, parts: tuple[Part, ...], at: _Position) -> list[Slot]:
        local = {"this": at.this, "parent": at.parent, "i": list(at.row_numbers)}
        siblings = at.this if isinstance(at.this, dict) else {}
        scope = Scope(ChainMap(local, siblings, self.variables), self.now)  # type: ignore[arg-type]
        self._size += len(parts)
        return [self._part(part, at, scope) for part in parts]

    def problems(self, answers: Answers) -> Iterator[Problem]:
        for slot in self._to_check:
            if complaint := _complaint(slot, answers):
                yield slot.problem(complaint)
        yield from self._found

    def _part(self, part: Part, at: _Position, scope: Scope) -> Slot:
        hidden = at.hidden or scope.value(part.hidden_if) is True
        if part.only_if is not None and not hidden:
            hidden = not satisfies(self._answered(at.this), part.only_if)
        read_only = at.read_only or scope.value(part.read_only) is True
        path, record = at.path + part.path, at.record
        slot = Slot(part, record.path + path, scope, hidden, read_only)
        if isinstance(part, Input | Rows):
            slot.given = value_at(record.given, path)
            if hidden or read_only:
                if not hidden or path not in record.closed:
                    record.closed[path] = slot
            else:
                record.open.add(path)
        inner = replace(at, path=path, hidden=hidden, read_only=read_only)
        if part.path:
            inner = replace(inner, this=value_at(at.this, part.path, None), parent=at.this)
        if isinstance(part, Input):
            self._input(part, slot, record, path)
        elif isinstance(part, Rows):
            self._rows(part, slot, inner)
        elif isinstance(part, Group):
            slot.slots = self.parts(part.parts, inner)
            if part.rules and not (hidden or read_only or record.answers.partial):
                slot.value = self._answered(inner.this)
                self._to_check.append(slot)
        return slot

    def _answered(self, this: Any) -> dict[str, Any]:
        values = this if isinstance(this, Mapping) else {}
        return {k: v for k, v in values.items() if k in self.form.reads and not is_empty(v)}

    def _input(self, part: Input, slot: Slot, record: Record, path: Path) -> None:
        current = value_at(record.current, path)
        slot.options = options_of(slot.scope.value(part.options))
        default = from_text(part.type, slot.scope.value(part.default), slot.options)
        is_decision = not slot.read_only and self._is_decision(part, slot, record, path)
        is_asked_afresh = is_decision or (record.whole and not slot.read_only)
        slot.value = default if is_asked_afresh or current is MISSING else current
        if is_asked_afresh and not is_empty(current):
            slot.earlier = current
        if slot.hidden:
            record.unasked[path] = _or_blank(part, None if is_decision else current)
        elif slot.read_only:
            if part.formula:
                slot.value = slot.scope.value(part.formula)
            record.shown.setdefault(path, _or_blank(part, slot.value))
            is_new = part.formula or (current is MISSING and default is not None)
            if is_new and not record.answers.partial:
                stored = (
                    slot.value
                    if part.formula
                    else to_store(part, normalised(part, default, slot.scope.zone))
                )
                record.written.setdefault(path, stored)
        elif slot.given is not MISSING or self._is_implied(part, record, path, is_asked_afresh):
            self._take(part, slot, record, path)
        else:
            record.shown[path] = _or_blank(part, current)

    def _take(self, part: Input, slot: Slot, record: Record, path: Path) -> None:
        answers, current = record.answers, value_at(record.current, path)
        if slot.given is not MISSING:
            slot.value = slot.given
            if answers.typed:
                slot.value = from_text(part.type, slot.given, slot.options)
        value = slot.value = normalised(part, slot.value, slot.scope.zone)
        if value is None and part.type == "boolean" and not _needs_yes_or_no(part):
            value = slot.value = False
        self._to_check.append(slot)
        stored = to_store(part, value)
        if answers.typed and _is_untouched(part, slot.given, current, slot.scope.zone):
            stored = current  # the page shows it less exactly than the case holds it
        record.shown[path] = _or_blank(part, stored)
        if stored is not None or current is not MISSING:
            record.written[path] = stored

    def _is_decision(self, part: Input, slot: Slot, record: Record, path: Path) -> bool:
        """An earlier answer must never make it by default."""
        if record.path or path[0] in self.form.handed_in:
            return False
        if part.type not in ("choice", "checklist"):
            return part.type == "boolean"
        offers_yes = any(text.lower() in ("yes", "true") for text in slot.options)
        return part.required or offers_yes or self._steers(path)

    def _is_implied(self, part: Input, record: Record, path: Path, is_asked_afresh: bool) -> bool:
        """Whether a field that was left out is answered all the same, with what it opens with."""
        if record.answers.partial:
            return False
        if part.required or record.whole or record.answers.typed:
            return True
        current = value_at(record.current, path)
        if is_asked_afresh and (current is not MISSING or self._steers(path)):
            return True
        return part.default is not None and current is MISSING

    def _steers(self, path: Path) -> bool:
        return (self.form.variable or path[0]) in self.form.steering

    def _rows(self, part: Rows, slot: Slot, at: _Position) -> None:
        record, answers = at.record, at.record.answers
        current = value_at(record.current, at.path)
        before = current if isinstance(current, list) else []
        is_open, is_sent = not (slot.hidden or slot.read_only), slot.given is not MISSING
        opening = [Row(MISSING, place) for place in range(len(before))]
        if current is MISSING and answers.typed and not slot.read_only:
            opening = [Row(MISSING)] * part.at_first
        rows = self._sent_rows(part, slot, answers, before) if is_open and is_sent else opening
        if is_open and not (is_sent or answers.typed or (part.required and not answers.partial)):
            return
        if len(rows) > MAX_ROWS or self._size + len(rows) * len(part.parts) > MAX_SLOTS:
            slot.read_only = slot.is_too_long = True  # or a page would send it back empty
            if is_open and is_sent:
                self._found.append(slot.problem("has more rows than a form can take"))
            return
        kept = sum(row.origin is not None for row in rows)
        if part.fixed and before and not len(rows) == kept == len(before):
            self._found.append(slot.problem(f"must keep its {counted(len(before), 'row')}"))
        whole = is_sent and not answers.typed
        records = [self._row(part, slot, at, row, before, whole) for row in rows]
        if not slot.hidden:
            record.shown[at.path] = [each.seen() for each in records]
        if is_open:
            strays = chain.from_iterable(each.strays() for each in records)
            self._found += islice(strays, max(MAX_PROBLEMS - len(self._found), 0))
            results = [each.result() for each in records]
            slot.value = record.written[at.path] = [row for row in results if row not in (None, {})]
            self._to_check.append(slot)

    def _sent_rows(self, part: Rows, slot: Slot, answers: Answers, before: list[Any]) -> list[Row]:
        sent = [] if slot.given is None else slot.given
        if not isinstance(sent, list):
            self._found.append(slot.problem("must be a list"))
            return []
        if not answers.typed:
            return paired(part, sent, before) if len(sent) <= MAX_ROWS else sent
        free = {place: place for place in range(len(before))}
        return [Row(row.values, free.pop(row.origin, None)) for row in sent]

    def _row(
        self, part: Rows, slot: Slot, at: _Position, row: Row, before: list[Any], whole: bool
    ) -> Record:
        place = len(slot.slots)
        path = (*slot.path, str(place))
        current = MISSING if row.origin is None else before[row.origin]
        answers = replace(at.record.answers, partial=False)
        record = Record(answers, row.values, current, path, whole)
        this = at.this[place] if isinstance(at.this, list) and place < len(at.this) else None
        inner = replace(
            at, record=record, this=this, row_numbers=(*at.row_numbers, place + 1), path=()
        )
        own = Slot(Group(), path, slot.scope, slot.hidden, slot.read_only, origin=row.origin)
        own.slots = self.parts(part.parts, inner)
        slot.slots.append(own)
        return record


def _needs_yes_or_no(part: Input) -> bool:
    return part.widget == "radio" or (part.required and part.widget != "tick")


def _is_untouched(part: Input, typed: Any, current: Any, zone: tzinfo) -> bool:
    return (
        part.type in ("text", "datetime", "date")
        and not (isinstance(current, str) or is_empty(current))
        and typed == to_text(part.type, current, zone)
    )


def _or_blank(part: Input, value: Any) -> Any:
    """Conditions such as `remarks = ""` expect what an untouched input holds."""
    if value is not None and value is not MISSING:
        return value
    if part.type == "boolean":
        return None if _needs_yes_or_no(part) else False
    return {"text": "", "checklist": []}.get(part.type)


def _complaint(slot: Slot, answers: Answers) -> str | None:
    part, value = slot.part, slot.value
    if part.required and is_empty(value) and not answers.partial:
        return "is required"
    if not isinstance(part, Input):
        return broken_rule(value, slot.rules)
    if part.required and part.widget == "tick" and value is False and not answers.partial:
        return "must be ticked"
    return None if is_empty(value) else complaint_about(part, value, slot.rules, slot.options)
