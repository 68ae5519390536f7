import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from benchmarks.adaptation_world import DAY, LATE, PROCESS, World, diagram
from engine_ext import Conflict, Engine, InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.prediction.live import training_jobs, training_process
from tests.adaptation.parcels import automatic, inspected, registered, step, wait

SMALL = {"members": 2, "units": 8, "max_updates": 150}


@pytest.fixture
def in_process(monkeypatch):
    """Saves each test a process that would import torch again."""

    def train_here(order, traces, tick):
        return training_process.train_and_compare(order, list(traces), tick)

    monkeypatch.setattr(training_jobs, "train_in_subprocess", train_here)


def test_a_ppi_is_learned_in_another_process_while_any_node_reads_the_progress(tmp_path, clock):
    path = tmp_path / "engine.db"
    with Engine(path, clock=clock, durability="normal") as engine, Engine(path, clock=clock) as web:
        World(engine).run(200)
        engine.ppis.define(PROCESS, "cycle_time", measure="duration", target="P10D")
        training = web.models.train(PROCESS, by="kim", members="2", units=8, max_updates=150)
        assert training.status == "queued"
        with pytest.raises(Conflict, match="being trained already"):
            web.models.train(PROCESS)
        with ThreadPoolExecutor(1) as pool:
            work, seen = pool.submit(engine.run_due), set()
            while not work.done():
                seen.add(web.models.training(training.id).status)
                threading.Event().wait(0.05)
        [training] = web.models.trainings(PROCESS)
        assert "running" in seen
        assert (training.status, training.progress, training.model) == ("done", 1, 1)
        active = web.models.active(PROCESS)
        assert (active.card.violation, active.added_by) == (LATE, "kim")
        assert active.card.quality.open.auc > 0.65
        assert web.models.risks(inspected(web).id)


def test_a_training_that_cannot_succeed_says_why(engine):
    engine.deploy(diagram())
    inspected(engine)
    training = engine.models.train(PROCESS, violation=LATE)
    engine.run_due()
    training = engine.models.training(training.id)
    assert (training.status, engine.models.list(PROCESS)) == ("failed", [])
    assert training.message.startswith("Too few cases")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"violation": "duration >"}, "duration"),
        ({"violation": LATE, "ppi": "open"}, "not both"),
        ({"ppi": "open"}, "has no target"),
        ({"member": 3}, "Did you mean 'members'"),
        ({"members": 0}, "members must be"),
        ({"seed": "x"}, "seed"),
    ],
)
def test_a_wrong_request_is_refused_at_once(scratch, arguments, cause):
    scratch.deploy(diagram())
    scratch.ppis.define(PROCESS, "open", measure="duration")
    with pytest.raises(InvalidInput, match=cause):
        scratch.models.train(PROCESS, **arguments)
    assert scratch.models.trainings(PROCESS) == []


def test_adapted_outcomes_are_not_learned(scratch, model, in_process):
    world = World(scratch, effectiveness=1)
    scratch.models.add(PROCESS, model.files)
    automatic(scratch, untreated=0.3, timer=False, seed=1, cost=0.3)
    world.run(300)
    wait(scratch, 30)
    scratch.models.train(PROCESS, activate=True, **SMALL)
    scratch.run_due()
    card = scratch.models.active(PROCESS).card
    adapted = scratch.adaptations.counts(PROCESS)["adapted"]
    assert card.skipped_cases["adapted or excluded"] == adapted > 50
    assert card.costs.adaptation == 0.3
    # Unadapted, 38% are late. Of the cases that were left, only a fifth.
    violations = card.fit.violations + card.validation.violations
    assert violations / (card.fit.cases + card.validation.cases) == pytest.approx(0.38, abs=0.08)


def test_retraining_promotes_only_what_is_better_on_recent_cases(scratch, model, in_process):
    world = World(scratch, seed=2)
    scratch.models.add(PROCESS, model.files)
    scratch.models.schedule_retraining(PROCESS, "P200D")
    assert scratch.models.retraining(PROCESS) == 200 * DAY

    def retrain():
        scratch.clock.advance(200 * DAY)
        scratch.run_due()
        return scratch.models.trainings(PROCESS)[0]

    assert retrain().status == "skipped"
    world.run(150)
    training = retrain()
    assert (training.status, training.activated, training.model) == ("done", False, None)
    assert "not clearly better" in training.message
    world.risk = {True: 0.05, False: 0.9}
    world.run(350)
    training = retrain()
    assert training.comparison.new_brier < training.comparison.active_brier
    assert scratch.models.active(PROCESS).number == training.model == 2
    scratch.models.schedule_retraining(PROCESS, None)
    assert retrain() == training


