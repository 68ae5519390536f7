"""Makes a case's history tell what its workflow has done.

The workflow and the case each have a list of steps. What only the workflow has is added. What only
the case has was not saved, and is taken back as soon as the workflow goes another way.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from engine_ext.core.clock import from_micros
from engine_ext.core.events import ACTIVITY_KINDS, REMARK_KINDS, Kind
from engine_ext.db import Database
from engine_ext.history.followers import Followers
from engine_ext.runtime.attached_cases import STEERING, AttachedCases, AttachedRow, count_of
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.event_log import EventLog, from_row
from engine_ext.runtime.external_cases import ExternalCases, is_watched_for_silence
from engine_ext.runtime.hooks import Hooks
from engine_ext.runtime.records import no_such_case
from engine_ext.runtime.step import Step
from engine_ext.runtime.step_view import StepView
from engine_ext.runtime.versions import Versions
from engine_ext.spiff.stock import TOKEN_LENGTH, Completion, Progress
from engine_ext.spiff.stock.variables import changes

WRITTEN = "Variables written"  # by the workflow, outside any task


def shared_steps(row: AttachedRow, progress: Progress) -> int:
    pairs = list(zip(row.steps, progress.steps, strict=False))
    alike = next((place for place, (a, b) in enumerate(pairs) if a != b), len(pairs))
    return alike // TOKEN_LENGTH


def _events_of(done: Completion, data: dict[str, Any]) -> list[tuple[Kind, str, dict[str, Any]]]:
    """As the engine's own cases record such an element."""
    if done.rules is not None:
        rules: list[tuple[Kind, str, dict[str, Any]]]
        rules = [("rule", label, outputs) for label, outputs in done.rules]
        return [*rules, ("decision", done.name, data)]
    if done.kind == "task":
        return [("task", done.name, data)]
    if done.kind == "event" or (done.kind == "start" and done.name != done.element):
        return [("event", done.name, data)]
    return [("edit", WRITTEN, data)] if data else []


