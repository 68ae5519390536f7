"""What erasure does to experiments: their figures stay, and their erased cases' contexts go."""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from engine_ext.db import Database
from engine_ext.history.eraser import Erasing
from engine_ext.routing.context import label_without_erased, rounded
from engine_ext.routing.ledger import ContextValue
from engine_ext.routing.live.refresh import Refresher
from engine_ext.routing.live.store import Experiment, ExperimentStore
from engine_ext.runtime.processes import Processes

COMMON = 10  # stored cases; a text that so many share is no one's own


@dataclass
class Anonymiser:
    _db: Database
    _processes: Processes
    _store: ExperimentStore
    _refresher: Refresher

    def keep_results(self, erasing: Erasing) -> None:
        """Retention takes the quick cases first, so without them the quicker version would lose."""
        if erasing.reason == "retention" and self._store.ids(erasing.process):
            self._store.forget_words(erasing.case_ids)
            self._store.detach(
                erasing.case_ids, lambda v: rounded(v) if isinstance(v, float) else v
            )

    def forget_contexts(self, process: str, requested: bool) -> None:
        for number in self._store.ids(process):
            if (experiment := self._store.get(number)).plan.context:
                self._forget(experiment)
            if any(each.kind == "variable" for each in experiment.findings.differences):
                self._refresher.schedule(experiment)  # which names only what stored cases wrote

    def _forget(self, experiment: Experiment) -> None:
        names, number = experiment.plan.context, experiment.id
        stored = [Counter[ContextValue]() for _ in names]
        for context, cases in self._store.stored_contexts(number):
            for counts, value in zip(stored, context, strict=True):
                counts[value] += cases
        self._store.change_detached(
            number,
            lambda context: [
                None if isinstance(value, str) and counts[value] < COMMON else value
                for value, counts in zip(context, stored, strict=True)
            ],
        )
        with self._db.transaction():
            self._processes.lock(experiment.process)
            experiment, results = self._store.get(number), self._store.results(number)
            places = Counter[str]()
            for each in results.segments:
                places[each.variable] += 1
                values = stored[names.index(each.variable)]
                each.segment = label_without_erased(each.segment, places[each.variable], values)
            # An experiment that has not learned yet has no segments.
            pairs = zip(experiment.findings.segments, stored, strict=False)
            segments = tuple(own.without_erased(values) for own, values in pairs)
            experiment = replace(
                experiment, findings=replace(experiment.findings, segments=segments)
            )
            self._store.save(experiment, results)  # a refresh that is under way can save no more
            self._store.note_erasure(number)
            if experiment.status != "stopped":
                self._refresher.publish(experiment)
