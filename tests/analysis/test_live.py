"""`engine.analysis`: questions about a process's own history, and from an answer to a test."""

import json
import random
from datetime import timedelta
from heapq import heappop, heappush
from itertools import permutations, product

import pytest

from engine_ext import Engine
from engine_ext.analysis import CaseFilter, LogAnalysis, OfficeChange
from engine_ext.analysis.live import jobs, reading, store
from engine_ext.analysis.live.questions import HistoryAnalysis, Question
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.diagrams.builder import Diagram
from engine_ext.runtime.posting import PostedEvent
from engine_ext.simulation.demo import licensing
from engine_ext.simulation.playing import Play
from engine_ext.simulation.simulator import Simulator
from tests.analysis.histories import BEGAN, HOUR, PARALLEL, answered, cases, fill, permit

QUICKER = OfficeChange(time={"Inspect": 0.5})
WHAT_IF = Question("whatif", change=QUICKER)


@pytest.fixture
def office(engine):
    fill(engine)
    return engine


@pytest.fixture
def scratch(clock):
    """For what does not depend on the kind of database."""
    with Engine(":memory:", clock=clock) as engine:
        fill(engine)
        yield engine


def run_case(engine, version=None):
    case = engine.start("p", version=version)
    while case.tasks:
        engine.clock.advance(HOUR)
        case = engine.complete(case.tasks[0].id, by="Ingrid")
    return case


def stored_text(engine):
    return str(engine.db.rows("SELECT * FROM analyses"))


def meanwhile(monkeypatch, action):
    """Does it once, between a job's reading of the cases and its first answer."""
    report = HistoryAnalysis.report

    def interrupted(self, progress):
        monkeypatch.setattr(HistoryAnalysis, "report", report)
        action()
        return report(self, progress)

    monkeypatch.setattr(HistoryAnalysis, "report", interrupted)


def test_the_history_answers_as_its_log_does_at_once_and_from_the_worker(office):
    log, analysis = LogAnalysis(cases()), office.analysis
    report = analysis.report("p", ppi="time")
    assert report == log.report(office.ppis.get("p", "time"))
    assert report.overview.mean_seconds == pytest.approx((3 + 10 + 20 + 1) * 3600)
    assert (report.overview.missed, report.causes[0].cases) == (20, 20)
    assert analysis.what_if("p", QUICKER) == log.what_if(QUICKER)
    assert analysis.suggest("p") == log.suggest(permit()[1])

    done = answered(office, Question(ppi="time"))
    assert (done.status, done.progress, done.requested_by) == ("done", 1, "olga")
    assert (done.answer.report, done.answer.suggestions) == (report, analysis.suggest("p"))
    assert "region is Overthere" in analysis.html("p", done.id)
    assert answered(office, WHAT_IF).answer.whatif == log.what_if(QUICKER)
    assert [each.question.kind for each in analysis.list("p")] == ["whatif", "report"]


def test_cases_of_every_origin_count_and_a_version_picks_its_own(office):
    office.deploy(permit("Grant"), label="B")
    run_case(office), run_case(office, "B"), run_case(office, "B")
    office.posting.post_many("p", [PostedEvent("x", "Inspect", version="B", end=True)])
    office.start("p")

    def count(**picked):
        return office.analysis.report("p", **picked).overview.cases

    assert (count(), count(version="A"), count(version="B")) == (64, 1, 3)
    assert count(version="B", only=CaseFilter(having=("Grant",))) == 2
    assert count(only=CaseFilter(attribute=("region=over*",), before=BEGAN + 240 * HOUR)) == 4
    with pytest.raises(InvalidInput, match="No case passes the filter: on A, with Grant"):
        count(version="A", only=CaseFilter(having=("Grant",)))


def test_a_diagram_is_edited_only_for_its_own_cases(scratch):
    scratch.deploy(permit("Grant"), label="B")
    for label in "AB":
        scratch.imports.add("p", cases(30, label), version=label)
    assert not any(each.bpmn for each in answered(scratch).answer.suggestions.proposals)
    assert answered(scratch, Question("suggest")).answer.edited_version == "A"
    assert "Grant" in scratch.analysis.suggest("p", version="B").proposals[0].bpmn

    other = list(cases())
    for event in (event for trace in other for event in trace.events):
        event.activity += " elsewhere"
    scratch.deploy(("q.bpmn", permit()[1].replace(b'"p"', b'"q"')))
    scratch.imports.add("q", other)
    assert [each.bpmn for each in scratch.analysis.suggest("q").proposals[:1]] == [None]


