"""An engine with something at every address, and markup wherever a user can write."""

from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import quoteattr

from engine_ext.core.events import Event, Trace
from engine_ext.core.resources import data_folder
from engine_ext.runtime.posting import PostedEvent
from tests.runtime.models import ENDS, model, tasks

MARKUP = "<x-markup a='1'>"


def diagram(second):
    named = f'<userTask id="a" name={quoteattr(MARKUP)}/>'
    return model(ENDS, named, tasks(second), f"start > a > {second} > end")


def populate(engine, accounts):
    """Returns a value for each name that stands in a route's address."""
    engine.deploy(diagram("b"), label="A", by=MARKUP)
    engine.deploy(diagram("c"), label=MARKUP)
    engine.ppis.define("p", "time", measure="duration", better="lower", target="PT1H")
    report = engine.experiments.start("p", ["A", MARKUP], "time", context=["region"], seed=1)
    engine.models.add("p", data_folder("models") / "permit")
    engine.adaptations.configure(
        "p", variables={MARKUP: MARKUP}, policy="always", untreated=0, checkpoints=["a"]
    )
    for number in range(12):
        deadline = engine.clock.now() + timedelta(hours=1)
        variables = {"region": MARKUP, MARKUP: 1, "deadline": deadline}
        case = engine.start("p", variables, key=f"{MARKUP}{number}")
        while case.tasks and number < 10:
            engine.clock.advance(timedelta(minutes=10 + 5 * number))
            case = engine.complete(case.tasks[0].id, {"remark": MARKUP}, by=MARKUP)
    case = engine.complete(case.tasks[0].id)
    engine.tasks.assign(case.tasks[0].id, MARKUP)
    engine.posting.post_many("p", [PostedEvent("outside", MARKUP, participant=MARKUP, end=True)])
    past = [Trace(MARKUP, [Event(MARKUP, MARKUP, engine.clock.now())])]
    imported = engine.imports.add("p", past, end_activities=[MARKUP], key_prefix=MARKUP, by=MARKUP)
    engine.incidents.open("hook", MARKUP, MARKUP, process="p", case_id=case.id)
    message = engine.messages.submit(MARKUP, {MARKUP: MARKUP}, key=case.key, by=MARKUP)
    analysis = engine.analysis.request("p", by=MARKUP)
    engine.move_jobs.request("p", MARKUP, dry_run=True, by=MARKUP)
    with TemporaryDirectory() as folder:
        (log := Path(folder, f"{MARKUP}.csv")).write_text(f"case,activity,timestamp\n1,a,{MARKUP}")
        job = engine.import_jobs.request("p", log, by=MARKUP)
    engine.run_due()
    accounts.users.add(MARKUP, "viewer")
    accounts.users.add("time", "viewer")  # <name> stands for both a PPI and a user
    return {
        "process": "p",
        "label": "A",
        "name": "time",
        "experiment": report.id,
        "number": 1,
        "training_id": 1,
        "analysis_id": analysis.id,
        "case_id": case.id,
        "task": case.tasks[0].id,
        "incident_id": engine.incidents.list()[0].id,
        "job_id": job.id,
        "import_id": imported.id,
        "message_id": message.id,
        "token_id": accounts.tokens.create(MARKUP, MARKUP).token.id,
    }
