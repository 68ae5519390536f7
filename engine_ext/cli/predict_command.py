import csv
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import click
import msgspec
from msgspec.structs import replace

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import PATH, json_option, progress
from engine_ext.cli.prediction_common import cost_options, read_for, read_moment
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.logs import LogOptions
from engine_ext.logs.spelling import guard
from engine_ext.prediction import moments
from engine_ext.prediction.model import Model
from engine_ext.prediction.policies import Policy
from engine_ext.prediction.reasons import explain
from engine_ext.prediction.truth import finished

_HEADER = "case,checkpoint,probability,reliability,alarm,next_activity,remaining_seconds"
_AS_OF_HEADER = "case,probability,expected_end,reasons"
Row = dict[str, Any]  # the columns of the header, and more that only JSON shows


@click.command("predict")
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("log", type=PATH)
@click.option(
    "--as-of",
    metavar="TIME",
    help="Write one row for each case that is open at this time, or 'now', with its reasons.",
)
@cost_options
@log_options
@json_option
def command(
    folder: Path,
    log: Path,
    as_of: str | None,
    costs: dict[str, Any],
    options: LogOptions,
    as_json: bool,
) -> None:
    """Score a log's events, or the cases that are open at a time, as CSV on standard output.

    A case has at most one alarm. Costs that are not given are the model's.
    """
    model = Model.load(folder)
    if as_of is None:
        policy = model.tune(replace(model.card.costs, **costs)) if costs else model.policy
        header, rows = _HEADER, _rows(model, policy, read_for(model, log, options))
    elif costs:
        raise click.UsageError("Costs decide alarms, and --as-of writes none. Leave one out.")
    else:
        now = read_moment(as_of, options)
        header = _AS_OF_HEADER
        rows = _rows_as_of(model, _open_at(model, read_for(model, log, options), now), now)
    # Held back until the whole log is read, so that a bad file leaves no half result.
    with TemporaryFile("w+", encoding="utf-8", newline="") as held:
        if as_json:
            _write_json(rows, held)
        else:
            _write_csv(header.split(","), rows, held)
        held.seek(0)
        sys.stdout.buffer.writelines(map(str.encode, held))


def _rows(model: Model, policy: Policy, traces: Iterable[Trace]) -> Iterator[Row]:
    for trace, predictions in model.predict(traces):
        first_alarm = next((each for each in predictions if each.alarms(policy)), None)
        for each in predictions:
            seconds = each.remaining_seconds
            yield {
                "case": trace.case,
                "checkpoint": each.checkpoint,
                "probability": round(each.probability, 6),
                "reliability": round(each.reliability, 6),
                "alarm": int(each is first_alarm),
                "next_activity": each.next_activities[0][0],
                "remaining_seconds": None if seconds is None else round(seconds),
                "majority": each.majority,
                "next_activities": dict(each.next_activities),
                "remaining_interval": each.remaining_interval,
            }


def _open_at(model: Model, traces: Iterable[Trace], now: datetime) -> list[Trace]:
    """A log that says of no case that it is open may still be one of running cases."""
    found, stopped_midway, ends = [], [], set(model.inputs.habits.ends)
    for trace in traces:
        if trace.started is None:
            raise InvalidInput(f"--as-of needs times, and case {trace.case} has none.")
        if (then := moments.as_of(trace, now)) and moments.is_open(then):
            found.append(then)
        elif ends and then and finished(then) and _last_activity(then) not in ends:
            stopped_midway.append(replace(then, ended=None, status="running"))
    if not found:
        said = f"the log shows no case as open at {now.isoformat()}"
        if stopped_midway:
            said += ", so those count as open whose last activity ended no case in training"
        click.echo(f"Note: {said}. Name the activities that end a case with --end.", err=True)
    return found or stopped_midway


def _last_activity(trace: Trace) -> str | None:
    return next((event.activity for event in reversed(trace.activities)), None)


def _rows_as_of(model: Model, traces: list[Trace], now: datetime) -> Iterator[Row]:
    with progress("Scoring") as report:
        for done, (trace, _, outlook) in enumerate(model.latest(traces)):
            report(done / len(traces))
            estimate = outlook and outlook.at(now)
            end, interval = estimate and estimate.expected_end, estimate and estimate.end_interval
            yield {
                "case": trace.case,
                "probability": estimate and round(estimate.probability, 4),
                "expected_end": end and _whole_seconds(end),
                "reasons": [reason.text for reason in explain(model, trace, now)],
                "end_interval": interval and [_whole_seconds(each) for each in interval],
            }


def _whole_seconds(moment: datetime) -> str:
    """Rounded up, so that it stays in the future."""
    return (moment + timedelta(microseconds=-moment.microsecond % 10**6)).isoformat()


def _write_csv(header: list[str], rows: Iterable[Row], out: IO[str]) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        cells = (" | ".join(row[name]) if name == "reasons" else row[name] for name in header)
        writer.writerow(guard(cell) if isinstance(cell, str) else cell for cell in cells)


def _write_json(rows: Iterable[Row], out: IO[str]) -> None:
    out.write("[")
    for number, row in enumerate(rows):
        out.write(f"{',' * bool(number)}\n{msgspec.json.encode(row).decode()}")
    out.write("\n]\n")