def test_a_bad_question_is_refused_at_once_or_fails_with_its_cause(scratch):
    scratch.ppis.define("p", "aimless", measure="duration", better="lower")
    scratch.deploy(("q.bpmn", permit()[1].replace(b'"p"', b'"q"')))
    scratch.start("q")
    for process, question, message in [
        ("q", Question(), "No task of 'q' has been completed yet"),
        ("p", Question(version="Z"), "no version 'Z'"),
        ("p", Question(ppi="aimless"), "has no target"),
        ("p", Question(ppi="tme"), "tme"),
        ("p", Question(timezone="Mars/Base"), "Mars/Base"),
        ("p", Question("whatif"), "names a change"),
        ("p", Question(only=CaseFilter(having="Inspect")), r"only\.having"),
        ("r", Question(), "no process 'r'"),
    ]:
        with pytest.raises((InvalidInput, NotFound), match=message):
            scratch.analysis.request(process, question)
    assert scratch.analysis.list("p") == []

    failed = answered(scratch, Question(only=CaseFilter(having=("Inspekt",))))
    assert (failed.status, failed.answer) == ("failed", None)
    assert "Inspect" in failed.message
    few = answered(scratch, Question(only=CaseFilter(before=BEGAN + 48 * HOUR)))
    assert (few.status, few.answer.report.overview.cases) == ("done", 2)
    assert few.answer.no_suggestions in scratch.analysis.html("p", few.id)
    assert scratch.incidents.list() == []
    with pytest.raises(NotFound):
        scratch.analysis.get("q", few.id)


def test_a_large_history_is_cut_to_its_latest_cases(office, monkeypatch):
    monkeypatch.setattr(reading, "MAX_EVENTS", 30)
    report = office.analysis.report("p")
    assert (report.overview.cases, (report.overview.first - BEGAN).days) == (10, 50)
    assert "only the latest 10 cases" in report.notes[0]
    earlier = office.analysis.report("p", only=CaseFilter(before=BEGAN + timedelta(20)))
    assert (earlier.overview.first - BEGAN).days == 10


def test_requests_neither_double_nor_pile_up(office, monkeypatch):
    monkeypatch.setattr(store, "KEPT", 2)
    monkeypatch.setattr(jobs, "MAX_WAITING", 3)

    def ask(factor):
        change = OfficeChange(time={"Inspect": factor})
        return office.analysis.request("p", Question("whatif", change=change)).id

    report = answered(office).id
    first, again, second, third = ask(0.1), ask(0.1), ask(0.2), ask(0.3)
    assert first == again
    with pytest.raises(Conflict, match="3 analyses under way"):
        ask(0.4)
    office.analysis.cancel("p", second)
    office.run_due()
    states = [office.analysis.get("p", number) for number in (first, second, third)]
    assert [(each.status, bool(each.answer)) for each in states] == [
        ("done", True), ("cancelled", False), ("done", True),
    ]  # fmt: skip
    with pytest.raises(Conflict, match="has ended"):
        office.analysis.cancel("p", first)
    fourth = ask(0.4)
    assert [each.id for each in office.analysis.list("p")] == [fourth, third, report]


def test_another_node_finishes_what_a_closing_one_began(database_url, clock, monkeypatch):
    with Engine(database_url, clock=clock, durability="normal") as first:
        fill(first)
        number = first.analysis.request("p").id
        meanwhile(monkeypatch, first._worker.stopping.set)
        first.run_due()
    with Engine(database_url, clock=clock, durability="normal") as second:
        assert second.analysis.get("p", number).status == "queued"
        second.run_due()
        assert [each.status for each in second.analysis.list("p")] == ["done"]
        assert second.jobs.pending("analyse") == []


def test_a_node_that_went_silent_writes_nothing_over_its_successor(
    office, database_url, clock, monkeypatch
):
    def take_over():
        with Engine(database_url, clock=clock, durability="normal") as other:
            clock.advance(timedelta(minutes=4))
            run_case(other)
            other.run_due()

    meanwhile(monkeypatch, take_over)
    done = answered(office)
    assert (done.status, done.answer.report.overview.cases) == ("done", 61)
    assert office.jobs.pending("analyse") == []


def test_an_analysis_that_kills_its_node_is_given_up(scratch, clock, monkeypatch):
    monkeypatch.setattr(HistoryAnalysis, "report", lambda *_: exit())
    number = scratch.analysis.request("p").id
    for _ in range(jobs.MAX_ATTEMPTS):
        with pytest.raises(SystemExit):
            scratch.run_due()
        clock.advance(timedelta(minutes=4))
    scratch.run_due()
    assert "went silent 3 times" in scratch.analysis.get("p", number).message


