"""A small process with routing, scoring, adaptation, a timer, a service and mining all on."""

from datetime import timedelta

from engine_ext import Conflict
from engine_ext.core.resources import data_folder
from engine_ext.diagrams import Diagram

PROCESS = "claim"


def diagram(review, pause):
    """Two parallel tasks, a timer, a review that an adaptation can expedite, and a service."""
    model = Diagram(PROCESS)
    split, join = model.add("parallelGateway"), model.add("parallelGateway")
    choice, notify = model.add("exclusiveGateway"), model.add("serviceTask", "Notify")
    model.chain(model.add("startEvent"), model.add("userTask", "Register application"), split)
    for name in ("Check papers", "Check site"):
        model.chain(split, model.add("userTask", name), join)
    model.chain(join, model.add("intermediateCatchEvent", "Pause", timer=pause), choice)
    fast, usual = model.add("userTask", "Expedited review"), model.add("userTask", review)
    model.connect(choice, fast, condition="expedite")
    model.connect(choice, usual, default=True)
    model.chain(fast, notify, model.add("endEvent"))
    model.connect(usual, notify)
    return "claim.bpmn", model.to_xml(layout=False)


def set_up(engine, pause="PT1S", model=None):
    engine.deploy(diagram("Review", pause), label="A")
    engine.deploy(diagram("Joint review", pause), label="B")
    engine.ppis.define(PROCESS, "cycle_time", measure="duration", better="lower")
    engine.experiments.start(PROCESS, ["A", "B"], "cycle_time", context=["kind"], seed=1)
    # The model's skill does not matter here: it scores every task, and every case gets an alarm.
    engine.models.add(PROCESS, model or data_folder("models") / "permit")
    engine.adaptations.configure(
        PROCESS,
        mode="automatic",
        policy="always",
        variables={"expedite": True},
        handler="tell",
        untreated=0.5,
        seed=1,
    )


def add_handlers(engine, told=lambda alarm, case: None, lease=timedelta(seconds=3)):
    engine.services.handler("notify", lease=lease)(lambda work: {"notified": True})
    engine.adaptations.handler("tell", lease=lease)(told)


def start(engine, number):
    variables = {
        "kind": ("building", "zoning", "felling")[number % 3],
        "deadline": engine.clock.now() + timedelta(days=56),
        "expedite": False,
    }
    try:
        return engine.start(PROCESS, variables, key=f"case-{number}")
    except Conflict:  # a repeat, whose deadline differs, after the case has ended
        return engine.cases.by_key(PROCESS, f"case-{number}")
