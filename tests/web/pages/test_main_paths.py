"""The pages, as a browser without a script sends and reads them."""

import re
from datetime import timedelta
from itertools import product

import pytest

from engine_ext.core.resources import data_folder
from tests.runtime.models import ENDS, chain, gateway, model, parallel, tasks
from tests.web.clients import PREFIX, Browser, accounts_of, mount, upload
from tests.web.populated import MARKUP, populate
from tests.web.visitors import Page, Visitor, page_paths

LOG = b"case,activity,timestamp\n" + b"".join(
    b"%d,%s,2029-01-0%d\n" % (case, step, day)
    for case in range(3)
    for day, step in enumerate([b"Ask", b"Answer"], 1)
)


GUARDS = {"csrf_token", "once", "shown", "field_labels"}  # in every form
GREEN, BLUE, RED, DASHED = "#15703a", "#1d4ed8", "#c81e1e", "#a3123a"


@pytest.fixture
def kim(host):
    return Visitor(host)


@pytest.fixture
def engine(scratch_engine):
    return scratch_engine


def finish(engine, case, hours=1):
    while case.tasks:
        engine.clock.advance(timedelta(hours=hours))
        case = engine.complete(case.tasks[0].id)
    engine.run_due()
    return case


@pytest.mark.parametrize("role", ["worker", "administrator"])
def test_every_link_that_a_role_sees_opens_and_markup_stays_text(host, engine, role):
    populate(engine, accounts_of(host))
    visitor, seen, queue = Visitor(host, role), set(), [f"{PREFIX}/"]
    while queue:
        page = visitor.open(queue.pop().removeprefix(PREFIX))
        assert MARKUP[:9] not in page.source
        assert not page.root.xpath("//style | //*[@style] | //script[not(@src)]")
        for link in page.root.xpath("//a/@href"):
            assert link.startswith((f"{PREFIX}/", "#")), link
            kind = re.sub(r"\d+", "0", link)
            if kind not in seen and not re.match(f"#|{PREFIX}/api/", link):
                seen.add(kind)
                queue.append(link)
    assert len(seen) > 15


def test_every_page_opens_for_a_history_without_a_diagram(host, kim, engine):
    process = "Bouw & zo 2029 #1?"
    page = kim.open("/import").submit("Preview", log=upload(("log.csv", LOG)))
    assert "Ask · Answer" in page.text
    assert engine.processes.list() == []
    other_node = Browser(mount(engine))
    cookie = kim.client.get_cookie("engine_ext", path=PREFIX)
    other_node.client.set_cookie(cookie.key, cookie.value, path=PREFIX)
    page.visitor = other_node
    page = page.submit("Import", log=upload(("log.csv", LOG)), process="a/b")
    assert (page.status, "Ask · Answer" in page.text) == (422, True)
    page = page.submit("Import", log=upload(("log.csv", LOG)), process=process)
    assert "Imported 3 new cases and 6 events" in page.after_the_work(engine).text

    engine.ppis.define(process, "time", target="P2D")
    engine.models.add(process, data_folder("models") / "permit")
    analysis = engine.analysis.request(process)
    engine.run_due()
    parts = {"process": "Bouw & zo 2029 %231%3F", "case_id": 1, "number": 1, "task": ""}
    parts |= {"analysis_id": analysis.id, "job_id": 1}
    for path in set(page_paths(host.extensions["engine_ext"].app, parts)) - {"/tasks/"}:
        kim.open(path)
    page = kim.open(f"/process/{parts['process']}/experiment/new")
    page.submit("Start the experiment", outside_versions="old, new")
    assert engine.experiments.route(process, "17") in ("old", "new")


def test_markup_in_a_log_stays_text_in_its_preview_map_and_charts(kim, engine):
    row = ",".join([MARKUP, MARKUP, "2029-01-01", MARKUP, MARKUP])
    log = f"case,activity,timestamp,resource,{MARKUP}\n{row}"
    page = kim.open("/import").submit("Preview", log=upload((f"{MARKUP}.csv", log.encode())))
    assert MARKUP in page.text
    shown = page.source
    typed = {"log": upload(("log.csv", log.encode())), "process": MARKUP, "version": MARKUP}
    shown += page.submit("Import", **typed).after_the_work(engine).source
    engine.ppis.define(MARKUP, "time")
    engine.run_due()
    for path in ("/changes", "/cases/1", f"/process/{MARKUP}/mining"):
        page = kim.open(path)
        assert MARKUP in page.text
        shown += page.source
    assert MARKUP[:9] not in shown + kim.open(f"/process/{MARKUP}/ppis?lines=each").source


def test_a_refused_diagram_is_drawn_with_its_problems_marked(kim, engine):
    page = kim.open("/deploy").submit("Deploy", files=upload(gateway("1 +")), label="mine")
    assert (page.status, page.typed("Deploy")["label"]) == (422, "mine")
    assert page.marked(RED) == {"which_fast"}
    page = page.submit("Only check", files=upload(gateway()))
    assert "It is not deployed yet" in page.text
    assert engine.processes.list() == []


