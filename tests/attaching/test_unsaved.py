"""Steps that are repeated, not saved, made on two nodes, or made while the engine is away."""

import random
import sqlite3
from datetime import timedelta

import pytest

from engine_ext import Engine, SetVariables
from tests.attaching.application import Application, choice, do, ready
from tests.spiff.support import diagram, each, paths, script, users

TANGLE = diagram(
    users("a b c"),
    script("x", "seen = True"),
    each("parallelGateway", "fork join"),
    choice("g", "again", "c", "e"),
    paths("s fork a x join c g", "fork b join"),
)


def test_a_step_that_is_repeated_alike_counts_once_and_steers_again(app):
    calls, followed = [], []
    app.engine.hooks.follow("test")(followed.extend)

    @app.engine.hooks.checkpoint
    def hurry(case, event):
        calls.append(event.element)
        return [SetVariables({"fast": True})] if event.element == "check" else None

    app.start(), app.step("enter")
    for _ in range(3):
        assert do(app.load(), "check", fast=False).is_completed()
        app.engine.run_due()
    assert calls == app.done() == ["enter", "check"]
    assert [event.kind for event in followed] == ["start", "task", "task", "edit", "end"]


def test_another_way_takes_back_the_unsaved_end_and_what_hooks_set(engine, clock):
    app = Application(engine)
    engine.hooks.checkpoint(lambda case, e: [SetVariables({"fast": True})] * ("big" in e.data))
    app.start(fast=False), app.step("enter")
    engine.ppis.define("p", "time", measure="duration", better="lower")
    do(app.load(), "check", big=True)
    engine.run_due()
    assert app.load() and app.case().status == "completed"  # only looking changes nothing
    assert ready(app.step("check", small=True)) == app.places() == ["review"]
    assert (app.case().status, app.case().variables) == ("running", {"fast": False, "small": True})
    clock.advance(timedelta(days=2))
    app.step("review")
    assert app.done() == ["enter", "check", "review"]
    assert app.case().ended_at - app.case().started_at == timedelta(days=2)


def test_the_application_can_say_which_state_it_kept(app):
    app.start(), app.step("enter")
    do(app.load(), "check", fast=True)
    app.load(saved=True)
    assert (app.done(), app.case().status, app.places()) == (["enter"], "running", ["check"])


def test_an_unsaved_cancellation_is_taken_back_by_the_next_step(app):
    app.start()
    app.load().cancel()
    app.step("enter")
    assert (app.done(), app.case().status) == (["enter"], "running")


def test_two_nodes_load_one_case_and_one_of_them_saves(engine, database_url, clock):
    with Engine(database_url, clock=clock, durability="normal") as second:
        app = Application(engine, TANGLE)
        app.start()
        winner, loser = app.load(), app.load(attached=False)
        second.attach(loser, process="p", key="K")
        app.save(do(winner, "a", n=1))
        clock.advance(timedelta(hours=1))
        do(loser, "b")
        app.step("b")
        assert app.done() == ["a", "x", "b"]
        first = app.events()[0]
        assert (first.data, first.time) == ({"n": 1}, app.case().started_at)


def test_whatever_is_lost_the_history_and_the_miner_are_those_of_the_saved_steps(scratch, clock):
    chance = random.Random(4)
    with Engine(":memory:", clock=clock) as calm:
        app, oracle = Application(scratch, TANGLE), Application(calm, TANGLE)
        for key in "ABCDEF":
            straight, _ = oracle.start(key), app.start(key)
            while tasks := ready(straight):
                clock.advance(timedelta(minutes=1))
                element, again = chance.choice(tasks), chance.random() < 0.4
                copies = [app.load(key, chance.random() < 0.8) for _ in range(2)]
                stray = chance.choice(tasks), chance.random() < 0.4
                moves = [(copies[0], element, again), (copies[1], *stray)]
                for workflow, task, value in chance.sample(moves, 2):
                    do(workflow, task, again=value)
                    scratch.run_due()
                app.save(copies[0], key)
                do(straight, element, again=again)
            app.load(key)
            assert [(e.element, e.data) for e in app.events(key)] == [
                (e.element, e.data) for e in oracle.events(key)
            ]
            assert app.case(key).status == "completed"
            assert app.case(key).variables == oracle.case(key).variables
        scratch.run_due(), calm.run_due()
        mined, expected = (
            sorted((edge.source, edge.target, edge.count) for edge in each.mining.model("p").edges)
            for each in (scratch, calm)
        )
        assert mined == expected != []


