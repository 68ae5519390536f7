"""The flags, reading and tables that `train`, `predict` and `evaluate` share."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from engine_ext.cli.options import console, option_group, print_table, progress
from engine_ext.core.durations import format_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.text import listed, percent, span
from engine_ext.logs import LogOptions, read_log
from engine_ext.logs.times import TimeReader
from engine_ext.prediction.card import Evaluation
from engine_ext.prediction.model import Model
from engine_ext.prediction.policies import Costs
from engine_ext.prediction.respelling import Respeller


def _effectiveness(text: str) -> tuple[float, float]:
    first, _, last = text.partition(":")
    try:
        return float(first), float(last or first)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not like 0.9:0.5 or 0.8.") from None


cost_options = option_group(
    "costs",
    dict,
    Costs.__struct_fields__,
    click.option("--adaptation-cost", "adaptation", type=float, help="What one adaptation costs."),
    click.option("--penalty", type=float, help="What one violation costs."),
    click.option(
        "--effectiveness",
        type=_effectiveness,
        metavar="FIRST:LAST",
        help="The chance that adapting works, at a case's first checkpoint and at its last.",
    ),
)


def read_moment(text: str, options: LogOptions) -> datetime:
    """The value of `--as-of`, read as the log's own times are."""
    if text.strip().lower() == "now":
        return datetime.now(UTC)
    try:
        return TimeReader(options.zone(), options.day_first, options.date_format).timestamp(
            text.strip()
        )
    except ValueError:
        raise InvalidInput(
            f"--as-of {text[:80]!r} is no time, or could be two. "
            "Write it as 2030-01-31, 2030-01-31T09:00:00Z or now."
        ) from None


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
            click.echo(f"Note: {what}: {listed(sorted(names), 10)}", err=True)


def print_summary(report: Evaluation) -> None:
    qualities = {"before the outcome shows": report.open, "all": report.pooled}
    print_table(
        f"Quality on {report.cases:,} cases, {report.violations:,} of them violations",
        ("Checkpoints", "Count", "AUC", "MCC", "MCC of the vote", "Brier"),
        [(name, q.count, q.auc, q.mcc, q.vote_mcc, q.brier) for name, q in qualities.items()],
    )
    if report.by_age:
        print_table(
            "Open cases by age: the Brier score beside the plain rate's (lower is better)",
            ("Age up to", "Count", "Violations", "Brier", "Plain rate"),
            [
                (span(q.to_seconds), q.count, percent(q.violation_rate), q.brier, q.plain_brier)
                for q in report.by_age
            ],
        )
    say = console().print
    say(f"\nCalibration error: {report.calibration_error:.3f}")
    say(f"Next activity: right {percent(report.next_activity_accuracy)} of the time")
    if remaining := report.remaining_time:
        error = format_duration(timedelta(seconds=remaining.error_seconds))
        say(f"Remaining time: off by {error} on average")
        say(f"Its 80% interval: holds {percent(remaining.coverage)} of the time")
    costs = report.costs.costs
    print_table(
        f"Cost per case: penalty {costs.penalty:g}, adaptation {costs.adaptation:g}, "
        f"effectiveness {costs.effectiveness[0]:g} to {costs.effectiveness[1]:g}",
        ("Policy", "Cost", "Alarm on"),
        [(policy.name, policy.cost, policy.rule) for policy in report.costs.policies],
    )
