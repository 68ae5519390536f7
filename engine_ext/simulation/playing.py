"""Plays a scenario's cases on a simulator."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any

from engine_ext.core.model import Element, Wait
from engine_ext.core.text import one_of, suggestion
from engine_ext.runtime.records import TASK_KINDS, Case
from engine_ext.simulation.draws import LONGEST_SPAN, Draw, Situation, luck
from engine_ext.simulation.queues import work_for
from engine_ext.simulation.scenario import Behaviour, Scenario, covers, is_task
from engine_ext.simulation.simulator import EPOCH, Answer, Progress, Simulator
from engine_ext.simulation.teams import Team
from engine_ext.simulation.toml_entries import Entry


def arrival_times(scenario: Scenario, seed: int, numbers: range) -> list[timedelta]:
    """How long after the beginning each of the numbered cases arrives."""

    times, time = [], timedelta(0)
    for number in numbers:
        chance = luck(seed, number, "arrival")
        time += scenario.arrivals(Situation(chance, {"case_number": number}, EPOCH, scenario.unit))
        if time > 10 * LONGEST_SPAN:
            raise scenario.source.get("arrivals", 1).error("the cases span over a thousand years.")
        times.append(time)
    return times


class Play:
    """Deploys a scenario's versions. `schedule` then puts cases on the simulator's agenda."""

    def __init__(self, simulator: Simulator, scenario: Scenario, *, seed: int = 1) -> None:
        self.simulator, self.scenario, self.seed = simulator, scenario, seed
        self._engine = simulator.engine
        self._definitions = {
            label: self._engine.versions.check(*variant.files)
            for label, variant in scenario.versions.items()
        }
        self._behaviour = cache(self._look_up)
        self.process = self._check()
        self._teams_doing = cache(self._look_up_teams)
        self._hire()
        for label in scenario.side_by_side:
            self._engine.deploy(*scenario.versions[label].files, label=label)

    def schedule(
        self,
        numbers: range | None = None,
        *,
        version: str | Callable[[int], str | None] | None = None,
        begin: datetime | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Cases with the same number and seed draw the same luck.

        `version` pins them all to one version, or each to the one that it gives for its number.
        """
        numbers = range(1, self.scenario.cases + 1) if numbers is None else numbers
        begin = begin or self.simulator.clock.now()
        times = arrival_times(self.scenario, self.seed, numbers)
        for arrived, (number, time) in enumerate(zip(numbers, times, strict=True), 1):
            label = version(number) if callable(version) else version
            self.simulator.at(begin + time, partial(self._arrive, number, label))
            if progress:
                self.simulator.at(begin + time, partial(progress, arrived / len(times)))

    def _check(self) -> str:
        scenario, definitions = self.scenario, self._definitions
        processes = sorted({definition.process for definition in definitions.values()})
        if len(processes) > 1:
            raise scenario.source.require("versions").error(
                f"all must have one process id, but there are {', '.join(processes)}."
            )
        for rule in scenario.rules:
            self._check_pattern(rule.pattern, rule.entry, definitions)
        for label, variant in scenario.versions.items():
            for rule in variant.rules:
                self._check_pattern(rule.pattern, rule.entry, [label])
        return processes[0]

    def _check_pattern(self, pattern: str, entry: Entry, labels: Iterable[str]) -> list[Element]:
        """Returns the elements that it covers."""
        elements = [e for label in labels for e in self._definitions[label].elements.values()]
        if covered := [element for element in elements if covers(element, pattern)]:
            return covered
        known = dict.fromkeys(element.id for element in elements)
        raise entry.error(f"no such element. {suggestion(pattern, known)}")

    def _hire(self) -> None:
        staffing, activities = self.scenario.staffing, defaultdict(set)
        for label, team in staffing.teams.items():
            for pattern in team.tasks:
                listed = team.entry.require("tasks")
                for element in self._check_pattern(pattern, listed, self._definitions):
                    if not (is_task(element) or element.type.endswith("Gateway")):
                        raise listed.error(f"{pattern!r} is no task, but a {element.type}.")
                    activities[label].add(element.name)
        self.simulator.office.hire(staffing.seats(self.simulator.clock.now(), activities))

    def _look_up_teams(self, version: str, element: str) -> list[Team]:
        definition = self._engine.versions.definition(self.process, version)
        return self.scenario.staffing.doing(partial(covers, definition.elements[element]))

    def _look_up(self, version: str, element: str) -> Behaviour | None:
        definition = self._engine.versions.definition(self.process, version)
        return self.scenario.behaviour(version, definition.elements[element])

    def _arrive(self, number: int, version: str | None) -> None:
        for label, variant in self.scenario.versions.items():
            if variant.from_case == number:
                self._engine.deploy(*variant.files, label=label)
                self._engine.activate(self.process, label)
        self._engine.run_due()
        variables = self._write(self.scenario.context, {"case_number": number}, (number,))
        key = f"{self.process}-{number}"
        case = self._engine.start(self.process, variables, key=key, version=version)
        self.simulator.follow(case, partial(self._respond, number, Counter()))

    def _respond(self, number: int, visits: Counter[str], case: Case, wait: Wait) -> Answer | None:
        if wait.listener:  # what the scenario says of its element is not meant for it
            return Answer()
        behaviour = self._behaviour(case.version, wait.element)
        if behaviour is None and wait.kind not in TASK_KINDS:
            return None
        behaviour = behaviour or Behaviour()
        visits[wait.element] += 1
        purpose = (number, wait.element, visits[wait.element])
        known = {"case_number": number, **case.variables, **wait.inputs}
        written = self._write(behaviour.writes, known, purpose)
        known |= written

        def drawn(name: str, default: Any) -> Any:
            draw = getattr(behaviour, name)
            return draw(self._situation(known, *purpose, name)) if draw else default

        if not drawn("happens", True):
            return None
        path = drawn("path", None)
        if path is None and wait.options:
            path = wait.options[int(luck(self.seed, *purpose) * len(wait.options))].id
        participant = drawn("participant", wait.assignee)
        by = None if participant in (None, "") else str(participant)
        delay, duration = drawn("delay", timedelta(0)), drawn("duration", timedelta(0))
        work = None
        if wait.kind in TASK_KINDS and (teams := self._teams(case, wait, drawn("team", None), by)):
            work = work_for(teams, duration, drawn("priority", 0), by)
        choice = None if path is None else str(path)
        after = delay if work else delay + duration
        return Answer(after, written, choice, by, drawn("cost", None), work)

    def _teams(self, case: Case, wait: Wait, named: object, by: str | None) -> list[Team]:
        """The participant's, else the one that the task names, else those that list the task."""
        teams = self.scenario.staffing.teams
        if own := [team for team in teams.values() if by in team.people]:
            return own
        if named is None:
            return self._teams_doing(case.version, wait.element)
        with self.scenario.source.get("teams", {}).blamed():
            return [teams[one_of("team", named, teams)]] if named != "" else []

    def _write(
        self, draws: Mapping[str, Draw], known: Mapping[str, Any], purpose: tuple[object, ...]
    ) -> dict[str, Any]:
        """In the file's order, so that each variable may depend on those before it."""
        written: dict[str, Any] = {}
        for name, draw in draws.items():
            written[name] = draw(self._situation({**known, **written}, *purpose, "set", name))
        return written

    def _situation(self, variables: Mapping[str, Any], *purpose: object) -> Situation:
        now = self.simulator.clock.now()
        return Situation(luck(self.seed, *purpose), variables, now, self.scenario.unit)
