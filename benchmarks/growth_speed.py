"""How the cost of a step grows with the diagram and with the length of a case.

A step is: load the state, complete a task, list the waits, store the state. No database is used.
"""

import itertools
import time
from datetime import UTC, datetime
from statistics import median

from SpiffWorkflow import TaskState
from SpiffWorkflow.bpmn import BpmnWorkflow
from SpiffWorkflow.bpmn.parser import BpmnParser
from SpiffWorkflow.bpmn.serializer import BpmnWorkflowSerializer

from benchmarks.common import table
from engine_ext.spiff import Execution, parse

STOCK_STEPS = 12  # the peer is timed on its first steps only, as some take seconds


class SilentHost:
    now = datetime(2030, 1, 1, tzinfo=UTC)

    def record(self, *event):
        pass

    clocks = None

    def checkpoint(self, element):
        return {}


def diagram(elements, *paths):
    flows = "".join(
        f'<sequenceFlow id="{a}-{b}" sourceRef="{a}" targetRef="{b}"/>'
        for path in paths
        for a, b in itertools.pairwise(path)
    )
    return (
        '<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL">'
        f'<process id="p"><startEvent id="s"/>{elements}{flows}</process></definitions>'
    ).encode()


def tasks(names):
    return "".join(f'<userTask id="{name}"/>' for name in names)


def chain(length):
    names = [f"t{index}" for index in range(length)]
    return diagram(tasks(names) + '<endEvent id="e"/>', ["s", *names, "e"])


def blocks(width):
    elements, paths = '<endEvent id="e"/>', [["s", "f0"], ["j0", "f1"], ["j1", "f2"], ["j2", "e"]]
    for block in range(3):
        names = [f"t{block}_{index}" for index in range(width)]
        elements += f'<parallelGateway id="f{block}"/><parallelGateway id="j{block}"/>'
        elements += tasks(names)
        paths += [[f"f{block}", name, f"j{block}"] for name in names]
    return diagram(elements, *paths)


def items(count, sequential="false"):
    task = (
        f'<userTask id="a"><multiInstanceLoopCharacteristics isSequential="{sequential}">'
        f"<loopCardinality>{count}</loopCardinality></multiInstanceLoopCharacteristics></userTask>"
    )
    return diagram(task + '<endEvent id="e"/>', ["s", "a", "e"])


def loop():
    timer = (
        '<boundaryEvent id="t" attachedToRef="a"><timerEventDefinition>'
        "<timeDuration>P1D</timeDuration></timerEventDefinition></boundaryEvent>"
    )
    return diagram(tasks("a") + timer, ["s", "a", "a"])


def our_steps(definition, limit):
    """Processor microseconds and bytes of state, for each step of one case."""
    host, steps = SilentHost(), []
    case = Execution.start(definition, {}, host)
    state, waits = case.dump(), case.waits()
    while waits and len(steps) < limit:
        token = next(wait.token for wait in waits if wait.kind == "user")
        began = time.process_time()
        case = Execution.load(definition, state, {}, host)
        case.complete(token, {"done": True})
        waits, state = case.waits(), case.dump()
        steps.append(((time.process_time() - began) * 1e6, len(state)))
    return steps


def stock_step(content):
    """Microseconds with SpiffWorkflow's documented persistence, or how it fails."""
    serializer, parser, costs = BpmnWorkflowSerializer(), BpmnParser(), []
    try:
        parser.add_bpmn_str(content)
        workflow = BpmnWorkflow(parser.get_spec("p"))
        workflow.do_engine_steps()
        state = serializer.serialize_json(workflow)
        while len(costs) < STOCK_STEPS and sum(costs) < 3e6 and not workflow.is_completed():
            began = time.process_time()
            workflow = serializer.deserialize_json(state)
            workflow.get_next_task(state=TaskState.READY, manual=True).run()
            workflow.do_engine_steps()
            state = serializer.serialize_json(workflow)
            costs.append((time.process_time() - began) * 1e6)
    except Exception as error:
        return "stack overflow" if "recursion" in str(error).lower() else type(error).__name__
    return f"{median(costs):,.0f}"


def shape_row(name, content):
    began = time.process_time()
    definition = parse({"p.bpmn": content})
    parsing = (time.process_time() - began) * 1e3
    steps = []
    while len(steps) < 300:
        steps += our_steps(definition, 1000)
    cost, size = median(cost for cost, _ in steps), max(size for _, size in steps)
    return name, f"{parsing:,.1f}", f"{cost:,.0f}", f"{size:,}", stock_step(content)


def main():
    shapes = [
        *((f"Chain of {n:,} tasks", chain(n)) for n in (100, 1000)),
        *((f"Three {n}-way parallel blocks", blocks(n)) for n in (2, 20)),
        *((f"{n:,} items in sequence", items(n, "true")) for n in (100, 1000)),
        *((f"{n:,} items in parallel", items(n)) for n in (100, 1000)),
    ]
    table(
        ["Diagram", "Parse, ms", "Median step, µs", "Largest state, bytes", "SpiffWorkflow, µs"],
        (shape_row(name, content) for name, content in shapes),
    )
    definition = parse({"p.bpmn": loop()})
    cases = [our_steps(definition, 5005) for _ in range(5)]
    rows = []
    for number in (10, 500, 5000):
        near = [step for steps in cases for step in steps[number - 5 : number + 5]]
        rows.append((f"{number:,}", f"{median(cost for cost, _ in near):.0f}", near[-1][1]))
    table(["Round of a loop with a boundary timer", "Median step, µs", "State, bytes"], rows)


if __name__ == "__main__":
    main()