def test_erasure_takes_answers_back_even_from_a_running_job(office, monkeypatch):
    rare = next(cases(1, "rare"))
    rare.events[0].participant = "Zelda"
    office.imports.add("p", [rare])
    number = answered(office).id
    assert "Zelda" in stored_text(office)

    meanwhile(monkeypatch, lambda: office.erasure.erase(office.cases.by_key("p", "rare-0").id))
    done = answered(office)
    assert (done.status, done.answer.report.overview.cases) == ("done", 60)
    assert "Zelda" not in stored_text(office)
    with pytest.raises(NotFound, match="deleted when a case is erased"):
        office.analysis.get("p", number)

    office.analysis.request("p", WHAT_IF)
    office.erasure.remove_process("p")
    office.run_due()
    assert stored_text(office) == "[]"


def test_undoing_an_import_takes_answers_back(scratch):
    answered(scratch)
    scratch.imports.undo("p", scratch.imports.list("p")[0].id)
    scratch.run_due()
    assert scratch.analysis.list("p") == []


def test_under_retention_an_answer_lasts_until_one_of_its_cases_goes(office, clock):
    early = answered(office).id
    office.erasure.set_retention("p", timedelta(days=80))
    office.run_due()
    done = answered(office)
    assert [each.id for each in office.analysis.list("p")] == [done.id] != [early]
    assert "retention period is about to end" in done.answer.report.notes[0]

    before = len(office.cases.search(limit=100))
    clock.advance(timedelta(days=6))
    office.run_due()
    assert len(office.cases.search(limit=100)) < before
    assert office.analysis.get("p", done.id) == done
    clock.advance(timedelta(days=4))
    office.run_due()
    assert office.analysis.list("p") == []


def test_an_answer_of_another_release_asks_to_be_asked_again(scratch):
    number = answered(scratch).id
    scratch.db.execute("""UPDATE analyses SET answer = '{"format":1,"value":{"report":{}}}'""")
    assert "Ask again" in scratch.analysis.get("p", number).message


def test_a_proposal_becomes_an_experiment_whole_or_not_at_all(office):
    office.ppis.remove("p", "time")
    done = answered(office)
    best = done.answer.suggestions.proposals[0]
    assert best.change == PARALLEL

    def start(**given):
        return office.analysis.start_experiment("p", done.id, 1, by="olga", **given)

    with pytest.raises(InvalidInput, match="confirm it first: Can each of Inspect and Consult"):
        start()
    with pytest.raises(InvalidInput, match="The cap"):
        start(confirmed=best.questions, cap=7)
    assert (len(office.versions.list("p")), office.ppis.list("p")) == (1, [])

    report = start(confirmed=best.questions, label="side by side", cap=0.5)
    assert [version.label for version in report.versions] == ["A", "side by side"]
    assert (report.ppis, report.cap) == ({"duration": 1}, 0.5)
    tasks = {task.name: task for task in office.start("p", version="side by side").tasks}
    assert tasks.keys() == {"Inspect", "Consult"}
    assert tasks["Inspect"].form == office.start("p", version="A").tasks[0].form != ()
    with pytest.raises(Conflict, match="has an experiment already"):
        start(confirmed=best.questions, label="again")

    office.deploy(permit("Grant"), label="B")
    office.activate("p", "B")
    with pytest.raises(Conflict, match="changes version A, but B is the active one"):
        start(confirmed=best.questions)
    assert [version.label for version in office.versions.list("p")] == ["A", "side by side", "B"]
    for rank in (0, 2, 99):  # the second is a quicker task, which no diagram can bring about
        with pytest.raises(NotFound):
            office.analysis.deploy("p", done.id, rank)


def test_the_challenger_keeps_the_called_processes_of_the_version_that_it_changes(clock):
    def called(task):
        return "q.bpmn", permit(task)[1].replace(b'"p"', b'"q"').replace(b"Inspect", b"File")

    name, bpmn = permit()
    calling = bpmn.replace(
        b'<bpmn:userTask id="decide" name="Decide">',
        b'<bpmn:callActivity id="decide" name="Decide" calledElement="q">',
    )
    calling = b"</bpmn:callActivity>".join(calling.rsplit(b"</bpmn:userTask>", 1))
    with Engine(":memory:", clock=clock) as engine:
        engine.deploy(called("Stamp"))
        engine.deploy((name, calling), label="A")
        engine.activate("q", engine.deploy(called("Shred")).label)
        engine.imports.add("p", cases())
        done = answered(engine)
        questions = done.answer.suggestions.proposals[0].questions
        label = engine.analysis.deploy("p", done.id, 1, confirmed=questions).label
        case = run_case(engine, label)
        assert [e.activity for e in engine.history(case.id) if e.kind == "task"][-1] == "Stamp"


