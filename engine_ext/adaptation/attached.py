"""What an adaptation can do to a case that runs in an application's own workflow."""

from dataclasses import dataclass

from engine_ext.adaptation.alarms import AlarmStore
from engine_ext.adaptation.plan import Actions
from engine_ext.adaptation.steering import is_too_late
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.history.log import ACTOR
from engine_ext.runtime.attached_cases import AttachedCases
from engine_ext.runtime.hooks import CaseView, Command, Hooks, SetVariables
from engine_ext.runtime.records import CaseRow
from engine_ext.runtime.triggers import Triggers
from engine_ext.runtime.versions import Versions
from engine_ext.spiff.stock.variables import changes, is_serializable

_LEFT_TO_THE_APPLICATION = {
    "migrate": "the application keeps its diagram",
    "priority": "the application orders its tasks",
    "reassign": "the application hands out its tasks",
}


@dataclass
class AttachedAdaptations:
    _versions: Versions
    _hooks: Hooks
    _triggers: Triggers
    _attached: AttachedCases
    _alarms: AlarmStore

    def __post_init__(self) -> None:
        self._hooks.on_rewind(self.adapt_again)

    def check(self, process: str, actions: Actions) -> None:
        """Refuses actions that would not reach the process's attached workflows."""
        if not self._attached.is_in_use(process):
            return
        for name in Actions.__struct_fields__:
            if obstacle := self._obstacle(process, actions, name):
                raise InvalidInput(
                    f"The action {name!r} cannot apply to the attached workflows of {process!r}: "
                    f"{obstacle}. Set a variable that the workflow reads, or call a handler."
                )

    def require_possible(self, name: str, case_id: int) -> None:
        """For a plan that was made before its process had attached workflows."""
        if name in _LEFT_TO_THE_APPLICATION and self._attached.find(case_id):
            raise Conflict(f"The case is attached, so {_LEFT_TO_THE_APPLICATION[name]}.")

    def is_too_late(
        self, actions: Actions, case: CaseRow | CaseView, at: str | None = None
    ) -> bool:
        """Where it waits, or else at this element. Only a deployed diagram can tell."""
        row = None if case.origin == "engine" else self._attached.find(case.id)
        if row is None or row.diagram or case.version is None:
            return False
        definition = self._versions.definition(case.process, case.version)
        return is_too_late(actions, definition, row.places.split() or ([at] if at else []))

    def adapt_again(self, case: CaseView) -> list[Command]:
        """A case has one alarm. It stands, even if the step that raised it was not saved."""
        alarm = self._alarms.find(case.id)
        if alarm is None or alarm.status not in ("adapted", "too_late"):
            return []
        lost = changes(alarm.actions.variables, case.variables)
        return [SetVariables(lost, ACTOR)] if lost else []

    def _obstacle(self, process: str, actions: Actions, name: str) -> str | None:
        if not (value := getattr(actions, name)):
            return None
        if name == "variables":
            unfit = [
                variable for variable in value if not is_serializable({variable: value[variable]})
            ]
            return f"SpiffWorkflow cannot save the value of {unfit[0]!r}" if unfit else None
        if name in ("message", "signal") and not {*self._triggers.processes(name, value)} - {
            process
        }:
            return (
                f"the application delivers their {name}s, and no process here starts on {value!r}"
            )
        return _LEFT_TO_THE_APPLICATION.get(name)
