"""Which cases to learn from, and what to predict when the user has not said."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.prediction.moments import last_moment
from engine_ext.prediction.truth import Example, finished, label_finished, label_unfinished
from engine_ext.prediction.values import as_moment
from engine_ext.prediction.violation import Finality, OutcomeWatcher, Violation

MIN_CASES = 30
MIN_PER_OUTCOME = 5
LEAST_OLD_SHARE = 0.2
_EVIDENCE = 5  # cases in which an answer must have held before it counts as final
_DEADLINE_NAME = re.compile(r"deadline|(?<![a-z])due|frist|f(?:ä|ae)llig|verval", re.IGNORECASE)


def by_start(traces: Sequence[Trace]) -> list[Trace]:
    """Oldest first. Cases without a start keep their order."""
    return sorted(traces, key=lambda trace: trace.started.timestamp() if trace.started else 0)


def old_enough(traces: Sequence[Trace], now: datetime | None = None) -> list[Trace]:
    """Of cases in order of start, those that had the time that 19 in 20 need to finish.

    Among younger cases only the quick ones have ended, which would teach that all is well. The
    time needed is taken from the older half, which is the least cut short. Where that leaves only
    a few, they are the stragglers of a log that was chosen by its cases' ends, and all are kept.
    """
    durations = [
        trace.ended - trace.started
        for trace in traces[: (len(traces) + 1) // 2]
        if finished(trace) and trace.started and trace.ended
    ]
    if not durations:
        return list(traces)
    needed = sorted(durations)[len(durations) * 19 // 20]
    latest = (now or last_moment(traces)) - needed
    old = [trace for trace in traces if trace.started is None or trace.started <= latest]
    return old if len(old) >= LEAST_OLD_SHARE * len(traces) else list(traces)


def are_enough(examples: Sequence[Example]) -> bool:
    violations = sum(example.violated for example in examples)
    rarer = min(violations, len(examples) - violations)
    return len(examples) >= MIN_CASES and rarer >= MIN_PER_OUTCOME


def check_enough(
    examples: Sequence[Example], violation: Violation, skipped: dict[str, int]
) -> None:
    check_count(len(examples), skipped)
    if not are_enough(examples):
        violations = sum(example.violated for example in examples)
        raise InvalidInput(
            f"The violation {violation.description!r} holds for {violations} of "
            f"{len(examples)} cases. Training needs both outcomes, in at least {MIN_PER_OUTCOME} "
            f"cases each. {_hint(examples, violation)}"
        )


def _hint(examples: Sequence[Example], violation: Violation) -> str:
    if violation.expression is None or "activities" not in violation.expression.names:
        return "Check its limit."
    counts = Counter(event.activity for trace, _ in examples for event in trace.activities)
    return f"The activities are {', '.join(name for name, _ in counts.most_common(40))}."


def check_count(count: int, skipped: dict[str, int]) -> None:
    if count < MIN_CASES:
        reasons = "".join(f"; left out {n}: {reason}" for reason, n in skipped.items() if n)
        raise InvalidInput(
            f"Too few cases: training needs at least {MIN_CASES} finished ones and has "
            f"{count}{reasons}."
        )


def choose_violation(traces: Sequence[Trace], now: datetime) -> Violation:
    """A missed deadline if the cases have one, else being among the slowest or longest quarter."""
    for text in _candidates([trace for trace in traces if finished(trace)]):
        violation = Violation.parse(text)
        watcher = OutcomeWatcher(violation, Finality())
        examples = label_finished(violation, traces)
        examples += label_unfinished(violation, watcher, traces, now)
        outcomes = Counter(example.violated for example in examples)
        if min(outcomes[True], outcomes[False]) >= MIN_PER_OUTCOME:
            return violation
    raise InvalidInput(
        "The cases have no deadline and all take about as long, so there is no obvious violation. "
        "Name one, such as 'Reject occurs'."
    )


def _candidates(traces: Sequence[Trace]) -> Iterator[str]:
    dates = Counter(
        name
        for trace in traces
        for name, value in (trace.attributes | trace.activities[0].data).items()
        if _DEADLINE_NAME.search(name) and as_moment(value)
    )
    for name, count in dates.most_common():
        if count > len(traces) / 2:
            yield f"ended_at > {name if name.isidentifier() else f'variables[{name!r}]'}"
    seconds = [(t.ended - t.started).total_seconds() for t in traces if t.started and t.ended]
    lengths = [len(trace.activities) for trace in traces]
    for share in (0.75, 0.5):
        if seconds and (limit := float(np.quantile(seconds, share))):
            yield f"duration > {_round_span(limit)}"
    for share in (0.75, 0.5, 0):
        yield f"len(activities) > {int(np.quantile(lengths, share))}"


def _round_span(seconds: float) -> str:
    for unit, pattern in ((86_400, "P{}D"), (3600, "PT{}H"), (60, "PT{}M")):
        if seconds >= 5 * unit:
            return pattern.format(round(seconds / unit))
    return f"PT{round(seconds)}S"


def learn_finality(
    violation: Violation, examples: Sequence[Example], hidden: tuple[str, ...]
) -> Finality:
    """An answer of the expression is final if no case that gave it midway ended otherwise."""
    if violation.expression is None or violation.deadline is not None:
        return Finality(hidden=hidden)

    def holds(answer: bool) -> bool:
        watcher = OutcomeWatcher(violation, Finality(answer, not answer, hidden))
        confirmed = 0
        for trace, violated in examples:
            if watcher.latest(trace).outcome is not None:
                if violated != answer:
                    return False
                confirmed += 1
        return confirmed >= _EVIDENCE

    return Finality(holds(True), holds(False), hidden)
