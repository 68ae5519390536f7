"""Small histories for the tests of `engine.analysis`."""

import random
from datetime import UTC, datetime, timedelta

from engine_ext.core.events import Event, Trace
from engine_ext.core.forms import Field
from engine_ext.diagrams.builder import Diagram

BEGAN = datetime(2029, 10, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
PARALLEL = ["--parallel", "Inspect", "--parallel", "Consult"]


def permit(last="Decide"):
    diagram = Diagram("p", "Permits")
    inspect = diagram.add("userTask", "Inspect", form=[Field("safe", "Is it safe?", "boolean")])
    rest = (diagram.add("userTask", name) for name in ("Consult", last))
    diagram.chain(diagram.add("startEvent"), inspect, *rest, diagram.add("endEvent"))
    return "p.bpmn", diagram.to_xml()


def cases(count=60, name="case", region="Overthere"):
    """One a day. Each task waits an hour. Every third case, of that region, consults for long.

    Nobody is named, so there is no queue to replay many times.
    """
    chance = random.Random(1)
    for number in range(count):
        began = at = BEGAN + (number + chance.random()) * 24 * HOUR
        is_far, events = number % 3 == 0, []
        for task, hours in {"Inspect": 10, "Consult": 40 if is_far else 10, "Decide": 1}.items():
            opened, at = at, at + (1 + hours) * HOUR
            events.append(Event("", task, at, started=opened + HOUR, enabled=opened))
        attributes = {"region": region if is_far else "Here"}
        yield Trace(f"{name}-{number}", events, attributes, began, at)


def fill(engine):
    """Version A of `permit`, with the history that another system has left."""
    engine.deploy(permit(), label="A")
    engine.imports.add("p", cases())
    engine.ppis.define("p", "time", measure="duration", better="lower", target="PT30H")


def answered(engine, question=None):
    analysis = engine.analysis.request("p", question, by="olga")
    engine.run_due()
    return engine.analysis.get("p", analysis.id)
