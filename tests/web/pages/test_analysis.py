"""Reports, what-ifs and proposals, in the API and on the pages."""

from datetime import datetime, timedelta

import pytest
from msgspec import to_builtins

from engine_ext.analysis import CaseFilter, OfficeChange
from engine_ext.analysis.live.questions import Question
from tests.analysis.histories import PARALLEL, answered, cases, fill, permit
from tests.web.clients import Api
from tests.web.populated import MARKUP
from tests.web.visitors import Page, Visitor

ANALYSES = "/processes/p/analyses"
START = "Deploy and start the experiment"


@pytest.fixture
def engine(scratch_engine):
    fill(scratch_engine)
    return scratch_engine


@pytest.fixture
def olga(host):
    return Visitor(host, "owner")


def test_the_api_leads_from_a_question_to_an_experiment(api, engine):
    def answer(kind, **question):
        asked = api(f"POST {ANALYSES}/{kind}", question, status=202)
        assert (asked["status"], asked["answer"]) == ("queued", None)
        assert "not finished" in api.refusal(f"GET {ANALYSES}/{asked['id']}/html", status=409)
        engine.run_due()
        return asked["id"], api(f"GET {ANALYSES}/{asked['id']}")["answer"]

    number, found = answer("report", only={"min_duration": "PT30H"}, ppi="time")
    assert found["report"]["overview"]["missed"] == found["report"]["overview"]["cases"] == 20
    download = api.send(f"GET {ANALYSES}/{number}/html")
    assert download.headers["Content-Disposition"] == f"attachment; filename=p-report-{number}.html"
    assert download.text == engine.analysis.html("p", number)

    _, found = answer("whatif", change={"skip": ["Decide"]})
    same = engine.analysis.what_if("p", OfficeChange(skip=("Decide",)))
    assert found["whatif"] == to_builtins(same)
    assert found["whatif"]["difference"]["mean_seconds"] == pytest.approx(-2 * 3600, rel=0.01)
    assert "hyre" in api.refusal(f"POST {ANALYSES}/whatif", {"change": {"hyre": ["Ingrid"]}})
    assert "havng" in api.refusal(f"POST {ANALYSES}/report", {"only": {"havng": ["Decide"]}})

    number, found = answer("suggest")
    best, address = found["suggestions"]["proposals"][0], f"POST {ANALYSES}/{number}/proposals/1"
    assert best["change"] == PARALLEL
    assert best["questions"][0] in api.refusal(f"{address}/deploy")
    confirmed = {"confirmed": best["questions"]}
    assert api(f"{address}/deploy", confirmed, status=201)["label"] == "v2"
    report = api(f"{address}/experiment", confirmed, status=201)
    assert [version["label"] for version in report["versions"]] == ["A", "v2"]
    assert report["ppis"] == {"time": 1}


def test_only_owners_see_answers(host, engine):
    number = answered(engine).id
    worker, viewer = Api(host, "worker"), Visitor(host, "viewer")
    for path in ("", f"/{number}", f"/{number}/html"):
        worker.refusal(f"GET {ANALYSES}{path}", status=403)
    for path in ("", f"/{number}", f"/{number}/proposals/1"):
        assert viewer.get(f"/process/p/analysis{path}").status_code == 403
    assert "Analysis" not in viewer.open("/process/p/versions").text


def test_a_process_without_cases_says_what_it_needs(olga, scratch_engine):
    scratch_engine.deploy(permit())
    assert "There is no history to analyse yet" in olga.open("/process/p/analysis").text


