"""Fits a log file to a model that was trained on another export of the same process."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from engine_ext.core.events import Trace
from engine_ext.prediction.model import Model
from engine_ext.prediction.values import fold, known


class Respeller:
    """Spells names as the model knows them, whatever their letter case, and notes what it lacks."""

    def __init__(self, model: Model) -> None:
        schema = model.inputs.schema
        named = model.violation.named if model.violation else set()
        self._variable = _speller([*schema.variables, *sorted(named), *model.card.left_out])
        self._activity = _speller(schema.activities)
        self._branch = _speller(schema.branches)
        self._participant = _speller(schema.participants)
        self._known_activities = frozenset(schema.activities)
        self.absent_variables = set(schema.variables)
        self.unknown_activities: set[str] = set()

    def respell(self, traces: Iterable[Trace]) -> Iterator[Trace]:
        """Changes the traces in place."""
        for trace in traces:
            trace.attributes = self._variables(trace.attributes)
            for event in trace.events:
                event.data = self._variables(event.data)
            for event in trace.activities:
                event.activity = self._activity(event.activity)
                event.branch = event.branch and self._branch(event.branch)
                event.participant = event.participant and self._participant(event.participant)
                if event.activity not in self._known_activities:
                    self.unknown_activities.add(event.activity)
            yield trace

    def _variables(self, data: dict[str, object]) -> dict[str, object]:
        respelled = {self._variable(name): value for name, value in data.items()}
        if len(respelled) < len(data):
            respelled = data  # it has both spellings, so they are two variables
        if self.absent_variables:
            self.absent_variables.difference_update(name for name, _ in known(respelled))
        return respelled


def _speller(names: list[str]) -> Callable[[str], str]:
    exact = frozenset(names)
    folded = {fold(name): name for name in reversed(names)}

    @cache
    def spell(name: str) -> str:
        return name if name in exact else folded.get(fold(name), name)

    return spell