@pytest.mark.parametrize(
    ("component", "is_free"),
    [
        ({"type": "textfield", "key": "advice"}, True),
        ({"type": "checkbox", "key": "safe", "readonly": True}, False),
        ({"type": "text", "text": "The inspector says: {{safe}}"}, False),
        ({"type": "textfield", "key": "advice", "conditional": {"hide": "=safe"}}, False),
    ],
)
def test_a_form_file_is_kept_and_shows_what_a_task_reads(clock, component, is_free):
    name, bpmn = permit()
    bpmn = bpmn.replace(b'name="Consult"', b'name="Consult" camunda:formRef="consult"')
    form = json.dumps({"id": "consult", "type": "default", "components": [component]})
    with Engine(":memory:", clock=clock) as engine:
        engine.deploy((name, bpmn), ("consult.form", form.encode()))
        engine.imports.add("p", cases(30))
        done = answered(engine, Question("suggest"))
        found = done.answer.suggestions
        assert (PARALLEL in [each.change for each in found.proposals]) == is_free
        if is_free:
            new = engine.analysis.deploy("p", done.id, 1, confirmed=found.proposals[0].questions)
            tasks = engine.start("p", version=new.label).tasks
            assert sorted(task.form[0].name for task in tasks) == ["advice", "safe"]
        else:
            assert found.ruled_out[0].reason == "Consult reads safe, which Inspect writes."


def test_claims_show_a_queue_that_behaves_as_erlangs_formula_says(clock):
    """A case an hour, 1.6 hours of work. A third clerk leaves a mean wait of 0.31 hours."""
    diagram, chance = Diagram("p"), random.Random(1)
    diagram.chain(*map(diagram.add, ("startEvent", "userTask", "endEvent")))
    with Engine(":memory:", clock=clock) as engine:
        engine.deploy(("p.bpmn", diagram.to_xml()))
        agenda, free, now = [], [(0, "kim"), (0, "lee")], 0
        for number in range(600):
            now += chance.expovariate(1)
            since, who = heappop(free)
            begin = max(now, since)
            heappush(free, (end := begin + chance.expovariate(1 / 1.6), who))
            agenda += [(now, 0, number, who), (begin, 2, number, who), (end, 1, number, who)]
        tasks, first = {}, clock.now()
        for hours, step, number, who in sorted(agenda):
            clock.advance(first + hours * HOUR - clock.now())
            if step:
                (engine.complete if step == 1 else engine.tasks.claim)(tasks[number], by=who)
            else:
                tasks[number] = engine.start("p").tasks[0].id
        [team] = engine.analysis.report("p").teams
        assert (sorted(team.members), team.load) == (["kim", "lee"], pytest.approx(0.8, abs=0.08))
        hired = engine.analysis.what_if("p", OfficeChange(hire=("kim",))).changed
        assert hired.low < (1.6 + 0.313) * 3600 < hired.high < 2.6 * 3600


def test_the_helicopter_challenger_licenses_exactly_those_who_pass_every_test():
    tests, process = ("eligibility", "medical", "theory", "practical"), licensing.PROCESS
    with Simulator() as simulator:
        play, engine = Play(simulator, licensing.scenario()), simulator.engine
        play.schedule(range(1, 61))
        simulator.run()
        licensing.improve(play)
        engine.experiments.stop(process)
        outcomes = list(product([True, False], repeat=4))
        for order, results in zip(permutations(tests), outcomes * 2, strict=False):
            passes, turn = dict(zip(tests, results, strict=True)), order.index
            for version in ("A", "proposed"):
                case = engine.start(process, version=version)
                while (elements := [task.element for task in case.tasks]) != ["license"]:
                    first = min(elements, key=lambda e, turn=turn: turn(e) if e in tests else -1)
                    written = {"passed": passes[first]} if first in tests else {}
                    case = engine.complete(case.tasks[elements.index(first)].id, written)
                assert case.variables["passed"] == all(results), (version, order, results)


def test_a_large_history_gets_the_same_answer_from_a_process_of_its_own(scratch, monkeypatch):
    scratch.calendars.set("p", zone="Asia/Tokyo")
    here = answered(scratch, Question(ppi="time")).answer
    assert here.report.overview.first.utcoffset() == 9 * HOUR
    monkeypatch.setattr(jobs, "SMALL", 100)
    monkeypatch.setattr(HistoryAnalysis, "answers", None)  # in this process
    assert answered(scratch, Question(ppi="time")).answer == here
