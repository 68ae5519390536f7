from pathlib import Path

import click

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import database_option, json_option, print_result, progress
from engine_ext.engine import Engine
from engine_ext.logs import LogOptions


@click.command("import")
@click.argument("log", type=click.Path(path_type=Path))
@click.option("--process", required=True, help="The process, which need not exist yet.")
@click.option("--version", help="The label of the version that the cases ran on.")
@click.option("--key-prefix", default="", help="Sets these cases apart from others with their ids.")
@log_options
@database_option
@json_option
def command(
    log: Path,
    process: str,
    version: str | None,
    key_prefix: str,
    options: LogOptions,
    database: str,
    as_json: bool,
) -> None:
    """Make LOG (XES, CSV or xlsx) the history of a process. What it has already is skipped."""
    with Engine(database) as engine, progress("Importing") as report:
        result = engine.imports.add(
            process, log, options, version=version, key_prefix=key_prefix, progress=report
        )
    sentence = (
        f"Added {result.events:,} events to {process}. Cases: {result.cases:,} new, "
        f"{result.extended:,} extended, {result.unchanged:,} unchanged."
    )
    print_result(result, sentence, as_json)