def test_versions_side_by_side_show_what_differs(kim, engine):
    engine.deploy(chain("a", "b"), label="A")
    engine.deploy(chain("a", "c"), label="B")
    engine.deploy(gateway("urgent"), label="C")
    engine.deploy(gateway("not urgent"), label="D")
    page = kim.open("/process/p/versions?version=A&other=B")
    assert page.marked(DASHED, 0) == {"b", "a_b", "b_end"}
    assert page.marked(GREEN, 1) == {"c", "a_c", "c_end"}
    assert kim.open("/process/p/versions?version=C&other=D").marked(BLUE) == {"which_fast"}
    finish(engine, engine.start("p"), hours=5)
    assert "5 hours" in kim.open("/process/p/versions?view=time").text
    page.submit("Activate")
    assert engine.processes.get("p").active == "B"


@pytest.mark.parametrize(
    ("file", "steps", "passed"),
    [
        (gateway(), 2, "start start_a a a_which which which_slow slow slow_end end"),
        (
            parallel(),
            2,
            "start start_split split split_left split_right left right left_join right_join "
            "join join_end end",
        ),
        (gateway(), 1, "start start_a a a_which which which_slow"),
    ],
)
def test_a_case_shows_the_way_that_it_took(kim, engine, file, steps, passed):
    engine.deploy(file)
    case = engine.start("p", {"urgent": False})
    for _ in range(steps):
        case = engine.complete(case.tasks[0].id)
    page = kim.open(f"/cases/{case.id}")
    assert page.marked(GREEN) == set(passed.split())
    assert page.marked(BLUE) == {task.element for task in case.tasks}


def test_a_ppi_is_previewed_refused_saved_and_edited_without_loss(kim, engine):
    engine.deploy(chain("a", "b"))
    finish(engine, engine.start("p"), hours=3)
    typed = {"ppi": "wait", "measure": "between", "start": "Task a", "end": "Task b"}
    page = kim.open("/process/p/ppis/define").submit("Save", **typed, target="56")
    assert (page.status, "'56' is no duration" in page.text) == (422, True)
    assert page.typed("Save").items() >= typed.items()
    page = page.submit("Preview", target="PT25H1S", default="90 minutes")
    assert ("1 of 1" in page.text, "3 hours" in page.text) == (True, True)
    assert engine.ppis.list("p") == []
    page.submit("Save")
    [ppi] = engine.ppis.list("p")
    assert (ppi.fixed_target, ppi.default) == (25 * 3600 + 1, 5400)
    kim.open("/process/p/ppis/define?name=wait").submit("Save")
    assert kim.open("/process/p/ppis/define").submit("Save", ppi="wait").status == 409
    assert engine.ppis.list("p") == [ppi]


def test_an_experiment_is_set_up_and_steered(kim, engine):
    engine.deploy(chain("a"), label="A")
    engine.deploy(chain("b"), label="B")
    engine.ppis.define("p", "time")
    engine.ppis.define("p", "rework", element="a", target=1)
    page = kim.open("/process/p/experiment/new").submit("Start the experiment", versions="B")
    assert "at least two versions" in page.text
    typed = {"versions": ["A", "B"], "cap": "20", "guardrails": "rework", "context": "a, b"}
    page = page.submit("Start the experiment", **typed)
    report = engine.experiments.report("p")
    assert (report.cap, report.guardrails, report.context) == (0.2, ["rework"], ["a", "b"])
    finish(engine, engine.start("p"))
    page = page.submit("Pause").submit("Resume").submit("Adjust", cap="50").submit("Stop")
    report = engine.experiments.report("p")
    assert (report.cap, report.status) == (0.5, "stopped")
    page.submit("Promote B")
    assert engine.processes.get("p").active == "B"


def test_saving_the_plan_untouched_changes_nothing(kim, engine):
    engine.deploy(chain("a", "b"))
    plan = engine.adaptations.configure(
        "p",
        variables={"fast": True, "note": "2030-01-31", "list": [1, "x"]},
        priority=3,
        penalty=1234.5,
        effectiveness=(0.85, 0.07),
        threshold=0.6,
        checkpoints=["a", "Task b"],
        lead="PT25H1S",
        timer=False,
    ).plan
    assert "are saved" in kim.open("/process/p/adaptation/plan").submit("Save").text
    assert engine.adaptations.get("p").plan == plan