def test_the_page_asks_shows_progress_and_keeps_the_filter(olga, engine):
    first = olga.open("/process/p/analysis")
    assert "like 2030-01-31" in first.submit("Analyse", since="soon").text
    typed = {"since": "2029-10-11", "max_duration": "3 days", "having": "Decide"}
    typed |= {"attribute": "region=Here|Overthere\nregion!=Mars", "timezone": "Asia/Tokyo"}
    assert "waits for a worker" in first.submit("Analyse", **typed).text
    engine.run_due()

    page = olga.open("/process/p/analysis")
    assert "50 cases (with Decide" in page.text
    assert "region is Overthere" in page.text
    assert page.typed("Analyse").items() >= {**typed, "ppi": "time"}.items()

    assert "at least one change" in page.submit("Try it").text
    assert "both the task and" in page.submit("Try it", time="-50").text
    page.submit("Try it", task="Inspect", time="-50")
    engine.run_due()
    asked = engine.analysis.list("p")[0]
    assert asked.question.change == OfficeChange(time={"Inspect": 0.5})
    assert asked.question.only == CaseFilter(
        max_duration=timedelta(days=3),
        having=("Decide",),
        attribute=("region=Here|Overthere", "region!=Mars"),
        since=datetime(2029, 10, 11),
    )
    page = olga.open(f"/process/p/analysis/{asked.id}")
    assert engine.analysis.get("p", asked.id).answer.whatif.conclusion in page.text
    assert "was cancelled" in page.submit("Try it", skip="Decide").submit("Cancel").text


def test_markup_in_the_history_stays_text(olga, scratch_engine):
    log = list(cases(region=MARKUP))
    for trace in log:
        trace.events[0].activity = trace.events[0].participant = MARKUP
    name, bpmn = permit()
    escaped = MARKUP.replace("&", "&amp;").replace("<", "&lt;").replace('"', "&quot;")
    scratch_engine.deploy((name, bpmn.replace(b"Inspect", escaped.encode())), label=MARKUP)
    scratch_engine.imports.add("p", log)
    number = answered(scratch_engine).id
    olga.open("/process/p/analysis").submit("Try it", skip=MARKUP)
    scratch_engine.run_due()
    for path in (number, f"{number}/proposals/1", number + 1):
        page = olga.open(f"/process/p/analysis/{path}")
        assert MARKUP in page.text
        assert MARKUP[:9] not in page.source


def test_the_owner_sees_the_difference_answers_and_starts_the_experiment(olga, engine):
    done = answered(engine)
    best = done.answer.suggestions.proposals[0]
    [link] = olga.open("/process/p/analysis").root.xpath("//a[.='See the change']/@href")[:1]
    page = Page(olga, olga.client.get(link))
    assert f"{best.experiment.cases} cases at the past rate" in page.text
    assert "inspect_to_consult" in page.source
    assert best.questions[0] in page.submit(START).root.find(".//*[@role='alert']").text
    assert len(engine.versions.list("p")) == 1

    assert "the experiment has started" in page.submit(START, confirmed="0", cap="20").text
    report = engine.experiments.report("p")
    assert (report.cap, report.ppis, report.versions[1].label) == (0.2, {"time": 1}, "v2")
    assert page.submit(START, confirmed="0").status == 409
    assert "Another experiment is under way" in Page(olga, olga.client.get(link)).text


def test_a_form_from_an_old_tab_acts_on_what_it_showed_or_refuses(olga, engine):
    path = f"/process/p/analysis/{answered(engine).id}/proposals/1"
    old = olga.open(path)
    engine.ppis.define("p", "time", measure="duration", better="higher")
    refused = old.submit(START, confirmed="0")
    assert (refused.status, "confirmed" in refused.typed(START)) == (409, False)

    old = olga.open(path)
    engine.activate("p", engine.deploy(permit("Grant"), label="B").label)
    assert "B is the active one" in old.submit(START, confirmed="0").text
    engine.imports.add("p", cases(30, "B"), version="B")
    assert "Grant" in answered(engine, Question(version="B")).answer.suggestions.proposals[0].bpmn
    old.submit("Only deploy", confirmed="0", label="from A")
    assert b"Decide" in engine.versions.diagram("p", "from A")

    engine.erasure.erase(engine.cases.by_key("p", "case-0").id)
    assert old.submit("Only deploy", confirmed="0", label="late").status == 404
    assert (len(engine.versions.list("p")), engine.experiments.list("p")) == (3, [])
