"""Plugs an application's own workflows into the engine: `engine.attach`."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from msgspec import Struct

from engine_ext.attaching.backlog import Backlog
from engine_ext.attaching.diagrams import Drawing, to_bpmn
from engine_ext.attaching.enrolling import (
    OUTLINE,
    SOURCE,
    Address,
    Beginning,
    Enrolment,
    KeyTaken,
)
from engine_ext.attaching.recording import Recorder, shared_steps
from engine_ext.core.clock import Clock, SystemClock, to_micros
from engine_ext.core.errors import Conflict, NotFound, Unavailable
from engine_ext.core.events import Status
from engine_ext.core.model import Wait
from engine_ext.core.text import check_name
from engine_ext.runtime.attached_cases import AttachedCases, AttachedRow
from engine_ext.runtime.records import Case
from engine_ext.runtime.versions import Versions
from engine_ext.spiff.stock import (
    Logbook,
    Progress,
    Workflow,
    check_workflow,
    listeners_of,
    outline_of,
)
from engine_ext.spiff.stock.variables import is_serializable
from engine_ext.work.incidents import Incidents, describe

logger = logging.getLogger(__name__)


class Attachment(Struct):
    """A workflow's case. Both are None if it was erased, or the database was out of reach."""

    case_id: int | None
    version: str | None


@dataclass(slots=True)
class _Link:
    """Between one engine and one loaded workflow, which it must not keep alive."""

    address: Address
    by: str | None
    hear: Callable[["_Link", Logbook], None]
    row: AttachedRow | None = None
    version: str | None = None
    # What the case is known to have been told: the steps, the ending and the places.
    told: tuple[str, str | None, str] | None = None
    has_ended: bool = False
    is_erased: bool = False

    def __call__(self, logbook: Logbook) -> None:
        if not self.is_erased:
            self.hear(self, logbook)


