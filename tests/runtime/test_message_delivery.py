"""No message is lost, and none counts twice."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine, InvalidInput, NotFound
from tests.runtime.models import ENDS, PAID, at, catching, chain, event, model, tasks, timer

DAY = timedelta(days=1)
START = event("startEvent", "message", "start") + '<endEvent id="end"/>'


def catch(element):
    return event("intermediateCatchEvent", "message", element)


def throw(element):
    return event("intermediateThrowEvent", "message", element)


def instalments():
    return model(ENDS, catch("first"), catch("second"), "start > first > second > end", roots=PAID)


def shop():
    return model(START, tasks("ship"), "start > ship > end", roots=PAID, process="shop")


def waits(engine, case):
    return [wait.element for wait in engine.instance(case.id).waits]


def actions(engine):
    return [entry.action for entry in reversed(engine.audit.list()) if "name" in entry.detail]


def test_a_start_message_with_an_ended_cases_key_starts_another(engine):
    engine.deploy(shop())
    first = engine.messages.send("paid", {"n": 1}, key="K")
    engine.complete(first.tasks[0].id)
    second = engine.messages.send("paid", {"n": 1}, key="K")
    assert (second.key, second.status) == ("K", "running")
    assert engine.cases.by_key("shop", "K").id == second.id != first.id


@pytest.mark.parametrize("key", ["K", None])
def test_each_throw_to_a_message_start_makes_a_case(engine, key):
    engine.deploy(shop())
    throws = "".join(map(throw, "abc"))
    engine.deploy(model(ENDS, throws, "start > a > b > c > end", roots=PAID))
    engine.start("p", key=key)
    engine.run_due()
    assert [case.key for case in engine.cases.search(process="shop")] == [key] * 3


def test_a_repeated_start_message_is_held_while_its_case_runs(engine):
    engine.deploy(shop())
    receipts = [engine.messages.submit("paid", {"n": n}, key="K") for n in (1, 1, 2)]
    assert [receipt.status for receipt in receipts] == ["delivered", "held", "delivered"]
    assert engine.incidents.list() == []


def test_starting_an_ended_key_with_other_variables_is_a_conflict(engine):
    engine.deploy(chain("a"))
    case = engine.start("p", {"n": 1}, key="K")
    engine.complete(case.tasks[0].id, {"n": 2})
    assert engine.start("p", {"n": 1}, key="K").id == case.id
    with pytest.raises(Conflict, match="other variables"):
        engine.start("p", {"n": 2}, key="K")


@pytest.mark.parametrize("before_the_start", [False, True])
def test_a_message_is_kept_as_long_as_its_case_runs(engine, clock, before_the_start):
    engine.deploy(catching("message"))
    case = None if before_the_start else engine.start("p", key="K")
    assert engine.messages.submit("paid", {"n": 1}, key="K").status == "kept"
    case = case or engine.start("p", key="K")
    for _ in range(5):
        clock.advance(200 * DAY)
        engine.run_due()
    [kept] = engine.messages.list(case_id=case.id)
    assert (kept.status, kept.expires_at, kept.variables) == ("kept", None, {"n": 1})
    assert at(engine.complete(case.tasks[0].id)) == ["b"]
    assert actions(engine) == ["message kept", "message delivered"]


def test_every_expiry_shows_and_can_be_made_good(engine, clock):
    engine.deploy(catching("message"))
    case = engine.start("p", key="ends")
    for key in ("ends", "nobody"):
        engine.messages.send("paid", {"n": 1}, key=key, process="p")
    engine.cases.cancel(case.id)
    assert [each.status for each in engine.messages.list()] == ["kept", "expired"]
    clock.advance(2 * DAY)
    engine.run_due()
    late, _ = expired = engine.messages.list()
    assert {each.status for each in expired} == {"expired"}
    assert actions(engine).count("message expired") == 2
    assert [incident.source for incident in engine.incidents.list()] == ["message"]

    case = engine.complete(engine.start("p", key="nobody").tasks[0].id)
    assert at(engine.messages.release(late.id).case) == ["b"]
    clock.advance(91 * DAY)
    engine.run_due()
    assert engine.messages.list() == []


def test_a_name_that_no_diagram_knows_opens_an_incident(engine):
    engine.deploy(catching("message"))
    engine.messages.send("paid", key="K")
    assert engine.incidents.list() == []
    engine.messages.send("Payd", key="K")
    assert "Did you mean 'paid'?" in engine.incidents.list()[0].message


def test_an_id_drops_repeats_even_at_once_and_after_the_end(engine):
    engine.deploy(instalments())
    case = engine.start("p", key="K")
    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda _: engine.messages.submit("paid", key="K", id="1"), "abcd"))
    assert sorted(receipt.repeat for receipt in receipts) == [False, True, True, True]
    assert waits(engine, case) == ["second"]
    assert engine.messages.send("paid", key="K", id="2").status == "completed"
    assert engine.messages.submit("paid", key="K", id="2").repeat
    with pytest.raises(Conflict, match="other variables"):
        engine.messages.send("paid", {"n": 1}, key="K", id="2")


@pytest.mark.parametrize("early", [False, True])
def test_a_copy_is_held_until_an_owner_releases_it(engine, early):
    engine.deploy(instalments())
    case = None if early else engine.start("p", key="K")
    engine.messages.send("paid", {"a": 1, "b": 2}, key="K")
    engine.messages.send("paid", {"b": 2, "a": 1}, key="K")
    case = case or engine.start("p", key="K")
    engine.run_due()
    [held] = engine.messages.list(case_id=case.id)
    assert (held.status, waits(engine, case)) == ("held", ["second"])
    assert [incident.case_id for incident in engine.incidents.list()] == [case.id]
    assert engine.messages.release(held.id, by="owner").case.status == "completed"
    assert engine.incidents.list() == []
    with pytest.raises(Conflict, match="delivered"):
        engine.messages.release(held.id)


def test_a_discarded_copy_stays_out(engine):
    engine.deploy(instalments())
    case = engine.start("p", key="K")
    engine.messages.send("paid", key="K")
    engine.messages.discard(engine.messages.submit("paid", case_id=case.id).id)
    engine.run_due()
    assert (waits(engine, case), engine.incidents.list()) == (["second"], [])
    assert engine.messages.send("paid", {"n": 2}, key="K").status == "completed"


def test_a_send_to_one_wait_is_refused_once_that_is_over(engine):
    engine.deploy(instalments())
    case = engine.start("p")
    engine.messages.send("paid", case_id=case.id, wait=case.waits[0].token)
    with pytest.raises(Conflict, match="moved on"):
        engine.messages.send("paid", {"n": 2}, case_id=case.id, wait=case.waits[0].token)
    assert waits(engine, case) == ["second"]


def test_a_case_takes_its_own_message_if_its_catcher_opens_later(engine):
    engine.deploy(model(ENDS, throw("t"), catch("c"), "start > t > c > end", roots=PAID))
    late = model(
        ENDS,
        throw("t"),
        tasks("a"),
        catch("c"),
        "start > t > a > c > end",
        roots=PAID,
        process="late",
    )
    engine.deploy(late)
    soon, later = engine.start("p"), engine.start("late")
    engine.run_due()
    assert engine.instance(soon.id).status == "completed"
    assert engine.complete(later.tasks[0].id).status == "completed"


@pytest.mark.parametrize("asker_is_ready", [True, False])
def test_a_reply_finds_the_asker_without_a_key(engine, asker_is_ready):
    def reply(tag):
        return f'<{tag} id="reply"><messageEventDefinition messageRef="reply"/></{tag}>'

    roots = PAID + '<message id="reply" name="reply"/>'
    asks = throw("ask") + tasks("a") + reply("intermediateCatchEvent")
    engine.deploy(model(ENDS, asks, "start > ask > a > reply > end", roots=roots))
    answers = tasks("b") + reply("intermediateThrowEvent")
    engine.deploy(model(START, answers, "start > b > reply > end", roots=roots, process="q"))
    first, second = engine.start("p"), engine.start("p")
    engine.run_due()
    moves = [first.tasks[0].id, second.tasks[0].id]
    moves.insert(2 * asker_is_ready, engine.cases.search(process="q")[0].tasks[0].id)
    for task in moves:
        engine.complete(task)
        engine.run_due()
    assert (waits(engine, first), waits(engine, second)) == (["reply"], [])


def test_a_message_that_no_longer_fits_blocks_no_task(engine):
    engine.deploy(catching("message"))
    case = engine.start("p", {"first": "x" * 9_000_000}, key="K")
    engine.messages.send("paid", {"second": "y" * 9_000_000}, key="K")
    assert [wait.element for wait in engine.complete(case.tasks[0].id).waits] == ["catch"]
    assert "16 MB" in engine.incidents.list()[0].message
    with pytest.raises(InvalidInput, match="16 MB"):
        engine.messages.send("paid", {"third": "z" * 9_000_000}, key="K")


@pytest.mark.parametrize(("days", "winner"), [(1, "in_time"), (3, "late")])
@pytest.mark.parametrize("suspended", [False, True])
def test_a_message_beats_a_timer_only_if_it_came_first(engine, clock, days, winner, suspended):
    limit = f'<intermediateCatchEvent id="t">{timer("P2D")}</intermediateCatchEvent>'
    race = '<eventBasedGateway id="g"/>' + limit
    paths = "start > g > c > in_time", "g > t > late"
    engine.deploy(model(ENDS, race, catch("c"), tasks("in_time", "late"), *paths, roots=PAID))
    case = engine.start("p", key="K")
    if suspended:
        engine.cases.suspend(case.id)
    clock.advance(days * DAY)
    engine.messages.send("paid", key="K")
    clock.advance(5 * DAY)
    if suspended:
        engine.cases.resume(case.id)
    assert at(engine.instance(case.id)) == [winner]


def test_a_signal_goes_into_the_audit_trail(engine):
    engine.messages.signal("closed", by="clerk")
    [entry] = engine.audit.list()
    assert (entry.action, entry.by, entry.detail["name"]) == ("signal sent", "clerk", "closed")


def test_one_id_may_go_to_two_processes(engine):
    for process in "pq":
        engine.deploy(catching("message", process=process))
        case = engine.start(process, key="K")
        engine.messages.submit("paid", key="K", process=process, id="1")
        assert at(engine.complete(case.tasks[0].id)) == ["b"]


def test_another_systems_case_holds_no_message_back(engine):
    start, catch = (
        event("startEvent", "message", "s"),
        event("intermediateCatchEvent", "message", "c"),
    )
    engine.deploy(model(ENDS, start, catch, tasks("a"), "start > a > c > end", "s > a", roots=PAID))
    posted = engine.posting.post("p", "K", "a", version="v1").case_ids["K"]
    with pytest.raises(Conflict, match="another system"):
        engine.messages.submit("paid", case_id=posted)
    assert engine.messages.submit("paid", key="K").status == "delivered"


def test_a_start_message_that_loses_a_race_for_its_key_still_starts_a_case(postgres_url):
    with Engine(postgres_url) as engine, Engine(postgres_url) as other:
        start = event("startEvent", "message", "s")
        engine.deploy(model(ENDS, start, tasks("a"), "start > a > end", "s > a", roots=PAID))
        engine.hooks.choose_version(lambda new: other.start("p", key="K", version="v1") and None)
        assert engine.messages.send("paid", {"n": 1}, key="K").variables == {"n": 1}
        assert len(engine.cases.search()) == 2


def test_a_wrong_address_is_refused(engine):
    engine.deploy(catching("message"))
    engine.deploy(catching("signal", process="q"))
    case = engine.start("p")
    with pytest.raises(Conflict, match="belongs to 'p'"):
        engine.messages.submit("paid", case_id=case.id, process="q")
    with pytest.raises(InvalidInput, match="timedelta"):
        engine.messages.submit("paid", case_id=case.id, keep="P1D")
    with pytest.raises(NotFound):
        engine.messages.signal("paid", case_id=99)
