from datetime import date

import numpy as np
import pytest

from engine_ext import InvalidModel
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.ppis import service
from tests.routing.permits import DAY, Office, deploy, diagram


def test_a_summary_by_version_and_period_shows_open_cases(engine):
    deploy(engine)
    days = iter([10, 60, None, 20, 70, 5])
    office = Office(engine, lambda case: (next(days), {}))
    office.run(4, every=10 * DAY, version="A")
    office.run(2, version="B")
    engine.cases.cancel(engine.start("permit", version="B").id)
    office.wait(100 * DAY)

    summary = engine.ppis.summary("permit", "cycle_time", period="month")
    a, b = summary.versions
    assert (a.version, a.cases, a.open, a.measured, a.missed) == ("A", 4, 1, 3, 1)
    assert (a.mean, a.median) == (30 * 86400, 20 * 86400)
    assert a.p90 == pytest.approx(np.quantile([10, 20, 60], 0.9) * 86400)
    assert (b.cases, b.cancelled, b.missed_share) == (3, 1, 0.5)
    assert [(each.period, each.version, each.cases, each.open) for each in summary.periods] == [
        (date(2030, 1, 1), "A", 4, 1),
        (date(2030, 2, 1), "B", 3, 0),
    ]


def test_a_ppi_defined_later_covers_past_and_imported_cases(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "PREVIEW_CASES", 2)
    monkeypatch.setattr(service, "_BATCH", 3)
    rows = [f"{n},Check,2020-01-0{day}T00:00:00Z" for n in range(7) for day in range(1, 2 + n % 2)]
    (log := tmp_path / "log.csv").write_text("\n".join(["case,activity,timestamp", *rows]))
    engine.imports.add("old", log)
    engine.run_due()

    engine.ppis.define("old", "checks", element="Check", target=1)
    assert not engine.ppis.summary("old", "checks").complete
    engine.run_due()
    summary = engine.ppis.summary("old", "checks")
    assert summary.complete
    assert [(v.version, v.measured, v.missed) for v in summary.versions] == [(None, 7, 3)]

    engine.ppis.define("old", "checks", element="Check", target=2)
    engine.run_due()
    assert engine.ppis.summary("old", "checks").versions[0].missed == 0
    engine.ppis.remove("old", "checks")
    engine.run_due()
    assert engine.db.value("SELECT COUNT(*) FROM ppi_values") == 0


def test_a_preview_stores_nothing_and_shows_problems(engine):
    deploy(engine)
    for cost in (10, 30, "much"):
        engine.complete(engine.start("permit").tasks[0].id, {"cost": cost})
    preview = engine.ppis.preview("permit", "cost", measure="variable", better="lower", target=20)
    assert (preview.measured, preview.mean, preview.missed) == (2, 20, 1)
    assert "'much'" in preview.problem
    assert [ppi.name for ppi in engine.ppis.list("permit")] == ["cycle_time"]


def test_a_reported_value_is_taken_once_and_in_time(engine, clock):
    deploy(engine)
    engine.ppis.define("permit", "score", measure="reported", wait="P7D", better="higher")
    prompt, late = (engine.complete(engine.start("permit").tasks[0].id) for _ in range(2))
    engine.run_due()
    clock.advance(7 * DAY)
    for _ in range(2):
        engine.ppis.report(prompt.id, "score", 4)
    with pytest.raises(Conflict, match="already"):
        engine.ppis.report(prompt.id, "score", 5)
    with pytest.raises(InvalidInput, match="not reported"):
        engine.ppis.report(prompt.id, "cycle_time", 5)
    clock.advance(DAY)
    with pytest.raises(Conflict, match="7 days"):
        engine.ppis.report(late.id, "score", 1)
    engine.run_due()
    [figures] = engine.ppis.summary("permit", "score").versions
    assert (figures.cases, figures.measured, figures.mean) == (2, 1, 4)


def test_a_diagrams_ppis_apply_when_it_is_activated(engine):
    engine.deploy(diagram("Review", properties={"ppi.time.target": "P56D"}), label="A")
    engine.deploy(diagram("Review", properties={"ppi.time.target": "P28D"}), label="B")
    assert engine.ppis.get("permit", "time").target == "P56D"
    engine.activate("permit", "B")
    assert engine.ppis.get("permit", "time").target == "P28D"
    with pytest.raises(InvalidModel, match="Did you mean 'Review'"):
        engine.deploy(diagram("Review", properties={"ppi.rework.element": "Reveiw"}))


def test_unknown_names_are_refused(engine):
    deploy(engine)
    with pytest.raises(NotFound, match="no process"):
        engine.ppis.define("permits", "time")
    with pytest.raises(NotFound, match="Its PPIs: cycle_time"):
        engine.ppis.summary("permit", "time")
    with pytest.raises(InvalidInput, match="no task"):
        engine.ppis.define("permit", "wait", start="Review A", end="Decide")
    with pytest.raises(InvalidInput, match="no period"):
        engine.ppis.summary("permit", "cycle_time", period="fortnight")


def test_values_follow_a_posted_case_that_goes_on_after_its_end(engine, clock):
    def figures():
        engine.run_due()
        [found] = engine.ppis.summary("old", "checks").versions
        return found.open, found.mean

    began = clock.now()
    engine.posting.post("old", "1", "Check")
    engine.ppis.define("old", "checks", element="Check")
    clock.advance(2 * DAY)
    engine.posting.post("old", "1", "Decide", end=True)
    assert figures() == (0, 1)
    engine.posting.post("old", "1", "Check", time=began + DAY)
    assert figures() == (0, 2)
    clock.advance(DAY)
    engine.posting.post("old", "1", "Check")
    assert figures() == (1, None)
