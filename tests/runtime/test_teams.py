"""Candidates, lanes, the inbox and the four-eyes rule, as a program uses them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from engine_ext import Conflict, InvalidInput, InvalidModel, NotFound
from engine_ext.core.users import Forbidden, User, acting_as
from engine_ext.spiff import parse
from tests.runtime.models import ENDS, PAID, chain, event, model, path, service, snapshot
from tests.runtime.offices import ADA, KIM, LEE, SAM, each, element, four_eyes, lanes, office, task

ZEEBE = """<extensionElements><zeebe:assignmentDefinition {}/>
           <zeebe:taskSchedule dueDate="=deadline"/><zeebe:priorityDefinition priority="=rank"/>
           </extensionElements>"""
OWNERS = """<potentialOwner><resourceAssignmentExpression><formalExpression>{}</formalExpression>
            </resourceAssignmentExpression></potentialOwner>"""


def do(user, call, *args, **options):
    with acting_as(user):
        return call(*args, by=user.name, **options)


def seen(engine, user):
    return sorted(case.key for case in engine.cases.search(user=user))


def inbox(engine, user, view=None, **filters):
    return [task.key for task in engine.tasks.list(user=user, view=view, **filters)]


def notes(file):
    return {note.element: note.message for note in parse(dict([file])).notes}


@pytest.mark.parametrize(
    "first",
    [
        task("a", candidateGroups="east, NORTH"),
        task("a", candidateGroups="${district}"),
        task("a", candidateGroups="east, ${districts}"),
        task("a", candidateUsers="kim"),
        task("a", ZEEBE.format('candidateGroups="=[district]"')),
        task("a", ZEEBE.format('candidateUsers="ann, kim"')),
        task("a", OWNERS.format("user(kim), group(east)")),
        task("a", OWNERS.format("north")),
        task("a") + lanes(North="a"),
        task("a", candidateGroups="north") + lanes(South="a"),
    ],
    ids=range(10),
)
def test_only_a_candidate_sees_takes_and_completes(engine, first):
    engine.teams.add_groups(["north", "south"])
    engine.deploy(office(first))
    case = engine.start("p", {"district": "north", "districts": ["west", "north"]}, key="1")
    assert (seen(engine, KIM), inbox(engine, KIM, "teams")) == (["1"], ["1"])
    assert (seen(engine, SAM), inbox(engine, SAM)) == ([], [])
    before, task_id = snapshot(engine), case.tasks[0].id
    for call in (engine.tasks.claim, engine.complete):
        for outsider in (SAM, ADA):
            with pytest.raises(Forbidden, match="not open to"):
                do(outsider, call, task_id)
    with pytest.raises(Forbidden):
        do(SAM, engine.tasks.throw_error, task_id, "ANY")
    assert snapshot(engine) == before
    assert do(KIM, engine.complete, task_id).status == "completed"
    assert (seen(engine, KIM), seen(engine, SAM)) == (["1"], [])
    assert engine.db.rows("SELECT * FROM task_parties") == []


def test_a_worker_sees_what_they_started_and_what_named_nobody(engine):
    engine.deploy(office(task("a", candidateGroups="north")))
    engine.deploy(chain("a", process="open"))
    engine.deploy(office(element("serviceTask", "a"), process="robots"))
    assert engine.start("p", key="own", by="SAM").variables == {"starter": "SAM"}
    engine.start("p", {"starter": "sam"}, key="other", by="portal")
    engine.start("robots", key="no task")
    engine.cases.cancel(engine.start("open", key="withdrawn").id)
    assert seen(engine, SAM) == ["own", "withdrawn"]
    assert inbox(engine, SAM) == []
    assert seen(engine, User("kim", "worker", ["north"], ["open"])) == ["withdrawn"]
    assert seen(engine, User("eve", "viewer", ["north"])) == ["other", "own", "withdrawn"]
    assert len(seen(engine, User("eve", "viewer"))) == 4
    with pytest.raises(Conflict, match=r"^The key 'other' is taken"):
        do(SAM, engine.start, "p", key="other")
    assert do(SAM, engine.start, "p", key="own").key == "own"


def test_a_lane_is_open_until_a_group_has_its_name(engine):
    choice = '<exclusiveGateway id="a"/><endEvent id="other"/>'
    engine.deploy(office(choice, lanes(North="a"), "a > other"))
    [choice] = engine.start("p", key="1").tasks
    assert (seen(engine, SAM), inbox(engine, SAM, "teams")) == (["1"], ["1"])
    assert engine.teams.sees(SAM, choice.case_id)
    engine.teams.add_groups(["NORTH"])
    assert (seen(engine, SAM), inbox(engine, SAM, "teams")) == ([], [])
    assert not engine.teams.sees(SAM, choice.case_id)
    with pytest.raises(Forbidden):
        do(SAM, engine.complete, choice.id, choice="other")
    engine.teams.remove_group("north")
    assert do(SAM, engine.complete, choice.id, choice="other").status == "completed"


def test_an_assignee_closes_the_task_to_others_even_when_it_is_freed(engine):
    engine.deploy(office(task("a", assignee="${starter}"), lanes(Applicant="a")))
    [own] = engine.start("p", key="1", by="KIM").tasks
    assert inbox(engine, KIM, "mine") == ["1"]
    do(KIM, engine.tasks.release, own.id)
    assert (inbox(engine, KIM, "teams"), seen(engine, SAM)) == (["1"], [])
    engine.tasks.assign(own.id, SAM)
    assert do(SAM, engine.complete, own.id).status == "completed"


def test_only_its_holder_completes_and_assigning_takes_someone_who_can(engine):
    engine.deploy(office(task("a", candidateGroups="north")))
    task_id = engine.start("p", key="1").tasks[0].id
    do(KIM, engine.tasks.claim, task_id)
    assert [inbox(engine, LEE, view) for view in ("mine", "teams", None)] == [[], [], ["1"]]
    for other in (LEE, ADA):
        with pytest.raises(Conflict, match="held by Kim"):
            do(other, engine.complete, task_id)
    for unfit in (SAM, User("eve", "viewer", ["north"]), User("eve", "worker", ["north"], ["q"])):
        with pytest.raises(InvalidInput):
            engine.tasks.assign(task_id, unfit)
    assert engine.tasks.assign(task_id, ADA).assignee == "ada"
    engine.tasks.assign(task_id, "LEE")
    assert engine.tasks.free(LEE) == 0
    assert engine.tasks.free(User("lee", "worker", ["south"])) == 1
    assert engine.tasks.get(task_id).assignee is None


@pytest.mark.parametrize("district", [{}, {"district": None}, {"district": []}, {"district": 1.5}])
def test_candidates_that_cannot_be_found_stop_the_case(engine, district):
    engine.deploy(office(task("a", candidateGroups="${district}")))
    case = engine.start("p", district, key="1")
    assert (case.tasks, seen(engine, SAM)) == ([], [])
    engine.incidents.retry(engine.incidents.list()[0].id, {"district": "south"})
    assert inbox(engine, SAM) == ["1"]


def test_deployment_names_what_is_open_or_unreadable(engine):
    broken = task("a", candidateGroups="${a b}", dueDate="soon", priority="high")
    assert len(parse(dict([office(broken)])).notes) == 3
    found = notes(office(broken, task("b"), steps="a > b"))
    assert "every worker may do it" in found["b"]
    assert notes(chain("a")) == {}
    engine.deploy(office(broken))
    [nobodys] = engine.start("p").tasks
    assert (nobodys.due, nobodys.priority, seen(engine, KIM)) == (None, 0, [])
    assert engine.tasks.assign(nobodys.id, KIM).assignee == "Kim"


def test_the_inbox_goes_by_priority_then_due_date_then_age(engine, clock):
    engine.deploy(
        office(task("a", ZEEBE.format('candidateGroups="north"'), name='="Check " + who'))
    )
    day = timedelta(days=1)
    for key, rank, deadline in [
        ("undated", 0, None),
        ("later", 0, clock.now() + 5 * day),
        ("sooner", 0, "P1D"),
        ("urgent", 80, "2031-01-01"),
        ("raised", 20, None),
    ]:
        case = engine.start("p", {"rank": rank, "deadline": deadline, "who": key}, key=key)
    engine.cases.set_priority(case.id, 70)
    clock.advance(2 * day)
    assert [(t.name, t.priority, t.overdue) for t in engine.tasks.list(user=KIM)] == [
        ("Check raised", 90, False),
        ("Check urgent", 80, False),
        ("Check sooner", 0, True),
        ("Check later", 0, False),
        ("Check undated", 0, False),
    ]
    assert inbox(engine, KIM, overdue=True) == ["sooner"]
    assert (len(inbox(engine, ADA, group="NORTH")), inbox(engine, ADA, group="south")) == (5, [])
    do(KIM, engine.tasks.claim, case.tasks[0].id)
    assert inbox(engine, KIM, process="q") == inbox(engine, User("ann", "owner", (), ["q"])) == []
    assert len(inbox(engine, User("kim", "worker", ["north"], ["p"]), process="p")) == 5
    engine.cases.suspend(engine.start("p", {"rank": 0, "who": ""}).id)
    counts = engine.tasks.count(KIM)
    assert (counts.mine, counts.mine_overdue, counts.teams, counts.teams_overdue) == (1, 0, 4, 1)


def test_a_name_or_due_date_that_fails_holds_nothing_up(engine):
    engine.deploy(office(task("a", name="Check ${who}", dueDate="${deadline}")))
    case = engine.start("p", {"deadline": 7})
    assert [(each.name, each.due) for each in case.tasks] == [("Check ${who}", None)]
    remarks = [event.activity for event in engine.history(case.id) if event.kind == "note"]
    assert remarks == ["The task's due date is unknown", "The task's name is unknown"]


def test_a_due_date_can_be_worked_out_again(engine, clock):
    engine.deploy(office(task("a", dueDate="${deadline}")))
    case = engine.start("p", {"deadline": "P1D"}, key="1")
    clock.advance(timedelta(days=2))
    assert inbox(engine, KIM, overdue=True) == ["1"]
    engine.cases.set_variables(case.id, {"deadline": "P3D"})
    assert engine.tasks.get(case.tasks[0].id).due == datetime(2030, 1, 4, tzinfo=UTC)
    assert inbox(engine, KIM, overdue=True) == []


def test_each_item_is_told_apart_and_has_its_own_team(engine):
    engine.deploy(office(task("a", each("bodies"), candidateGroups="${item.team}")))
    bodies = [{"team": "north", "name": "Fire brigade"}, {"team": "south", "name": "Water"}]
    engine.start("p", {"bodies": bodies})
    assert [t.item for t in engine.tasks.list(user=KIM)] == ["1 of 2: Fire brigade"]
    assert [t.item for t in engine.tasks.list(user=SAM)] == ["2 of 2: Water"]


def test_tasks_and_choices_inside_an_item_are_told_apart_too(engine):
    inner = '<startEvent id="in"/><exclusiveGateway id="which"/>' + task("x") + task("y")
    flows = path("in > which > x") + path("which > y")
    engine.deploy(office(element("subProcess", "a", each("bodies") + inner + flows)))
    first, second = engine.start("p", {"bodies": ["Fire", "Water"]}).tasks
    assert (first.item, second.item) == ("1 of 2: Fire", "2 of 2: Water")
    assert engine.complete(first.id, choice="x").tasks[-1].item == "1 of 2: Fire"


def test_a_migration_gives_open_tasks_the_new_candidates(engine):
    engine.deploy(office(task("a", candidateGroups="north")), label="A")
    engine.deploy(office(task("a", candidateGroups="${district}", priority="5")), label="B")
    engine.start("p", {"district": "south"}, key="1")
    engine.migrate("p", "B")
    assert (inbox(engine, KIM), inbox(engine, SAM), seen(engine, KIM)) == ([], ["1"], ["1"])
    assert engine.tasks.list()[0].priority == 5


@pytest.mark.parametrize(
    "rule", [four_eyes("a"), four_eyes("prepare IT", "four-eyes"), four_eyes("start")], ids=range(3)
)
def test_four_eyes_refuse_the_same_person(engine, rule):
    engine.deploy(office(task("a", name="Prepare it"), task("b", rule), steps="a > b"))
    case = engine.start("p", by="kim")
    [review] = engine.complete(case.tasks[0].id, by="KIM").tasks
    before = snapshot(engine)
    for call in (engine.complete, engine.tasks.claim):
        with pytest.raises(Forbidden, match="four-eyes"):
            call(review.id, by="Kim")
    with pytest.raises(InvalidInput, match="four-eyes"):
        engine.tasks.assign(review.id, "kim")
    assert snapshot(engine) == before
    assert "four-eyes" in engine.teams.why_not(review, KIM)
    assert engine.complete(review.id, by="lee").status == "completed"


def test_four_eyes_outlast_a_migration_that_renames_the_first_task(engine):
    for first in ("a", "z"):
        parts = task(first, name="Prepare"), task("b", four_eyes(first))
        engine.deploy(office(*parts, steps=f"{first} > b"), label=first)
    [review] = engine.complete(engine.start("p").tasks[0].id, by="kim").tasks
    engine.migrate("p", "z")
    with pytest.raises(Forbidden):
        engine.complete(review.id, by="kim")


@pytest.mark.parametrize("kind", ["parallel", "items"])
def test_one_person_cannot_do_both_at_once(engine, kind):
    if kind == "items":
        engine.deploy(office(task("a", four_eyes("a") + each("two"))))
    else:
        split = '<parallelGateway id="split"/>', "start > split > a > end", "split > b > end"
        engine.deploy(model(ENDS, task("a"), task("b", four_eyes("a")), *split))
    with ThreadPoolExecutor(2) as pool:
        for order in (1, -1) * 3:
            both = engine.start("p", {"two": [1, 2]}).tasks[::order]
            tries = [pool.submit(do, KIM, engine.complete, one.id) for one in both]
            assert {type(one.exception()) for one in tries} == {type(None), Forbidden}


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (task("b", four_eyes("aa")), "names 'aa'.*Did you mean 'a'"),
        (task("b", four_eyes("end")), "neither a person's task"),
        (task("b", four_eyes(" ")), "is empty"),
        (element("serviceTask", "b", four_eyes("a")), "belongs on a person's task"),
    ],
    ids=range(4),
)
def test_a_malformed_four_eyes_rule_is_refused(part, message):
    with pytest.raises(InvalidModel, match=message):
        parse(dict([office(task("a"), part, steps="a > b")]))


def waiting(kind):
    parts = task("a", candidateGroups="${district}"), event("intermediateCatchEvent", kind, "b")
    return office(*parts, steps="a > b", roots=PAID)


def test_a_message_reaches_only_the_senders_own_cases(engine):
    engine.deploy(waiting("message"))
    south = engine.start("p", {"district": "south"}, key="S")
    north = engine.start("p", {"district": "north"}, key="N")
    engine.complete(south.tasks[0].id)
    sent = engine.messages.submit("other", key="S", id="once")
    before, refusals = snapshot(engine), set()
    for address in ({"key": "S"}, {"key": "unborn"}, {"key": "S", "process": "p"}):
        with pytest.raises(NotFound) as refused:
            do(KIM, engine.messages.submit, "paid", **address)
        refusals.add(str(refused.value))
    assert len(refusals) == 1
    for name, address in (("paid", {"case_id": south.id}), ("other", {"key": "S", "id": "once"})):
        with pytest.raises(NotFound):
            do(KIM, engine.messages.submit, name, **address)
    assert snapshot(engine) == before
    early = do(KIM, engine.messages.submit, "paid", key="N")
    assert [each.id for each in engine.messages.list(user=KIM)] == [early.id]
    assert [each.id for each in engine.messages.list()] == [early.id, sent.id]
    assert engine.complete(north.tasks[0].id).status == "completed"
    assert do(SAM, engine.messages.send, "paid", key="S").status == "completed"


def test_a_message_starts_a_case_but_takes_over_no_key(engine):
    first = event("startEvent", "message", "start") + '<endEvent id="end"/>'
    engine.deploy(model(first, task("a", assignee="ada"), "start > a > end", roots=PAID))
    assert do(SAM, engine.messages.send, "paid", key="S").key == "S"
    with pytest.raises(NotFound):
        do(KIM, engine.messages.send, "paid", {"again": 1}, key="S")
    assert (seen(engine, SAM), seen(engine, KIM)) == (["S"], [])


def test_a_signal_reaches_only_the_senders_own_cases(engine):
    engine.deploy(waiting("signal"))
    north, south = (
        engine.complete(engine.start("p", {"district": name}).tasks[0].id).id
        for name in ("north", "south")
    )
    with pytest.raises(NotFound):
        do(KIM, engine.messages.signal, "paid", case_id=south)
    assert do(KIM, engine.messages.signal, "paid") == [north]
    assert do(User("erp", "system", processes=["q"]), engine.messages.signal, "paid") == []
    assert do(User("erp", "system", processes=["p"]), engine.messages.signal, "paid") == [south]


@pytest.mark.parametrize("kind", ["message", "signal"])
def test_a_worker_cannot_write_past_a_form_by_sending_variables(engine, kind):
    form = """<extensionElements><camunda:formData><camunda:formField id="note" type="string"/>
              </camunda:formData></extensionElements>"""
    parts = task("a", form, candidateGroups="north"), event("intermediateCatchEvent", kind, "b")
    engine.deploy(office(*parts, steps="a > b", roots=PAID))
    case = engine.complete(engine.start("p", key="N").tasks[0].id)
    send = engine.messages.submit if kind == "message" else engine.messages.signal
    for address in ({"case_id": case.id}, {"key": "N"} if kind == "message" else {}):
        with pytest.raises(Forbidden, match="has forms"):
            do(KIM, send, "paid", {"fee": 0}, **address)
    do(KIM, send, "paid", case_id=case.id)
    assert engine.instance(case.id).status == "completed"


def test_service_tasks_are_for_systems_once_there_are_teams(engine):
    engine.deploy(service())
    paying = element("serviceTask", "a", topic="payments"), task("b", candidateGroups="north")
    engine.deploy(office(*paying, steps="a > b", process="teams"))
    engine.start("p")
    [fee] = engine.start("teams", by="kim").tasks

    def leased(user):
        return [work.task.process for work in engine.services.fetch(["payments"], user=user)]

    with pytest.raises(Forbidden):
        leased(KIM)
    with pytest.raises(Forbidden):
        do(KIM, engine.complete, fee.id)
    with pytest.raises(Forbidden):
        do(KIM, engine.services.fail, fee.id, "no")
    assert leased(User("erp", "system", processes=["q"])) == []
    assert leased(User("old", "worker")) == ["p"]
    assert leased(User("erp", "system")) == ["teams"]