def test_a_ppi_between_two_tasks_has_its_own_deadline(scratch, in_process):
    World(scratch).run(150)
    scratch.ppis.define(PROCESS, "leg", start="Inspect", end="Ship", target="P8D")
    scratch.models.train(PROCESS, ppi="leg", **SMALL)
    scratch.run_due()
    scratch.ppis.remove(PROCESS, "leg")  # the model keeps its copy
    scratch.adaptations.configure(PROCESS, threshold=0, checkpoints=["Ship"])
    unstarted, shipped, idle = registered(scratch), inspected(scratch), inspected(scratch)
    due = scratch.clock.now() + 8 * DAY
    step(scratch, shipped)
    wait(scratch, 7)
    [alarm] = scratch.adaptations.alarms()
    assert (alarm.case_id, alarm.cause, alarm.deadline) == (idle.id, "timer", due)
    assert scratch.models.risks(unstarted.id)


def test_a_moved_deadline_moves_the_timer(scratch, in_process):
    World(scratch).run(150)
    target = "started_at + timedelta(days=variables.get('allowed', 10))"
    scratch.models.train(PROCESS, violation=f"ended_at > {target}", **SMALL)
    scratch.adaptations.configure(PROCESS, threshold=1)
    sooner, later = scratch.start(PROCESS), scratch.start(PROCESS)
    scratch.run_due()
    scratch.cases.set_variables(sooner.id, {"allowed": 5})
    scratch.cases.set_variables(later.id, {"allowed": 50})
    for _ in range(2):
        wait(scratch, 4.5)
        assert [alarm.case_id for alarm in scratch.adaptations.alarms()] == [sooner.id]


def test_a_training_outlives_its_node_but_not_three_of_them(engine, monkeypatch):
    def die(order, traces, tick):
        raise KeyboardInterrupt

    monkeypatch.setattr(training_jobs, "train_in_subprocess", die)
    engine.deploy(diagram())
    training = engine.models.train(PROCESS, violation=LATE)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            engine.run_due()
        engine.run_due()  # it still seems to be alive
        engine.clock.advance(timedelta(minutes=2))
    engine.run_due()
    assert "went silent 3 times" in engine.models.training(training.id).message


@pytest.mark.parametrize("status", ["queued", "cancelled"])
def test_closing_or_cancelling_stops_a_training(engine, monkeypatch, status):
    def interrupted(order, traces, tick):
        if status == "queued":
            engine._worker.stopping.set()
        else:
            engine.models.cancel_training(training.id, by="kim")
        return training_process.train_in_subprocess(order, traces, tick)

    monkeypatch.setattr(training_jobs, "train_in_subprocess", interrupted)
    monkeypatch.setattr(training_jobs, "_REPORT_SECONDS", 0)
    engine.deploy(diagram())
    training = engine.models.train(PROCESS, violation=LATE)
    engine.run_due()
    assert engine.models.training(training.id).status == status


def test_a_misspelt_name_is_refused_and_retraining_keeps_the_names(scratch, in_process):
    World(scratch).run(100)
    for setting in ("ignore", "keep"):
        with pytest.raises(InvalidInput, match="Did you mean 'damaged'"):
            scratch.models.train(PROCESS, violation=LATE, **{setting: ["damagd"]})
    tiny = {"members": 1, "units": 4, "max_updates": 2}
    scratch.models.train(PROCESS, violation=LATE, keep="damaged", ignore="exp*", **tiny)
    scratch.run_due()
    uploaded = scratch.models.add(PROCESS, scratch.models.files(PROCESS, 1), activate=True)
    assert uploaded.recipe.keep == ("damaged",)
    recipe = scratch.models.train(PROCESS, ignore=[], **tiny).request.recipe
    assert (recipe.keep, recipe.ignore) == (("damaged",), ())


@pytest.mark.parametrize("has_live_case", [False, True])
def test_an_imported_case_is_known_to_be_open_only_until_its_log_ends(
    scratch, clock, monkeypatch, has_live_case
):
    def note(order, traces, tick):
        known_until.extend(trace.ended or order.now for trace in traces)
        return training_process.Result()

    monkeypatch.setattr(training_jobs, "train_in_subprocess", note)
    scratch.deploy(diagram())
    known_until, times = [], [clock.now() - days * DAY for days in (400, 365)]
    log = [Trace(str(at), [Event("", "Register", at)], status="running") for at in times]
    scratch.imports.add(PROCESS, log)
    if has_live_case:
        scratch.start(PROCESS)
    scratch.models.train(PROCESS, violation=LATE)
    scratch.run_due()
    assert known_until == [times[1], times[1]] + [clock.now()] * has_live_case
