from pathlib import Path
from typing import Any

import click

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import PATH, database_option, json_option, print_result, progress
from engine_ext.engine import Engine


@click.command("import")
@click.argument("log", type=PATH)
@click.option("--process", required=True, help="The process, which need not exist yet.")
@click.option("--version", help="The label of the version that the cases ran on.")
@click.option("--key-prefix", default="", help="Sets these cases apart from others with their ids.")
@log_options
@database_option
@json_option
def command(log: Path, process: str, database: str, as_json: bool, **settings: Any) -> None:
    """Make LOG (XES, CSV or xlsx) the history of a process. What it has already is skipped."""
    with Engine(database) as engine, progress("Importing") as report:
        result = engine.imports.add(process, log, progress=report, **settings)
    sentence = (
        f"Added {result.events:,} events to {process}. Cases: {result.cases:,} new, "
        f"{result.extended:,} extended, {result.unchanged:,} unchanged."
    )
    print_result(result, sentence, as_json)