@dataclass(eq=False)
class Attachments:
    _clock: Clock
    _versions: Versions
    _attached: AttachedCases
    _enrolment: Enrolment
    _recorder: Recorder
    _incidents: Incidents

    def __post_init__(self) -> None:
        self._backlog = Backlog()
        self._resting_until = float("-inf")

    def attach(
        self,
        workflow: Workflow,
        *,
        process: str,
        key: str,
        version: str | None = None,
        by: str | None = None,
        saved: bool = False,
    ) -> Attachment:
        """Makes a stock `BpmnWorkflow` a case. Call it on a new workflow, and after each load.

        From then on its steps are recorded and run the hooks, and the variables that are set for
        the case reach it. `by` is who completes its manual tasks. `version` is needed only where
        it was not routed and its diagram does not tell. `saved=True` says that this is the state
        which the application has kept, so that any later steps are taken back at once.

        Only a wrong argument raises an error. No failure of the engine reaches the workflow.
        """
        check_workflow(workflow)
        check_name("A process id", process or "")
        check_name("The key", "" if key is None else key)
        check_name("A label", version)
        check_name("The name of who acts", by)
        listeners = listeners_of(workflow)
        known = listeners[self].address if self in listeners else None
        if known and (known.process, known.key) != (process, key):
            raise Conflict(f"This workflow is attached as {known.key!r} of {known.process!r}.")
        link = _Link(Address(process, key, str(workflow.task_tree.id), version), by, self._hear)
        self._hear(link, Logbook(workflow), is_loading=True, is_final=saved)
        listeners[self] = link
        return Attachment(link.row.case_id if link.row else None, link.version)

    def drawing(self, case: Case) -> Drawing | None:
        """None unless the case is attached."""
        if case.origin == "engine" or (row := self._attached.find(case.id)) is None:
            return None
        waits = [] if case.ended_at else [Wait(0, "user", place) for place in row.places.split()]
        if row.diagram and (text := self._attached.outline(case.process, row.diagram)):
            outline = OUTLINE.loads(text)
            return Drawing(to_bpmn(outline), outline.elements, outline.flows, waits)
        definition = self._versions.definition(case.process, str(case.version))
        bpmn = definition.files[definition.diagram]
        return Drawing(bpmn, definition.elements, definition.flows, waits)

    def run_due(self, stop: Callable[[], bool] = lambda: False) -> int:
        """Records what this node could not, in case those workflows are never loaded again."""
        done = 0
        while not stop() and (entry := self._backlog.take()):
            address, progress, introduction = entry
            try:
                case = self._enrolment.case_of(address, progress, introduction)
                if case and case.attached and _adds_to(case.attached, case.status, progress):
                    self._recorder.record(case.attached, progress)
                self._resting_until = float("-inf")
                done += 1
            except Unavailable:
                self._backlog.keep(*entry)
                break
            except Exception as error:
                self._report(address, None, error)
        return done

    def _hear(
        self, link: _Link, logbook: Logbook, *, is_loading: bool = False, is_final: bool = False
    ) -> None:
        progress, began = None, time.monotonic()
        try:
            progress = logbook.update(self._time_of, link.by)
            if (state := (progress.steps, progress.ending, progress.places)) == link.told:
                return
            if is_final:
                self._backlog.discard(link.address)
            if began >= self._resting_until:
                self._tell(link, logbook, progress, is_loading, is_final)
                link.told = state
                return
        except Unavailable as error:
            logger.warning("An attached workflow will be recorded later: %s", error)
            # Waiting for a database that is locked must not become the application's main work.
            self._resting_until = began + 10 * (time.monotonic() - began)
        except Exception as error:
            if is_loading and isinstance(error, KeyTaken):
                raise
            self._report(link.address, link.row, error)
            link.row = link.told = None
        if progress:
            with suppress(Exception):  # then it is the failure that has just been reported
                self._backlog.keep(link.address, progress, partial(_beginning, logbook))

    def _tell(
        self, link: _Link, logbook: Logbook, progress: Progress, is_loading: bool, is_final: bool
    ) -> None:
        """Brings the case up to date with the workflow, and then the workflow with the case."""
        row = link.row
        has_moved = link.told is None or link.told[:2] != (progress.steps, progress.ending)
        if row is None:
            case = self._enrolment.case_of(link.address, progress, partial(_beginning, logbook))
            if case is None or (row := case.attached) is None:
                link.is_erased = True
                return
            link.version, link.has_ended = case.version, case.status != "running"
            is_known = row.steps.startswith(progress.steps)
            if is_loading and is_known and progress.ending in (None, case.status):
                is_behind = progress.steps != row.steps or (link.has_ended and not progress.ending)
                has_moved = is_behind and (is_final or progress.ending is not None)
        places = progress.places
        if has_moved or (link.has_ended and not is_loading):
            try:
                row = self._recorder.record(row, progress, is_final)
            except NotFound:
                if link.row is None:
                    raise
                link.row = link.told = None  # to look for its case anew
                self._tell(link, logbook, progress, is_loading, is_final)
                return
        elif places != row.places and progress.steps == row.steps and not link.has_ended:
            self._attached.save_places(row.case_id, row.steps, places)
            row.places = places
        link.row = row
        if row.is_steered and not progress.ending:
            self._steer(link.address.process, logbook, row, progress)

    def _steer(self, process: str, logbook: Logbook, row: AttachedRow, progress: Progress) -> None:
        edits = self._attached.steering(row, progress.heard)
        if edits and (ahead := self._attached.events_from(row, shared_steps(row, progress))):
            # What a checkpoint set waits until the workflow has repeated that step.
            later = {event.position for event in ahead}
            edits = list(takewhile(lambda edit: edit[0] not in later, edits))
        if not edits:
            return
        variables = {name: value for _, edit in edits for name, value in edit.items()}
        for name in [name for name in variables if not is_serializable({name: variables[name]})]:
            message = (
                f"The variable {name!r} was not given to the workflow, as SpiffWorkflow cannot "
                f"save this {type(variables.pop(name)).__name__}."
            )
            self._incidents.open(SOURCE, f"{name} in {process}", message, process, row.case_id)
        logbook.steer(variables, row.source, edits[-1][0])

    def _time_of(self, wall_time: float | None) -> int:
        """A clock of our own says nothing about when SpiffWorkflow's showed that time."""
        now = to_micros(self._clock.now())
        if wall_time is None or not isinstance(self._clock, SystemClock):
            return now
        return min(now, round(wall_time * 1e6))

    def _report(self, address: Address, row: AttachedRow | None, error: Exception) -> None:
        process = address.process
        logger.error("An attached workflow of %r was not recorded", process, exc_info=error)
        message = "A step of an attached workflow was not recorded. It is tried again"
        with suppress(Exception):  # the log has it
            self._incidents.open(
                SOURCE,
                f"recording in {process}",
                message,
                process,
                row.case_id if row else None,
                cause=describe(error),
            )


def _beginning(logbook: Logbook) -> Beginning:
    return Beginning(outline_of(logbook.workflow), logbook.first_variables(), logbook.began)


def _adds_to(row: AttachedRow, status: Status, progress: Progress) -> bool:
    """Otherwise the case has moved on since, and knows better."""
    is_further = progress.steps != row.steps and status == "running"
    return progress.steps.startswith(row.steps) and (is_further or progress.ending is not None)