def test_an_operator_acts_on_a_case_and_finds_it(kim, engine):
    engine.deploy(chain("a"), label="A")
    engine.deploy(chain("a", "b"), label="B")
    page = kim.open("/process/p/start").submit("Start the case", key="K", variables="n = 1")
    assert kim.open("/process/p/start").submit("Start the case", key="K").status == 409
    page = page.submit("Set variables", variables="n = 2\nbroken")
    assert "Line 2 of the variables" in page.text
    assert page.typed("Set variables")["variables"] == "n = 2\nbroken"
    page = page.submit("Set variables", variables="n = 2").submit("Set priority", priority="4")
    page = page.submit("Move").submit("Suspend")
    case = engine.instance(1)
    assert (case.variables, case.priority, case.version) == ({"n": 2}, 4, "B")
    for query, found in {"key=K": 1, "key=1": 1, "variable=n=2": 1, "status=running": 0}.items():
        assert len(kim.open(f"/cases?{query}").root.xpath("//tbody/tr")) == found
    page = page.submit("Resume").submit("Cancel the case")
    assert "cannot be undone" in page.form("Erase")[1].get("data-confirm")
    page.submit("Erase")
    assert engine.cases.search() == []


def test_lists_are_paged(kim, engine):
    engine.deploy(chain("a"))
    keys = {engine.start("p", key=f"K{number}").key for number in range(51)}
    for path in ("/cases?process=p", "/tasks"):
        first = kim.open(path)
        [onward] = first.root.xpath("//a[.='Next']/@href")
        second = kim.open(onward.removeprefix(PREFIX))
        assert sorted(re.findall(r">(K\d+)<", first.source + second.source)) == sorted(keys)
        assert "Next" not in second.text


def test_an_incident_is_mended_from_its_page(kim, engine):
    engine.deploy(gateway())
    case = engine.complete(engine.start("p").tasks[0].id)
    assert "1 open incident" in kim.open("/").text
    assert kim.open(f"/cases/{case.id}").marked(RED) == {"which"}
    page = kim.open("/incidents").submit("Retry")
    assert "failed again" in page.text
    assert "None is open" in page.submit("Set and retry", variables="urgent = True").text
    assert engine.instance(case.id).tasks[0].element == "fast"


def test_a_choice_and_a_message_are_made_from_the_pages(kim, engine):
    wait = '<receiveTask id="paid" messageRef="m"/><exclusiveGateway id="pick"/>'
    paths = ("start > paid > pick > x > end", "pick > y > end")
    engine.deploy(model(ENDS, wait, tasks("x", "y"), *paths, roots='<message id="m" name="fee"/>'))
    kim.open(f"/cases/{engine.start('p').id}").submit("Send", variables="amount = 25")
    page = kim.open(f"/tasks/{engine.instance(1).tasks[0].id}").submit("Take this task")
    page.submit("Give it back").submit("Complete the task", choice="pick_y")
    case = engine.instance(1)
    assert (case.variables, case.tasks[0].element) == ({"amount": 25}, "y")


def test_retention_is_set_only_after_its_toll_was_shown(kim, engine):
    engine.deploy(chain("a"))
    finish(engine, engine.start("p"))
    engine.clock.advance(timedelta(hours=3))
    page = kim.open("/process/p/data").submit("Set the period", period="2 hours")
    assert "This erases 1 case now" in page.text
    page = page.submit("Set the period and erase", period="1 hour")
    assert engine.erasure.retention("p") is None
    page.submit("Set the period and erase")
    assert engine.erasure.retention("p") == timedelta(hours=1)


def test_a_map_says_so_while_an_import_is_being_counted(kim, engine, tmp_path):
    rows = "".join(f"{case},Ask,2029-01-01\n" for case in range(200))
    (tmp_path / "log.csv").write_text(f"case,activity,timestamp\n{rows}")
    engine.imports.add("desk", tmp_path / "log.csv")
    assert "still being counted" in kim.open("/process/desk/mining").text
    engine.run_due()
    assert "still being counted" not in kim.open("/process/desk/mining").text


def test_the_mined_model_is_tuned_and_deployed(kim, engine):
    page = kim.open("/import").submit("Preview", log=upload(("log.csv", LOG)))
    page.submit("Import", log=upload(("log.csv", LOG)), process="desk")
    engine.run_due()
    page = kim.open("/process/desk/mining").submit("Save thresholds", observations="2")
    assert engine.mining.thresholds("desk").observations == 2
    page.submit("Deploy", label="mined")
    assert engine.start("desk").tasks[0].name == "Ask"


def test_no_typing_breaks_a_form_or_a_filter(host, kim, engine):
    parts = populate(engine, accounts_of(host))
    for path in page_paths(host.extensions["engine_ext"].app, parts):
        if path in ("/users", "/password"):  # hashing is slow, and they have tests of their own
            continue
        for form in Page(kim, kim.get(path)).root.xpath("//main//form[@action]"):
            shown = dict(form.form_values())
            names = {each.name for each in form.inputs if each.name} - GUARDS
            for name, bad in product(sorted(names), ["", "9" * 30, "\0", MARKUP]):
                place = "data" if form.method == "POST" else "query_string"
                sent = {place: shown | {name: bad}}
                answer = kim.client.open(form.action, method=form.method, **sent)
                assert answer.status_code < 500, (form.action, name, bad)
                assert MARKUP[:9] not in answer.text, (form.action, name)