@dataclass
class Recorder:
    _db: Database
    _versions: Versions
    _store: CaseStore
    _log: EventLog
    _hooks: Hooks
    _external: ExternalCases
    _attached: AttachedCases
    _followers: Followers

    def record(self, known: AttachedRow, progress: Progress, is_final: bool = False) -> AttachedRow:
        """With `is_final`, a workflow that is merely behind its case takes the rest back too.

        Raises NotFound if the case has been erased, or has become another workflow's.
        """
        with self._store.step(known.case_id) as step:
            row = self._read_again(known)
            if step.row.ended_at is None and progress.steps.startswith(row.steps):
                self._add(step, row, progress)
                return row
        with self._db.transaction(queue=known.case_id):
            self._store.lock(known.case_id)
            return self._mend(self._read_again(known), progress, is_final)

    def _read_again(self, known: AttachedRow) -> AttachedRow:
        row = self._attached.find(known.case_id)
        if row is None or row.workflow != known.workflow:
            raise no_such_case(known.case_id)
        return row

    def _mend(self, row: AttachedRow, progress: Progress, is_final: bool) -> AttachedRow:
        """For a case that has ended, or has steps that the workflow lacks."""
        case, shared = self._store.peek(row.case_id).row, shared_steps(row, progress)
        if progress.steps == row.steps:
            goes_on = not progress.ending and (is_final or progress.places)
            if not goes_on and progress.ending in (None, case.status):
                return row
        elif row.steps.startswith(progress.steps) and not (is_final or progress.ending):
            return row  # so far, it only repeats what is recorded
        rewinds = shared < len(row.event_counts)
        if unsaved := self._attached.events_from(row, shared):
            self._followers.retract(unsaved)
        row.steps, row.event_counts = row.steps[: shared * TOKEN_LENGTH], row.event_counts[:shared]
        if ended := from_micros(case.ended_at):
            self._external.reopen(case.id, case.process, case.version, ended)
        with self._store.step(case.id) as step:
            if rewinds:
                self._rewind(step)
                row.is_steered = True  # perhaps
            self._add(step, row, progress)
        return row

    def _rewind(self, step: Step) -> None:
        history = self._log.events_of(step.row.id)
        step.row.activity_count = sum(event.kind in ACTIVITY_KINDS for event in history)
        step.variables.clear()
        for event in history:
            if event.kind not in REMARK_KINDS:
                step.variables.update(event.data)
        step.add("note", "Unsaved steps taken back")
        view = StepView(
            step.row, step.now, step.settings, step.variables, step.event_rows, self._log
        )
        for listener in self._hooks.rewind_listeners:
            step.write(step.run_hook(listener, view))

    def _add(self, step: Step, row: AttachedRow, progress: Progress) -> None:
        case, recorded = step.row, len(row.event_counts)
        completions = progress.completions(recorded)
        # Before the checkpoints, so that no alarm is raised for a case that is over.
        if progress.ending:
            self._external.forget(case.id)
        elif completions and is_watched_for_silence(step.settings):
            self._external.heard_of(case.process, [case.id])
        counts = ["0"] * (len(progress.steps) // TOKEN_LENGTH - recorded)
        row.has_manual_steps |= any(done.is_manual for done in completions)
        if case.activity_count and not recorded:
            completions = self._not_told_before(step, completions)
        tasks = [done for done in completions if done.kind == "task"]
        steering: dict[str, Any] = {}
        for done in completions:
            events = self._write(step, row, done)
            if tasks and done is tasks[-1]:  # at the earlier ones, the case has moved on
                if not done.is_present:  # so that an alarm can tell whether it comes too late
                    self._attached.save_places(case.id, row.steps, progress.places)
                events += bool(steering := self._checkpoint(step, done.element))
            counts[done.number - recorded] = count_of(events)
        if row.is_steered and not progress.ending:
            self._uphold_steering(step, row, progress, steering)
        row.is_steered |= bool(steering)
        row.steps, row.places = progress.steps, progress.places
        row.event_counts += "".join(counts)
        self._attached.save_steps(row)
        if progress.ending:
            step.close(progress.ending, from_micros(max(progress.ended, case.started_at)))

    def _not_told_before(self, step: Step, completions: list[Completion]) -> list[Completion]:
        """Without the tasks that were imported or posted before the workflow was attached."""
        history = self._log.events_of(step.row.id)
        told = Counter(event.activity for event in history if event.kind in ACTIVITY_KINDS)
        untold = []
        for done in completions:
            names = [done.name, *(label for label, _ in done.rules or ())]
            if done.kind == "task" and (known := [name for name in names if told[name] > 0]):
                told.subtract(known)
            else:
                untold.append(done)
        return untold

    def _write(self, step: Step, row: AttachedRow, done: Completion) -> int:
        """Returns the number of events that it has left."""
        data = done.data if done.kind == "task" else changes(done.data, step.variables)
        if done.kind == "start":
            self._begin(step, done, data)
        began, before = step.row.started_at, len(step.event_rows)
        for kind, activity, written in _events_of(done, data):
            step.add(
                kind,
                activity,
                written,
                participant=done.participant,
                at=from_micros(max(done.at, began)),
                enabled=done.enabled and max(done.enabled, began),
                element=done.element,
                branch=self._branch(step, row, done) if done.branch else None,
            )
        step.variables.update(data)
        return len(step.event_rows) - before

    def _begin(self, step: Step, start: Completion, news: dict[str, Any]) -> None:
        """The first variables may have been set after attaching, or only some given to `route`."""
        if news:
            self._external.restate_start(step.row.id, step.variables | news)
        if start.at < step.row.started_at:
            self._external.move_start(step.row.id, from_micros(start.at))
            step.row.started_at = start.at

    def _uphold_steering(
        self, step: Step, row: AttachedRow, progress: Progress, newest: dict[str, Any]
    ) -> None:
        """What the workflow is about to be given replaces what it wrote without knowing of it."""
        edits = self._attached.steering(row, progress.heard)
        coming = {name: value for _, edit in edits for name, value in edit.items()} | newest
        if overwritten := changes(coming, step.variables):
            step.add("edit", WRITTEN, overwritten)
            step.write(overwritten)

    def _checkpoint(self, step: Step, element: str) -> dict[str, Any]:
        """Returns the variables that its hooks set. They become one event, part of the step."""
        rows, before = step.event_rows, len(step.event_rows)
        if steering := step.checkpoint():
            rows[before:] = [each for each in rows[before:] if from_row(0, each).kind != "edit"]
            step.add("edit", STEERING, steering, element=element)
            step.write(steering)
        return steering

    def _branch(self, step: Step, row: AttachedRow, done: Completion) -> str:
        """Where the diagram is deployed, named as in our own cases, so that one model fits both."""
        flows = {}
        if row.diagram is None and (version := step.row.version):
            definition = self._versions.definition(step.row.process, version, step.settings.stamp)
            flows = {(flow.source, flow.target): flow.id for flow in definition.flows}
        return "/".join(flows.get(way, way[1]) for way in done.branch)
