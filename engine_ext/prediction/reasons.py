"""Why a case is at risk, in an owner's words.

Each thing about the case that could matter is made usual in turn, and the model scores the case
again. The reasons are the things without which the risk falls most.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from math import log, nan, sinh
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.events import Event, Trace
from engine_ext.core.text import number, percent, printable, span
from engine_ext.prediction.encoding import Feature, Schema
from engine_ext.prediction.habits import START, Habits, waits, writes
from engine_ext.prediction.model import Model
from engine_ext.prediction.moments import as_of
from engine_ext.prediction.outlook import Outlook
from engine_ext.prediction.values import as_number, as_seconds, as_word

MAX_REASONS = 3
_LEAST_EFFECT = 0.03
_LEAST_LOG_ODDS = 0.3
_LEAST_AGE_EFFECT = 0.1
_LONG = 1.5  # times the usual wait
_TRIED = 5  # of the waits, the activities and the participants each
_STILL_IN_DOUBT = 0.7  # of its time limit: where an overdue case is explained
_UNSEEN = "\0"  # a word that no model knows, and so reads as "could be any"

Kind = Literal["silence", "wait", "variable", "activity", "participant", "age", "overdue"]


class Reason(Struct, frozen=True):
    kind: Kind
    subject: str | None  # the variable, activity or participant
    text: str
    effect: float = 0.0  # how much of the probability it accounts for


class _Variant(NamedTuple):
    """The case without one possible reason."""

    reason: Reason
    trace: Trace
    earlier: float = 0  # the seconds that the case would have saved


def explain(model: Model, trace: Trace, now: datetime) -> list[Reason]:
    """Up to three reasons for an open case's risk at `now`, the strongest first.

    A case that is past its deadline gets the reasons that it had while it could still be saved.
    """
    trace = model.with_moves(trace)
    [(_, _, outlook)] = model.latest([trace])
    if outlook is None:
        return []
    if outlook.at(now).outcome is None:
        reasons = _ranked(model, trace, outlook, now, now) + _age(model, trace, outlook, now)
        return reasons[:MAX_REASONS]
    if outlook.deadline is None:
        return []
    reasons = []
    if trace.started:
        then = trace.started + (outlook.deadline - trace.started) * _STILL_IN_DOUBT
        if past := as_of(trace, then):
            [(_, _, before)] = model.latest([past])
            waiting = trace.activities[len(past.activities) :]
            until = waiting[0].time if waiting else now
            if before and until and before.at(then).outcome is None:
                reasons = _ranked(model, past, before, then, until, ongoing=not waiting)
    overdue = f"Its deadline passed {_span(now - outlook.deadline)} ago"
    return [*reasons[: MAX_REASONS - 1], Reason("overdue", None, overdue)]


def _ranked(
    model: Model,
    trace: Trace,
    outlook: Outlook,
    now: datetime,
    silent_until: datetime,
    *,
    ongoing: bool = True,
) -> list[Reason]:
    risk = outlook.at(now).probability
    if risk < _LEAST_EFFECT:
        return []
    habits, schema = model.inputs.habits, model.inputs.schema
    variants = list(_silence(habits, trace, outlook, now, silent_until, ongoing))
    if not model.inputs.falls_back:  # the plain rate knows only a case's age
        variants += _waits(habits, trace)
        variants += _variables(model, trace)
        variants += _activities(habits, trace)
        variants += _participants(schema, trace)
    found = []
    scored = model.latest(variant.trace for variant in variants)
    for (reason, _, earlier), (_, _, other) in zip(variants, scored, strict=True):
        without = other.at(now - timedelta(seconds=earlier)).probability if other else risk
        if risk - without >= _LEAST_EFFECT and _odds(risk) - _odds(without) >= _LEAST_LOG_ODDS:
            found.append(replace(reason, effect=round(risk - without, 4)))
    found.sort(key=lambda reason: reason.effect)
    strongest = {(reason.kind, reason.subject): reason for reason in found}
    return sorted(strongest.values(), key=lambda reason: -reason.effect)


def _silence(
    habits: Habits, trace: Trace, outlook: Outlook, now: datetime, until: datetime, ongoing: bool
) -> Iterator[_Variant]:
    last = trace.activities[-1].activity if trace.activities else START
    usual, silence = habits.wait_after.get(last), until - outlook.since
    if silence.total_seconds() > _LONG * (usual or 0):
        text = f"{'No activity' if ongoing else 'It had no activity'} for {_span(silence)}"
        reason = Reason("silence", last or None, text + _usually(usual))
        yield _Variant(reason, trace, (now - outlook.since).total_seconds() - (usual or 0))


def _waits(habits: Habits, trace: Trace) -> Iterator[_Variant]:
    long = [
        (seconds - usual, place, activity, usual)
        for place, (_, activity, seconds) in enumerate(waits(trace))
        if seconds > _LONG * (usual := habits.wait_before.get(activity, nan))
    ]
    for excess, place, activity, usual in sorted(long, reverse=True)[:_TRIED]:
        text = f"It waited {_span(excess + usual)} for {_quoted(activity)}{_usually(usual)}"
        events = trace.activities
        events[place:] = [_moved(event, excess) for event in events[place:]]
        yield _Variant(Reason("wait", activity, text), replace(trace, events=events), excess)


def _activities(habits: Habits, trace: Trace) -> Iterator[_Variant]:
    counts = Counter(event.activity for event in trace.activities)
    surplus = Counter({name: n - habits.repeats.get(name, n) for name, n in counts.items()})
    for name, _ in (+surplus).most_common(_TRIED):
        usual = allowed = habits.repeats[name]
        events, saved = [], 0.0
        for event, (_, _, wait) in zip(trace.activities, waits(trace), strict=True):
            allowed -= event.activity == name
            if event.activity != name or allowed >= 0:
                events.append(_moved(event, saved))
            elif wait > 0:  # what it took beyond the usual is a reason of its own
                saved += min(wait, habits.wait_before.get(name, 0))
        habit = f"{_times(usual)} is usual here" if usual else "most cases do without it"
        text = f"{_quoted(name)} was done {_times(counts[name])}; {habit}"
        yield _Variant(Reason("activity", name, text), replace(trace, events=events), saved)


def _participants(schema: Schema, trace: Trace) -> Iterator[_Variant]:
    events = trace.activities
    latest = {e.participant: e.activity for e in events if e.participant in schema.participants}
    for name, activity in list(latest.items())[-_TRIED:]:
        text = f"{_quoted(activity)} was done by {_shown(name)}"
        others = [replace(e, participant=_UNSEEN) if e.participant == name else e for e in events]
        yield _Variant(Reason("participant", name, text), replace(trace, events=others))


def _variables(model: Model, trace: Trace) -> Iterator[_Variant]:
    schema, usual = model.inputs.schema, model.inputs.habits.values
    sets_deadline = model.violation.deadline_variables if model.violation else ()
    for name, (value, time) in {name: last for name, *last in writes(trace)}.items():
        text = f"{_shown(name)} is {_shown(value)}"
        other: timedelta | float | str | None = None
        if name in schema.moments:
            if name in usual and (ahead := as_seconds(value) - time) == ahead:
                text = f"{_shown(name)} was set {_offset(ahead)}"
                text += f"; {_offset(usual[name])} is usual here"
                other = timedelta(seconds=usual[name])
        elif name in schema.numbers and (amount := as_number(value)) == amount:
            other = _average(schema, name)
            if name in usual and usual[name] != amount:
                text += f"; {number(usual[name])} is usual here"
        elif as_word(value) in schema.words.get(name, ()) and name not in sets_deadline:
            other = _UNSEEN
        if other is not None:
            yield _Variant(Reason("variable", name, text), _with_value(trace, name, other))


def _age(model: Model, trace: Trace, outlook: Outlook, now: datetime) -> list[Reason]:
    scale, started = model.inputs.timescale, as_seconds(trace.started)
    if scale is None:
        return []
    age, limit = now.timestamp() - started, as_seconds(outlook.deadline) - started
    rate, at_first = (float(scale.plain_rate(at, limit)) for at in (age, 0.0))
    if (effect := min(rate, outlook.at(now).probability) - at_first) < _LEAST_AGE_EFFECT:
        return []
    of_limit = f" of the {_span(limit)} allowed" if outlook.deadline else ""
    text = f"Open for {_span(age)}{of_limit}; {percent(rate)} of such cases miss the target"
    return [Reason("age", None, text, round(effect, 4))]


def _average(schema: Schema, name: str) -> float | None:
    """The value that the network reads as neither high nor low."""
    reading = len(Feature) + len(schema.moments) + schema.numbers.index(name)
    columns = (column for column in schema.columns if column.reading == reading)
    return next((sinh(column.center) * column.unit for column in columns), None)


def _with_value(trace: Trace, name: str, value: object) -> Trace:
    """A span stands for the date that lies so far ahead."""

    def rewritten(data: Mapping[str, Any], time: datetime | None, prefix: str = "") -> Any:
        new = time and time + value if isinstance(value, timedelta) else value
        return {
            key: rewritten(old, time, f"{prefix}{key}.")
            if type(old) is dict
            else (new if f"{prefix}{key}" == name and old not in (None, "") else old)
            for key, old in data.items()
        }

    events = [replace(event, data=rewritten(event.data, event.time)) for event in trace.activities]
    return replace(trace, events=events, attributes=rewritten(trace.attributes, trace.started))


def _moved(event: Event, seconds: float) -> Event:
    """So much earlier. Work on it takes as long as it did."""
    by = timedelta(seconds=seconds)
    time, started, enabled = (at and at - by for at in (event.time, event.started, event.enabled))
    return replace(event, time=time, started=started, enabled=enabled)


def _odds(probability: float) -> float:
    return log((probability + 1e-4) / (1 - probability + 1e-4))


def _span(length: float | timedelta) -> str:
    return span(length, rough=True)


def _usually(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"; {_span(seconds)} is usual here" if seconds >= 1 else "; no wait is usual here"


def _offset(seconds: float) -> str:
    return f"{_span(abs(seconds))} {'ahead' if seconds >= 0 else 'back'}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _quoted(activity: str) -> str:
    return f"“{_shown(activity)}”"


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        return _span(value)
    text = number(value) if isinstance(value, float) else " ".join(str(value).split())
    return printable(text[:100])
