"""Turns cases into what the network learns from. This part of training needs no torch."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.prediction.storage import Inputs
from engine_ext.prediction.training import cases
from engine_ext.prediction.training.leaks import find_leaks
from engine_ext.prediction.training.schema import learn_schema
from engine_ext.prediction.training.settings import Settings, matches
from engine_ext.prediction.truth import Example, finished, label_finished, label_unfinished
from engine_ext.prediction.violation import Finality, OutcomeWatcher, Violation

VALIDATION_SHARE = 0.2
_SAMPLE_CASES = 5000


class Dataset(Struct, frozen=True):
    violation: Violation
    examples: list[Example]  # oldest first
    split: int  # where the validation cases begin
    inputs: Inputs
    skipped: dict[str, int]
    left_out: dict[str, str]


def prepare(
    traces: Iterable[Trace],
    violation: Violation | None,
    settings: Settings,
    exclude: Collection[str] = (),
    now: datetime | None = None,
) -> Dataset:
    every = list(traces)
    active = cases.by_start([trace for trace in every if trace.activities])
    old = cases.old_enough(active, now)
    excluded = set(exclude)
    usable = [trace for trace in old if trace.case not in excluded]
    skipped = {
        "without activities": len(every) - len(active),
        "too recent for slow cases to have finished": len(active) - len(old),
        "adapted or excluded": len(old) - len(usable),
    }
    cases.check_count(
        done := sum(map(finished, usable)), skipped | {"unfinished": len(usable) - done}
    )
    violation = violation or cases.choose_violation(usable)
    usable = [violation.with_moves(trace) for trace in usable]
    examples = label_finished(violation, usable)
    cases.check_enough(examples, violation, skipped | {"outcome unknown": done - len(examples)})

    leaks, finality = _hindsight(violation, examples, settings)
    unfinished = label_unfinished(OutcomeWatcher(violation, finality), usable)
    places = {id(trace): place for place, trace in enumerate(usable)}
    examples = sorted(examples + unfinished, key=lambda example: places[id(example.trace)])
    skipped["outcome unknown"] = len(usable) - len(examples)

    def unwanted(name: str) -> str | None:
        return "it was to be ignored" if matches(name, settings.ignore) else leaks.get(name)

    chosen = [example.trace for example in examples]
    schema, left_out = learn_schema(chosen, [each.trace for each in _sample(examples)], unwanted)
    expression = violation.description if violation.expression else None
    timed = any(trace.ended and trace.activities[0].time for trace in chosen)
    inputs = Inputs(schema, expression, finality, settings.checkpoints, timed)
    if not any(inputs.marks(event) for trace in chosen for event in trace.activities):
        raise InvalidInput(f"No case passes any of the checkpoints {settings.checkpoints}.")
    split = round(len(examples) * (1 - VALIDATION_SHARE))
    skipped = {reason: count for reason, count in skipped.items() if count}
    return Dataset(violation, examples, split, inputs, skipped, left_out)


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
