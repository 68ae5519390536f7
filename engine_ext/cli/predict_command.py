import csv
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import click
import msgspec
from msgspec.structs import replace

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import PATH, json_option
from engine_ext.cli.prediction_common import cost_options, read_for
from engine_ext.core.events import Trace
from engine_ext.logs import LogOptions
from engine_ext.logs.spelling import guard
from engine_ext.prediction.model import Model, Prediction
from engine_ext.prediction.policies import Policy

_HEADER = "case,checkpoint,probability,reliability,alarm,next_activity,remaining_seconds"
Row = tuple[list[Any], Prediction]  # the cells under the header, and what they come from


@click.command("predict")
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("log", type=PATH)
@cost_options
@log_options
@json_option
def command(
    folder: Path, log: Path, costs: dict[str, Any], options: LogOptions, as_json: bool
) -> None:
    """Score every event of a log with a model, as CSV on standard output.

    A case has at most one alarm. Costs that are not given are the model's.
    """
    model = Model.load(folder)
    policy = model.tune(replace(model.card.costs, **costs)) if costs else model.policy
    # Held back until the whole log is read, so that a bad file leaves no half result.
    with TemporaryFile("w+", encoding="utf-8", newline="") as held:
        rows = _rows(model, policy, read_for(model, log, options))
        (_write_json if as_json else _write_csv)(rows, held)
        held.seek(0)
        sys.stdout.buffer.writelines(map(str.encode, held))


def _rows(model: Model, policy: Policy, traces: Iterable[Trace]) -> Iterator[Row]:
    for trace, predictions in model.predict(traces):
        first_alarm = next((each for each in predictions if each.alarms(policy)), None)
        for each in predictions:
            cells = [
                trace.case,
                each.checkpoint,
                round(each.probability, 6),
                round(each.reliability, 6),
                int(each is first_alarm),
                each.next_activities[0][0],
                None if each.remaining_seconds is None else round(each.remaining_seconds),
            ]
            yield cells, each


def _write_csv(rows: Iterable[Row], out: IO[str]) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(_HEADER.split(","))
    for cells, _ in rows:
        cells[0], cells[5] = guard(cells[0]), guard(cells[5])
        writer.writerow(cells)


def _write_json(rows: Iterable[Row], out: IO[str]) -> None:
    out.write("[")
    for number, (cells, prediction) in enumerate(rows):
        fields = dict(zip(_HEADER.split(","), cells, strict=True))
        fields["majority"] = prediction.majority
        fields["next_activities"] = dict(prediction.next_activities)
        fields["remaining_interval"] = prediction.remaining_interval
        out.write(f"{',' * bool(number)}\n{msgspec.json.encode(fields).decode()}")
    out.write("\n]\n")
