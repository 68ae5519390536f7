"""The flags, reading and tables that `train`, `predict` and `evaluate` share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.table import Table

from engine_ext.cli.options import console, progress
from engine_ext.core.durations import format_duration
from engine_ext.core.events import Trace
from engine_ext.logs import LogOptions, read_log
from engine_ext.prediction.card import Report
from engine_ext.prediction.model import Model
from engine_ext.prediction.respelling import Respeller


def _effectiveness(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[float, float] | None:
    if text is None:
        return None
    first, _, last = text.partition(":")
    try:
        return float(first), float(last or first)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not like 0.9:0.5 or 0.8.") from None


def cost_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes the flags that were given as `costs`, a dict of `Costs` fields."""

    @click.option("--adaptation-cost", "adaptation", type=float, help="What one adaptation costs.")
    @click.option("--penalty", type=float, help="What one violation costs.")
    @click.option(
        "--effectiveness",
        callback=_effectiveness,
        metavar="FIRST:LAST",
        help="The chance that adapting works, at a case's first checkpoint and at its last.",
    )
    @wraps(command)
    def with_costs(*arguments: Any, **flags: Any) -> Any:
        given = {name: flags.pop(name) for name in ("adaptation", "penalty", "effectiveness")}
        costs = {name: value for name, value in given.items() if value is not None}
        return command(*arguments, costs=costs, **flags)

    return with_costs


def read_for(model: Model, log: Path, options: LogOptions) -> Iterator[Trace]:
    """The log's cases in the model's spelling. Says on standard error where the two differ."""
    respeller = Respeller(model)
    with progress("Reading") as report:
        yield from respeller.respell(read_log(log, options, progress=report))
    gaps = {
        "variables of the model that the log lacks": respeller.absent_variables,
        "activities that the model does not know": respeller.unknown_activities,
    }
    for what, names in gaps.items():
        if names:
            shown = ", ".join(sorted(names)[:10]) + ", …" * (len(names) > 10)
            click.echo(f"Note: {what}: {shown}", err=True)


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*(_cell(value) for value in row))
    console().print(f"\n{title}", table)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}" if abs(value) < 100 else f"{value:,.0f}"
    return "–" if value is None else str(value)


def print_summary(report: Report) -> None:
    qualities = {"before the outcome shows": report.open, "all": report.pooled}
    print_table(
        f"Quality on {report.cases:,} cases, {report.violations:,} of them violations",
        ("Checkpoints", "Count", "AUC", "MCC", "MCC of the vote", "Brier"),
        [(name, q.count, q.auc, q.mcc, q.vote_mcc, q.brier) for name, q in qualities.items()],
    )
    say = console().print
    say(f"\nCalibration error: {report.calibration_error:.3f}")
    say(f"Next activity: right {report.next_activity_accuracy:.1%} of the time")
    if remaining := report.remaining_time:
        error = format_duration(timedelta(seconds=remaining.error_seconds))
        say(f"Remaining time: off by {error} on average")
        say(f"Its 80% interval: holds {remaining.coverage:.0%} of the time")
    costs = report.costs.costs
    print_table(
        f"Cost per case: penalty {costs.penalty:g}, adaptation {costs.adaptation:g}, "
        f"effectiveness {costs.effectiveness[0]:g} to {costs.effectiveness[1]:g}",
        ("Policy", "Cost", "Alarm on"),
        [(policy.name, policy.cost, policy.rule) for policy in report.costs.policies],
    )
