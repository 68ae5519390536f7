from pathlib import Path
from typing import Any

import click

from engine_ext.analysis import CaseFilter, OfficeChange, WhatIf
from engine_ext.analysis.wording import span_range
from engine_ext.cli.analysis_common import analyse
from engine_ext.cli.case_options import case_filter_options
from engine_ext.cli.log_commands import INPUT, print_notes
from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import (
    console,
    json_option,
    option_group,
    print_json,
    print_table,
    progress,
)
from engine_ext.core.text import span
from engine_ext.logs import LogOptions


def _task_factor(text: str) -> tuple[str, float]:
    task, _, factor = text.rpartition("=")
    try:
        if task:
            return task.strip(), float(factor)
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not like 'Check form=0.5'.")


def _change(time: tuple[tuple[str, float], ...], **others: Any) -> OfficeChange:
    if len(dict(time)) < len(time):
        raise click.UsageError("--time names the same task twice.")
    return OfficeChange(time=dict(time), **others)


_change_options = option_group(
    "change",
    _change,
    OfficeChange.__struct_fields__,
    click.option("--hire", multiple=True, metavar="PERSON", help="Add one more person like this."),
    click.option("--without", multiple=True, metavar="PERSON", help="Do without this person."),
    click.option("--arrivals", type=float, metavar="FACTOR", help="So many times as many cases."),
    click.option(
        "--time",
        multiple=True,
        type=_task_factor,
        metavar="TASK=FACTOR",
        help="This task takes so many times as long.",
    ),
    click.option("--parallel", multiple=True, metavar="TASK", help="Run these side by side."),
    click.option("--order", multiple=True, metavar="TASK", help="Run these checks in this order."),
    click.option("--skip", multiple=True, metavar="TASK", help="Drop this task."),
)


@click.command("whatif")
@click.argument("log", type=INPUT)
@_change_options
@click.option(
    "--cases", type=click.IntRange(1), help="The cases in a run. By default, as many as in LOG."
)
@case_filter_options
@log_options
@json_option
def command(
    log: Path,
    change: OfficeChange,
    cases: int | None,
    only: CaseFilter,
    options: LogOptions,
    as_json: bool,
) -> None:
    """Replay the office behind LOG with a change, and compare how long cases take."""
    analysis = analyse(log, options, only)
    with progress("Replaying") as share:
        answer = analysis.what_if(change, cases, share)
    if as_json:
        print_json(answer)
    else:
        _print(answer)


def _print(answer: WhatIf) -> None:
    console().print(f"{answer.summary}.\n{answer.conclusion}\n")
    rows = [
        (
            name,
            span(outlook.mean_seconds),
            span_range(outlook.low, outlook.high),
            span(outlook.median_seconds),
            span(outlook.p90_seconds),
            f"{outlook.loads[0].load:.0%}" if outlook.loads else None,
        )
        for name, outlook in (("Now", answer.baseline), ("Changed", answer.changed))
    ]
    print_table("", ["", "Mean", "95% interval", "Median", "90% within", "Top load"], rows)
    print_notes(answer.notes)
