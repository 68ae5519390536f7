from pathlib import Path
from typing import Any

import click

from engine_ext.cli.engines import open_existing
from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import (
    PATH,
    database_option,
    json_option,
    print_json,
    print_result,
    print_table,
    progress,
)
from engine_ext.core.text import counted
from engine_ext.db import is_postgres
from engine_ext.db.queries import MAX_PAGE
from engine_ext.engine import Engine
from engine_ext.history.import_records import describe

BY = "command line"


@click.command("import")
@click.argument("log", type=PATH, required=False)
@click.option("--process", required=True, help="The process, which need not exist yet.")
@click.option("--version", help="The label of the version that the cases ran on.")
@click.option("--key-prefix", help="Sets these cases apart from others with their ids.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--correct", is_flag=True, help="Replace stored times and names that differ.")
@click.option("--fresh", is_flag=True, help="Use none of the last import's settings.")
@click.option("--list", "lists", is_flag=True, help="List the process's imports, in place of LOG.")
@click.option("--undo", type=int, metavar="ID", help="Undo this import, in place of LOG.")
@click.option("--yes", is_flag=True, help="Do not ask before undoing.")
@log_options
@database_option
@json_option
def command(
    log: Path | None,
    process: str,
    lists: bool,
    undo: int | None,
    yes: bool,
    database: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Make LOG (XES, CSV or xlsx) the history of a process. What it has already is skipped.

    Settings that are not given are those of the process's last import.
    """
    if (log is not None) + lists + (undo is not None) != 1:
        raise click.UsageError("Give one of LOG, --list and --undo.")
    if log is not None:
        return _import(log, process, database, as_json, settings)
    if settings["dry_run"]:
        raise click.UsageError("--dry-run is for a LOG.")
    with open_existing(database) as engine:
        if undo is None:
            return _list(engine, process, as_json)
        return _undo(engine, process, undo, yes, as_json)


def _import(log: Path, process: str, database: str, as_json: bool, settings: Any) -> None:
    if settings["dry_run"] and not (is_postgres(database) or Path(database).exists()):
        database = ":memory:"
    with Engine(database) as engine, progress("Importing") as report:
        result = engine.imports.add(process, log, progress=report, by=BY, **settings)
    added = f"{counted(result.events, 'event')} and {counted(result.cases, 'case')} to {process}."
    lines = [f"{'Would add' if settings['dry_run'] else 'Added'} {added}", *result.sentences()]
    if result.id:
        lines.append(f"To take it back, pass --undo {result.id}.")
    print_result(result, "\n".join(lines), as_json)


def _list(engine: Engine, process: str, as_json: bool) -> None:
    records = engine.imports.list(process, limit=MAX_PAGE)
    if as_json:
        return print_json({"imports": records})
    rows = [
        [
            str(r.id),
            f"{r.at:%Y-%m-%d %H:%M}",
            r.file,
            r.by,
            r.result.cases,
            r.result.events,
            r.status,
        ]
        for r in records
    ]
    print_table("", ["Id", "When (UTC)", "File", "By", "New cases", "Events", "Status"], rows)
    if settings := engine.imports.settings(process).given():
        click.echo(f"The next import inherits: {describe(settings)}.")
    return None


def _undo(engine: Engine, process: str, number: int, yes: bool, as_json: bool) -> None:
    record = engine.imports.get(process, number)
    if not yes and record.status == "done":
        click.confirm(record.undo_question(), abort=True, err=True)
    undone = engine.imports.undo(process, number, by=BY)
    print_result(undone, str(undone), as_json)
