"""Finds the rules that fired in a stock business rule task. SpiffWorkflow does not say."""

from copy import copy, deepcopy
from typing import Any

from SpiffWorkflow.util.deep_merge import DeepMerge

from engine_ext.spiff.decisions.table_parser import MAX_LABEL
from engine_ext.spiff.stock.roles import Task
from engine_ext.spiff.stock.variables import changes

FiredRules = list[tuple[str, dict[str, Any]]]  # each rule's label and outputs


def fired_rules(task: Task) -> FiredRules | None:
    """Asks the completed task's table again. None unless the answer explains the task's result."""
    try:
        return _decide_again(task)
    except Exception:  # an input is gone, or the application decides in a way of its own
        return None


def _decide_again(task: Task) -> FiredRules | None:
    decider = task.task_spec.dmnEngine
    table = decider.decision_table
    names = {(output.name or output.label).partition(".")[0] for output in table.outputs}
    earlier = _before_running(task, names)
    rules, collects = decider.decide(earlier), table.hit_policy == "COLLECT"
    fired = [
        (rule, dict(rule.output_as_dict(earlier))) for rule in rules[: None if collects else 1]
    ]
    result = fired[0][1] if fired else {}
    if collects:
        result = {name: [outputs[name] for _, outputs in fired] for name in result}
    expected = DeepMerge.merge(deepcopy(_only(names, earlier.data)), deepcopy(result))
    if expected != _only(names, task.data):
        return None
    return [(_label(rule), changes(outputs, {})) for rule, outputs in fired]


def _before_running(task: Task, outputs: set[str]) -> Task:
    """A stand-in with the data that the table was given."""
    given, earlier = task.parent.data, copy(task)
    has_script_after = getattr(task.task_spec, "postscript", None)
    kept = {name: value for name, value in task.data.items() if name not in outputs}
    earlier.data = kept | (given if has_script_after else _only(outputs, given))
    return earlier


def _only(names: set[str], data: dict[str, Any]) -> dict[str, Any]:
    return {name: data[name] for name in names & data.keys()}


def _label(rule: Any) -> str:
    """As in the engine's own cases."""
    description = " ".join((rule.description or "").split())
    return description if 0 < len(description) <= MAX_LABEL else str(rule.id)
