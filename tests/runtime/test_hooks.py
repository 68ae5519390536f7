import pytest

from engine_ext import Choice, Engine, Enqueue, Note, SetVariables
from engine_ext.runtime.hooks import Record
from tests.runtime.models import at, chain, finish, gateway


def test_a_hook_chooses_the_version_unless_it_is_pinned(engine):
    engine.deploy(chain("a"), label="A")
    engine.deploy(chain("b"), label="B")

    @engine.hooks.choose_version
    def by_region(new):
        if new.variables["region"] == "north":
            return Choice("B", [SetVariables({"why": "north"})])
        return None

    north = engine.start("p", {"region": "north"})
    assert (north.version, north.variables["why"]) == ("B", "north")
    assert engine.start("p", {"region": "south"}).version == "A"
    assert engine.start("p", {"region": "north"}, version="A").version == "A"


@pytest.mark.parametrize("hook", [lambda new: 1 / 0, lambda new: "no such version", lambda new: 7])
def test_a_failing_choice_falls_back_to_the_active_version(engine, hook):
    engine.deploy(chain("a"), label="A")
    engine.hooks.choose_version(hook)
    case = engine.start("p")
    assert (case.version, [i.case_id for i in engine.incidents.list()]) == ("A", [case.id])


def test_a_variable_set_at_a_checkpoint_steers_the_next_gateway(engine):
    seen = []

    @engine.hooks.checkpoint
    def hurry(case, event):
        seen.append((event.element, event.data, case.activity_count, len(case.trace().activities)))
        return [SetVariables({"urgent": True}), Note("Hurried")]

    engine.deploy(gateway())
    case = engine.complete(engine.start("p", {"urgent": False}).tasks[0].id, {"n": 1})
    assert (at(case), seen) == (["fast"], [("a", {"n": 1}, 1, 1)])
    assert engine.history(case.id)[-1].activity == "Hurried"


@pytest.mark.parametrize(
    "last",
    [
        lambda engine: 1 / 0,
        lambda engine: "not a command",
        lambda engine: SetVariables({"bad": object()}),
        lambda engine: Note("\0"),
        lambda engine: Record("no_such_table", {"x": 1}),
        lambda engine: engine.cases.cancel(1),
    ],
)
def test_a_failing_hook_neither_fails_nor_half_changes_the_step(engine, last):
    @engine.hooks.checkpoint
    def broken(case, event):
        case.variables["items"].append("smuggled")
        yield SetVariables({"urgent": True})
        yield Enqueue("work")
        yield last(engine)

    ran = []
    engine.jobs.register("work", ran.append)
    engine.deploy(gateway())
    variables = {"urgent": False, "items": []}
    case = engine.complete(engine.start("p", variables).tasks[0].id)
    engine.run_due()
    assert (at(case), engine.instance(case.id).variables, ran) == (["slow"], variables, [])
    assert [event.kind for event in engine.history(case.id)] == ["start", "task", "note"]
    [incident] = engine.incidents.list()
    engine.incidents.dismiss(incident.id)
    assert engine.incidents.count() == 0


def test_the_end_hook_sees_completed_and_cancelled_cases(engine):
    ends = []
    engine.hooks.end(lambda case: ends.append((case.status, len(case.trace().activities))))
    engine.deploy(chain("a", "b"))
    finish(engine, engine.start("p"))
    engine.cases.cancel(engine.start("p").id)
    assert ends == [("completed", 2), ("cancelled", 0)]


def test_a_follower_gets_each_event_once_across_failures_and_restarts(engine, database_url):
    engine.deploy(chain("a"))
    first = finish(engine, engine.start("p"))
    engine.hooks.follow("counter")(lambda events: 1 / 0)
    engine.run_due()
    assert engine.incidents.list()[0].source == "follower"

    seen = []
    engine.hooks.follow("counter")(seen.extend)
    engine.run_due()
    second = finish(engine, engine.start("p"))
    with Engine(database_url, clock=engine.clock) as restarted:
        restarted.hooks.follow("counter")(seen.extend)
        restarted.run_due()
    engine.run_due()
    assert seen == engine.history(first.id) + engine.history(second.id)
    assert engine.incidents.count() == 0


def test_a_follower_passes_over_events_while_its_condition_is_false(engine):
    seen, wanted = [], []
    engine.hooks.follow("idle", only_if=lambda: bool(wanted))(seen.extend)
    engine.deploy(chain("a"))
    engine.start("p")
    engine.run_due()
    wanted.append(True)
    later = engine.start("p")
    engine.run_due()
    assert [event.case for event in seen] == [str(later.id)]
