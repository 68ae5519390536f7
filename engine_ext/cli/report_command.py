from pathlib import Path

import click

from engine_ext.analysis import CaseFilter, LogAnalysis, Suggestions, TimeReport
from engine_ext.analysis.waits import WaitTotal
from engine_ext.cli.analysis_common import analyse
from engine_ext.cli.case_options import case_filter_options
from engine_ext.cli.log_commands import INPUT, check_outputs, print_notes, print_top
from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import OUTPUT, console, json_option, print_json, progress
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted, listed, or_dash, percent, span
from engine_ext.logs import LogOptions
from engine_ext.logs.writing import replacing
from engine_ext.prediction.violation import Violation

_ROWS = 10
_percent, _span = or_dash(percent), or_dash(span)


@click.command("report")
@click.argument("log", type=INPUT)
@click.option("--html", type=OUTPUT, help="Write a printable report, with proposals.")
@click.option(
    "--violation",
    help="What counts as a miss, such as 'duration > P30D'. By default, the slowest quarter.",
)
@case_filter_options
@log_options
@json_option
def command(
    log: Path,
    html: Path | None,
    violation: str | None,
    only: CaseFilter,
    options: LogOptions,
    as_json: bool,
) -> None:
    """Show where the time goes in LOG: waits, teams, rework, variants and causes."""
    check_outputs([html], inputs=[log])
    target = None if violation is None else Violation.parse(violation)
    analysis = analyse(log, options, only)
    with progress("Analysing") as share:
        report = analysis.report(target, share)
    if html:
        from engine_ext.analysis.html_report import report_html

        page = report_html(report, analysis.time_map(), _suggestions(analysis), log.name)
        with replacing(html) as file:
            file.write(page.encode())
    if as_json:
        print_json(report)
    else:
        _print(report)


def _suggestions(analysis: LogAnalysis) -> Suggestions | str:
    with progress("Trying changes") as share:
        try:
            return analysis.suggest(progress=share)
        except InvalidInput as reason:
            return str(reason)


def _print(report: TimeReport) -> None:
    overview = report.overview
    console().print(
        f"{counted(overview.cases, 'case')}, {overview.finished:,} finished. Duration: median "
        f"{_span(overview.median_seconds)}, mean {_span(overview.mean_seconds)}. "
        f"Missed ({overview.target}): {overview.missed:,} of {overview.judged:,}."
    )
    waits = [
        (
            *(wait.source, wait.target, wait.count, span(wait.median_seconds), percent(wait.share)),
            _mostly(wait),
        )
        for wait in report.waits
        if wait.total_seconds
    ]
    print_top("Waits", ["After", "Before", "Times", "Median", "Share", "Mostly"], waits, _ROWS)
    work = [(w.activity, w.count, span(w.median_seconds), percent(w.share)) for w in report.work]
    print_top("Work", ["Task", "Times", "Median", "Share"], work, _ROWS // 2)
    teams = [
        (listed(t.members, 4), listed(t.activities, 2), _percent(t.load), t.capacity)
        for t in report.teams
    ]
    print_top("Teams", ["People", "Tasks", "Load", "Capacity"], teams, _ROWS)
    loops = [(o.source, o.target, o.cases, o.rounds, percent(o.share)) for o in report.loops]
    print_top("Rework", ["After", "Back to", "Cases", "Rounds", "Share"], loops, _ROWS // 2)
    variants = [
        (listed(v.activities, 6), v.cases, span(v.median_seconds), _percent(v.missed_share))
        for v in report.variants
    ]
    print_top("Variants", ["Path", "Cases", "Median", "Missed"], variants, _ROWS // 2)
    causes = [
        (c.summary, c.cases, percent(c.missed_share), percent(c.other_missed_share))
        for c in report.causes
    ]
    print_top("What goes with a miss", ["Cases in which", "Cases", "Missed", "Others"], causes)
    if not overview.can_show_causes:
        console().print("\nToo few cases have missed the target, or met it, to show causes.")
    elif not causes:
        console().print("\nNo attribute, step or person goes with a miss beyond chance.")
    print_notes(report.notes)


def _mostly(wait: WaitTotal) -> str:
    parts = {
        "queue": wait.queue_seconds,
        "off hours": wait.off_hours_seconds,
        "outside": wait.outside_seconds,
        "unknown": wait.unknown_seconds,
    }
    return max(parts, key=parts.__getitem__)
