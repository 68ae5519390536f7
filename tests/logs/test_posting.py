import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.resources import data_folder
from engine_ext.runtime.hooks import SetVariables
from engine_ext.runtime.posting import PostedEvent
from tests.logs.files import utc


def day(number):
    return utc(2029, 3, number)


def state(engine, key="1"):
    (trace,) = engine.log.traces_of([engine.cases.by_key("p", key).id])
    return "".join(event.activity for event in trace.activities), trace.status, trace.ended


def test_events_make_a_case_that_ends_when_told(engine, clock):
    post = engine.posting.post
    post("p", "1", "a", time=day(2), started=day(1), attributes={"region": "north"}, version="v9")
    post("p", "1", rule="R", participant="billing", data={"price": 5}, end=True)
    case = engine.cases.by_key("p", "1")
    assert (case.origin, case.version, case.started_at) == ("posted", "v9", day(1))
    assert case.variables == {"region": "north", "price": 5}
    assert state(engine) == ("aR", "completed", clock.now())
    assert [(event.kind, event.participant) for event in engine.history(case.id)] == [
        ("start", None),
        ("task", None),
        ("rule", "billing"),
        ("end", None),
    ]


def test_an_id_counts_once_in_each_case(engine):
    batch = [PostedEvent(case, "a", id="e1") for case in "112"]
    first, again = (engine.posting.post_many("p", batch) for _ in range(2))
    assert (first.added, first.duplicates, again.added, again.duplicates) == (2, 1, 0, 3)
    assert first.case_ids == again.case_ids
    assert state(engine)[0] == state(engine, "2")[0] == "a"


def test_posts_from_many_threads_count_once(engine):
    def post(worker):
        cases = "12" if worker % 2 else "21"
        batch = [PostedEvent(case, "a", id=str(n)) for n in range(5) for case in cases]
        return sum(
            engine.posting.post_many("p", batch[n : n + 1 + worker]).added for n in range(10)
        )

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(post, range(4))) == 10
    assert state(engine)[0] == state(engine, "2")[0] == "aaaaa"


def test_hooks_run_for_each_event_and_at_the_end(engine):
    seen = []

    @engine.hooks.checkpoint
    def score(case, event):
        seen.append((event.activity, case.activity_count, case.variables.get("n")))
        return [SetVariables({"risk": event.activity})]

    engine.hooks.end(lambda case: seen.append((case.status, case.ended_at - case.started_at)))
    engine.posting.set_ending("p", ["z"])
    batch = [PostedEvent("1", "z", time=day(4)), PostedEvent("1", "a", time=day(1), data={"n": 7})]
    engine.posting.post_many("p", batch)
    assert seen == [("a", 1, 7), ("z", 2, 7), ("completed", timedelta(days=3))]
    assert engine.cases.by_key("p", "1").variables == {"n": 7, "risk": "z"}


@pytest.mark.parametrize(("ends", "status"), [([], "completed"), (["z"], "cancelled")])
def test_an_idle_case_closes_at_the_time_of_its_last_event(engine, clock, ends, status):
    engine.posting.post("p", "1", "a", time=day(1))
    engine.posting.set_ending("p", ends, idle_limit="P10D")
    for wait, expected in ((9, "running"), (9, "running"), (1, status)):
        clock.advance(timedelta(days=wait))
        engine.run_due()
        assert state(engine)[1] == expected
        engine.posting.post("p", "1", "b", time=day(2), id="once")
    assert state(engine) == ("ab", status, day(2))


def test_the_idle_limit_outlasts_a_time_without_cases(engine, clock):
    engine.posting.set_ending("p", idle_limit=timedelta(days=1))
    engine.run_due()
    clock.advance(timedelta(hours=12))
    engine.posting.post("p", "1", "a")
    engine.cases.cancel(engine.posting.post("p", "2", "a").case_ids["2"])
    for expected in ("running", "completed"):
        clock.advance(timedelta(hours=12))
        engine.run_due()
        assert state(engine)[1] == expected
    assert state(engine, "2")[1] == "cancelled"


def test_a_later_event_reopens_a_closed_case(engine):
    post = engine.posting.post
    case_id = post("p", "1", "a", time=day(1), end=True).case_ids["1"]
    post("p", "1", "b", time=day(2))
    assert state(engine) == ("ab", "running", None)
    assert engine.history(case_id)[2].data == {"after": "a"}
    post("p", "1", time=day(3), end=True)
    assert state(engine) == ("ab", "completed", day(3))


def test_a_late_event_takes_its_place_and_changes_no_outcome(engine):
    ends = []
    engine.hooks.end(lambda case: ends.append(case.id))
    engine.posting.post("p", "1", "b", time=day(2), data={"n": 2}, end=True)
    engine.posting.post("p", "1", "a", time=day(1), data={"n": 1, "m": 1})
    case = engine.cases.by_key("p", "1")
    assert state(engine) == ("ab", "completed", day(2))
    assert (case.started_at, case.variables, ends) == (day(1), {"n": 2, "m": 1}, [case.id])


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (PostedEvent("2"), "either an activity or a rule"),
        (PostedEvent("2", "a", rule="R"), "either an activity or a rule"),
        (PostedEvent("", "a"), "The case must be text"),
        (PostedEvent("2", "a\0"), "The activity must be text"),
        (PostedEvent("2", "a", time=datetime(2029, 1, 1)), "time zone"),
        (PostedEvent("2", "a", time=day(1), started=day(2)), "before its start"),
        (PostedEvent("2", "a", data={"x": {1}}), "'x' cannot be stored"),
    ],
)
def test_one_bad_event_refuses_its_batch(engine, event, message):
    with pytest.raises(InvalidInput, match=f"Event 2: .*{message}"):
        engine.posting.post_many("p", [PostedEvent("1", "a"), event])
    assert engine.processes.list() == []


def test_a_case_that_runs_here_takes_no_posted_events(engine):
    engine.deploy(data_folder("bpmn") / "helicopter" / "a.bpmn")
    engine.start("helicopter", key="own")
    with pytest.raises(Conflict, match="runs here"):
        engine.posting.post_many("helicopter", [PostedEvent("new", "a"), PostedEvent("own", "a")])
    assert [case.key for case in engine.cases.search()] == ["own"]


def test_the_logging_handler_posts_only_events_and_never_raises(engine, capsys):
    logger = logging.Logger("legacy")
    logger.addHandler(engine.posting.handler("p"))
    logger.info("Connecting", extra={"case": 1})
    for _ in range(2):
        logger.info("Fired", extra={"case": 1, "rule": "R", "participant": "billing", "id": 9})
    logger.info("Broken", extra={"case": 1, "activity": "a", "time": "noon"})
    logger.info("Done", extra={"case": 1, "end": True})
    assert state(engine)[:2] == ("R", "completed")
    assert "time zone" in capsys.readouterr().err
