"""Where a process's time goes, and what a change would do. It names people, so it is for owners."""

from datetime import date, datetime, time, timedelta

from flask import redirect, render_template, request, url_for
from msgspec.structs import replace
from werkzeug import Response

from engine_ext.analysis import CaseFilter, OfficeChange, TimeReport
from engine_ext.analysis.html_report import templates, time_parts, trend_chart
from engine_ext.analysis.live.questions import Question
from engine_ext.analysis.live.store import Analysis
from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import located
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("analysis", __name__)

ANALYSIS = f"{PROCESS}/analysis/<int:analysis_id>"


@pages.show(f"{PROCESS}/analysis", "owner")
def latest(process: str) -> str:
    reports = (each for each in engine.analysis.list(process) if each.question.kind == "report")
    if newest := next(reports, None):
        return show(process, newest.id)
    ppi = next(iter(_ppis_with_targets(process)), None)
    return _page(process, None, Question(version=engine.analysis.usual_version(process), ppi=ppi))


@pages.show(ANALYSIS, "owner")
def show(process: str, analysis_id: int) -> str:
    analysis = engine.analysis.get(process, analysis_id)
    return _page(process, analysis, analysis.question)


@pages.show(f"{PROCESS}/analysis/report.css", "owner")
def styles(process: str) -> Response:
    """The printed report's own, confined to the parts of the page that show its sections."""
    printed = templates().get_template("report.css").render()
    return Response(render_template("analysis.css", printed=printed), mimetype="text/css")


@pages.change(f"{PROCESS}/analysis", "owner", latest)
def ask(process: str) -> Response:
    only = typed_filter()
    version, ppi, zone = forms.chosen("version"), forms.chosen("ppi"), forms.text("timezone")
    return _request(process, Question("report", version, only or None, ppi, zone))


@pages.change(f"{ANALYSIS}/whatif", "owner", show)
def what_if(process: str, analysis_id: int) -> Response:
    """Asks about the cases of the analysis on whose page the form stood."""
    about = engine.analysis.get(process, analysis_id).question
    task, factor = forms.chosen("task"), _factor("time", "The task's time")
    if (task is None) != (factor is None):
        raise InvalidInput("To change a task's time, give both the task and the per cent.")
    if len(parallel := _given("parallel")) == 1:
        raise InvalidInput("Tick two or more tasks to run in parallel.")
    arrivals = _factor("arrivals", "The arrivals")
    change = OfficeChange(
        hire=_given("hire"),
        without=_given("without"),
        arrivals=1 if arrivals is None else arrivals,
        time={} if task is None or factor is None else {task: factor},
        parallel=parallel,
        skip=_given("skip"),
    )
    if not change.arguments:
        raise InvalidInput("Choose at least one change to try.")
    return _request(process, replace(about, kind="whatif", ppi=None, change=change))


@pages.change(f"{ANALYSIS}/cancel", "owner", show)
def cancel(process: str, analysis_id: int) -> str:
    engine.analysis.cancel(process, analysis_id, by=user_name())
    return "The analysis is cancelled."


def typed_filter() -> CaseFilter:
    return CaseFilter(
        min_duration=_length("min_duration", "The shortest duration"),
        max_duration=_length("max_duration", "The longest duration"),
        having=_given("having"),
        not_having=_given("not_having"),
        attribute=tuple(filter(None, map(str.strip, (forms.text("attribute") or "").split("\n")))),
        since=_day("since"),
        before=_day("before"),
    )


def _request(process: str, question: Question) -> Response:
    analysis = engine.analysis.request(process, question, by=user_name())
    return redirect(url_for(".show", process=process, analysis_id=analysis.id))


def _page(process: str, analysis: Analysis | None, question: Question) -> str:
    others = engine.analysis.list(process)
    report = analysis.answer.report if analysis and analysis.answer else None
    behind = report or (_report_behind(question, others) if question.change else None)
    return process_page(
        "analysis.html",
        process,
        analysis=analysis,
        question=question,
        only=question.only or CaseFilter(),
        others=others,
        has_history=engine.log.has_activities(process),
        labels=engine.log.versions_with_cases(process),
        ppis=_ppis_with_targets(process),
        sections=templates().get_template("sections.html").module,
        parts=report and time_parts(report),
        trend=report and trend_chart(report),
        **(_choices(behind) if behind else {}),
    )


def _report_behind(what_if: Question, analyses: list[Analysis]) -> TimeReport | None:
    """The latest on the same cases."""
    for each in analyses:
        if each.question.kind == "report" and each.question.selection == what_if.selection:
            answer = engine.analysis.get(each.process, each.id).answer
            if answer and answer.report:
                return answer.report
    return None


def _choices(report: TimeReport) -> dict[str, list[str]]:
    """For the what-if form."""
    left = {name for team in report.teams for name in team.left}
    queueing = (team for team in report.teams if team.load is not None)
    return {
        "people": sorted({name for team in queueing for name in team.members} - left),
        "tasks": list(dict.fromkeys(name for path in report.variants for name in path.activities)),
    }


def _ppis_with_targets(process: str) -> list[str]:
    return [ppi.name for ppi in engine.ppis.list(process) if ppi.target is not None]


def _given(name: str) -> tuple[str, ...]:
    return tuple(filter(str.strip, request.values.getlist(name)))


def _factor(name: str, label: str) -> float | None:
    """Of a field that is typed as a change in per cent."""
    change = forms.number(name, label)
    return None if change is None else (100 + change) / 100


def _length(name: str, label: str) -> timedelta | None:
    with located(label):
        return parse_duration(typed) if (typed := forms.text(name)) else None


def _day(name: str) -> datetime | None:
    """Its beginning, in the office's time zone."""
    if (typed := forms.text(name)) is None:
        return None
    try:
        return datetime.combine(date.fromisoformat(typed), time())
    except ValueError:
        raise InvalidInput(f"Write the day {typed!r:.40} like 2030-01-31.") from None
