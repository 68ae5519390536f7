from pathlib import Path
from typing import Any, get_args

import click

from engine_ext.cli.engines import open_existing
from engine_ext.cli.options import OUTPUT, database_option, json_option, print_result, progress
from engine_ext.core.events import Status


@click.command("export")
@click.argument("file", type=OUTPUT)
@click.option("--process", required=True, help="The process whose history is written.")
@click.option("--version", help="Only the cases of this version.")
@click.option("--status", type=click.Choice(get_args(Status)), help="Only such cases.")
@database_option
@json_option
def command(file: Path, process: str, database: str, as_json: bool, **filters: Any) -> None:
    """Write the history of a process to FILE: .xes or .csv, with .gz after it to compress."""
    with open_existing(database) as engine, progress("Exporting") as report:
        written = engine.exports.write(process, file, progress=report, **filters)
    sentence = f"Wrote {file}. Cases: {written.cases:,}. Events: {written.events:,}."
    if written.left_out:
        sentence += f" Cases left out, as they have no activity: {written.left_out:,}."
    print_result(written, sentence, as_json)
