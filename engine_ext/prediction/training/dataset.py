"""Turns cases into what the network learns from. This part of training needs no torch."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.text import suggestion
from engine_ext.prediction.encoding import Encoder
from engine_ext.prediction.habits import learn_habits, writes
from engine_ext.prediction.moments import is_open, last_moment
from engine_ext.prediction.policies import Numbers
from engine_ext.prediction.storage import Inputs
from engine_ext.prediction.training import cases
from engine_ext.prediction.training.leaks import find_leaks
from engine_ext.prediction.training.periods import Swings, measure_swings
from engine_ext.prediction.training.plain_rate import fill_in, learn_times_after, learn_timescale
from engine_ext.prediction.training.schema import learn_schema
from engine_ext.prediction.training.settings import Settings, matches
from engine_ext.prediction.truth import (
    Example,
    Truth,
    finished,
    label_finished,
    label_unfinished,
    past_their_deadline,
)
from engine_ext.prediction.violation import Finality, OutcomeWatcher, Violation

VALIDATION_SHARE = 0.2
_SAMPLE_CASES = 5000


class Dataset(Struct, frozen=True):
    violation: Violation
    inputs: Inputs
    skipped: dict[str, int]  # the cases that teach no outcome, by reason
    left_out: dict[str, str]
    # The cases with an activity whose outcome is learned, oldest first:
    examples: list[Example]
    split: int  # where the validation cases begin
    # All cases. The others still teach what comes next, and how long a case takes at least.
    cases: list[Example]
    case_split: int
    truth: Truth
    outcomes: Numbers  # NaN where none is learned
    horizons: Numbers  # until when the log would have shown the case's end; NaN to learn no time

    @property
    def swings(self) -> Swings:
        return measure_swings(np.array([example.violated for example in self.examples]))


def prepare(
    traces: Iterable[Trace],
    violation: Violation | None,
    settings: Settings,
    exclude: Collection[str] = (),
    now: datetime | None = None,
) -> Dataset:
    every, excluded = cases.by_start(list(traces)), set(exclude)
    now = now or last_moment(every)
    begun = [trace for trace in every if trace.activities or (is_open(trace) and trace.started)]
    usable = [trace for trace in begun if trace.case not in excluded]
    skipped = {
        "without activities": len(every) - len(begun),
        "adapted or excluded": len(begun) - len(usable),
    }
    done = sum(map(finished, usable))
    cases.check_count(done, skipped | {"unfinished": len(usable) - done})
    violation = violation or cases.choose_violation(cases.old_enough(usable, now), now)
    usable = [violation.with_moves(trace) for trace in usable]
    known, leaks, finality = _label(violation, usable, settings, now, skipped)
    settled, is_fair = _settled(violation, OutcomeWatcher(violation, finality), usable, known, now)
    examples = [example for example in settled if example.trace.activities]
    skipped["without activities"] += len(settled) - len(examples)
    skipped["too recent for slow cases to have finished"] = len(known) - len(settled)
    skipped["outcome unknown"] = len(usable) - len(known)

    def unwanted(name: str) -> str | None:
        return "it was to be ignored" if matches(name, settings.ignore) else leaks.get(name)

    active = [trace for trace in usable if trace.activities]
    sample = [example.trace for example in _sample(examples)]
    schema, left_out = learn_schema(active, sample, unwanted)
    inputs = Inputs(
        schema,
        violation.description if violation.expression else None,
        finality,
        settings.checkpoints,
        timed=any(trace.ended and trace.activities[0].time for trace in active),
        habits=learn_habits(schema, sample, [trace for trace in usable if finished(trace)]),
    )
    if not any(inputs.marks(event) for trace, _ in examples for event in trace.activities):
        raise InvalidInput(f"No case passes any of the checkpoints {settings.checkpoints}.")

    violated = {id(trace): outcome for trace, outcome in settled}
    all_cases = [Example(trace, violated.get(id(trace), False)) for trace in usable]
    truth = Truth.of(all_cases, inputs, violation)
    outcomes = np.array([violated.get(id(trace)) for trace in usable], float)
    present, has_deadlines = now.timestamp(), violation.deadline is not None
    scale = learn_timescale(truth, outcomes, present, has_deadlines)
    if not is_fair:
        filled = fill_in(truth, outcomes, scale, present)
        outcomes = np.where([is_open(trace) for trace in usable], filled, outcomes)
        scale = learn_timescale(truth, outcomes, present, has_deadlines)
    scale = replace(scale, after=learn_times_after(Encoder(schema), sample, scale.unit))
    split = round(len(examples) * (1 - VALIDATION_SHARE))
    return Dataset(
        violation,
        replace(inputs, timescale=scale),
        {reason: count for reason, count in skipped.items() if count},
        left_out,
        examples,
        split,
        all_cases,
        next(at for at, trace in enumerate(usable) if trace is examples[split].trace) or 1,
        truth,
        outcomes,
        _horizons(usable, outcomes, present),
    )


def check_variable_names(traces: Sequence[Trace], settings: Settings) -> None:
    """A misspelt name would leave a leak in the model without a word."""
    if settings.ignore or settings.keep:
        names = sorted({name for trace in traces for name, _, _ in writes(trace)})
        for pattern in (*settings.ignore, *settings.keep):
            if not any(matches(name, (pattern,)) for name in names):
                wish = "leave out" if pattern in settings.ignore else "keep"
                raise InvalidInput(
                    f"No case has a variable {pattern!r:.100} to {wish}. "
                    f"{suggestion(pattern, names)}"
                )


def _label(
    violation: Violation,
    traces: Sequence[Trace],
    settings: Settings,
    now: datetime,
    skipped: dict[str, int],
) -> tuple[list[Example], dict[str, str], Finality]:
    """The cases whose outcome is known by now, in their order; the leaks; and what is final."""
    ended = label_finished(violation, traces)
    places = {id(trace): place for place, trace in enumerate(traces)}

    def known(finality: Finality) -> list[Example]:
        shown = label_unfinished(violation, OutcomeWatcher(violation, finality), traces, now)
        return sorted(ended + shown, key=lambda example: places[id(example.trace)])

    # Every late case may be one that has stalled, so those count from the outset.
    certain = [example for example in known(Finality()) if example.trace.activities]
    cases.check_enough(
        certain, violation, skipped | {"outcome unknown": len(traces) - len(certain)}
    )
    leaks, finality = _hindsight(violation, certain, settings)
    return known(finality), leaks, finality


def _settled(
    violation: Violation,
    watcher: OutcomeWatcher,
    traces: Sequence[Trace],
    known: list[Example],
    now: datetime,
) -> tuple[list[Example], bool]:
    """The cases that would have an outcome by now whichever it was, and True.

    If those are too few to learn from, all that have one, and False.
    """
    if violation.deadline and any(map(is_open, traces)):
        settled = past_their_deadline(watcher, known, now)
    else:
        old = {id(trace) for trace in cases.old_enough(traces, now)}
        settled = [example for example in known if id(example.trace) in old]
    enough = cases.are_enough([example for example in settled if example.trace.activities])
    if enough and len(settled) >= cases.LEAST_OLD_SHARE * len(known):
        return settled, True
    return known, False


def _horizons(traces: Sequence[Trace], outcomes: Numbers, now: float) -> Numbers:
    """A log without open cases lacks its recent slow ones, so its recent times are not learned."""
    if any(map(is_open, traces)):
        usual = np.full(len(traces), now)
    else:
        usual = np.where(np.isnan(outcomes), np.nan, np.inf)
    cancelled = [t.ended.timestamp() if t.ended and not finished(t) else np.nan for t in traces]
    return np.where(np.isnan(cancelled), usual, cancelled)


def _hindsight(
    violation: Violation, examples: Sequence[Example], settings: Settings
) -> tuple[dict[str, str], Finality]:
    """The variables that give the outcome away, and when the outcome shows without them."""
    named = violation.named
    keep = settings.keep + tuple(violation.deadline_variables)
    sample = _sample(examples)
    leaks = {name: why for name, why in find_leaks(sample).items() if not matches(name, keep)}
    finality = cases.learn_finality(violation, examples, tuple(sorted(leaks)))
    if _known_at_once(OutcomeWatcher(violation, finality), sample):
        # As in `cost > budget`, where the log wrote both on the case.
        decisive = {name for name in named - leaks.keys() if not matches(name, keep)}
        leaks |= dict.fromkeys(sorted(decisive), "the violation is computed from it")
        finality = cases.learn_finality(violation, examples, tuple(sorted(leaks)))
        if _known_at_once(OutcomeWatcher(violation, finality), sample):
            raise InvalidInput(
                f"Whether {violation.description!r} holds is known at every case's first event, "
                "so there is nothing to predict."
            )
    return leaks, finality


def _known_at_once(watcher: OutcomeWatcher, examples: Sequence[Example]) -> bool:
    """Whether no violation is still in doubt after its case's first activity."""
    return all(
        next(watcher.walk(trace)).outcome is not None for trace, violated in examples if violated
    )


def _sample(examples: Sequence[Example]) -> list[Example]:
    """Each case once: one that is repeated to weigh more would seem to be foretold by its data."""
    distinct = list({(each.trace.case, each.trace.started): each for each in examples}.values())
    return distinct[:: -(-len(distinct) // _SAMPLE_CASES)]