def test_a_start_that_is_tried_again_is_one_case_and_a_reused_key_is_another(app):
    app.start(n=1), app.start(n=2)
    [first] = app.engine.cases.search()
    assert first.variables == {"n": 2}
    earlier = app.step("enter")
    app.start(n=3)
    do(earlier, "check", fast=True)
    assert [(case.status, case.variables["n"]) for case in app.engine.cases.search()] == [
        ("running", 3),
        ("completed", 2),
    ]


def test_a_workflow_in_memory_takes_its_case_back_from_a_second_start_that_was_dropped(app):
    kept = app.start(n=1)
    app.attach(app.new(n=2)).do_engine_steps()
    app.save(do(kept, "enter")), app.step("check", fast=True)
    [case] = app.engine.cases.search()
    assert (app.done(), case.variables) == (["enter", "check"], {"n": 1, "fast": True})


def test_a_key_that_is_used_again_leaves_an_ended_case_alone(app, clock):
    app.start().cancel(), app.start()
    assert [case.status for case in app.engine.cases.search()] == ["running", "cancelled"]
    nightly = Application(app.engine, diagram(script("x", "y = 1"), paths("s x e")))
    for _ in range(2):
        nightly.start("N"), nightly.start("N")  # the second tries the first again
        clock.advance(timedelta(days=1))
    assert len(app.engine.cases.search(key="N")) == 2


def test_a_case_that_was_posted_goes_on_without_doubles(app):
    app.engine.posting.post("p", "K", "enter", data={"fast": True})
    app.start(attached=False), app.step("enter", attached=False)
    app.step("check", fast=False)
    assert [event.activity for event in app.events()] == ["enter", "check"]


def test_an_erased_case_does_not_come_back(app):
    app.start(), app.step("enter"), app.step("check", fast=True)
    app.engine.erasure.erase(app.case().id)
    app.load()
    assert (app.attachment.case_id, app.engine.cases.search()) == (None, [])
    in_memory = app.start("L")
    app.engine.erasure.erase(app.engine.cases.cancel(app.case("L").id).id)
    do(do(in_memory, "enter"), "check", fast=True)
    assert app.engine.cases.search() == []


def test_an_idle_case_is_closed_and_reopened_by_its_next_step(app, clock):
    def status_after(days):
        clock.advance(timedelta(days=days)), app.engine.run_due(), app.load()
        return app.case().status

    app.start(), status_after(2), app.step("enter")
    app.engine.posting.set_ending("p", ["review"], idle_limit="P3D")
    assert status_after(2) == "running"
    app.step("check", fast=False)
    assert [status_after(2), status_after(2)] == ["running", "cancelled"]
    app.step("review")
    assert (app.case().status, app.done()) == ("completed", ["enter", "check", "review"])


def test_steps_made_while_the_database_is_locked_are_recorded_by_the_worker(
    tmp_path, clock, monkeypatch
):
    monkeypatch.setattr("engine_ext.db.sqlite.LOCK_TIMEOUT", 0.02)
    with Engine(tmp_path / "engine.db", clock=clock, durability="normal") as engine:
        app, blocker = Application(engine), sqlite3.connect(tmp_path / "engine.db")
        blocker.execute("BEGIN IMMEDIATE")
        app.start(n=1), app.step("enter")
        assert app.step("check", fast=True).is_completed()
        assert app.attachment.case_id is None
        blocker.close()
        engine.run_due()
        assert (app.done(), app.case().status) == (["enter", "check"], "completed")
        assert app.case().variables == {"n": 1, "fast": True}


def test_a_failure_of_ours_opens_an_incident_and_loses_no_step(app):
    workflow, db = app.start(), app.engine.db
    db.execute("ALTER TABLE events RENAME TO away")
    assert ready(do(workflow, "enter")) == ["check"]
    db.execute("ALTER TABLE away RENAME TO events")
    app.engine.run_due()
    assert app.done() == ["enter"]
    do(workflow, "check", fast=False)
    assert app.done() == ["enter", "check"]
    assert [incident.source for incident in app.engine.incidents.list()] == ["attached"]


@pytest.mark.parametrize("trouble", ["hook", "closed"])
def test_a_failure_of_a_hook_or_a_closed_engine_does_not_reach_the_workflow(app, trouble):
    app.start()
    app.engine.hooks.checkpoint(lambda case, event: 1 / 0)
    if trouble == "closed":
        app.engine.close()
    assert ready(app.step("enter")) == ["check"]
