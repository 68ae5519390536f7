"""Files and output that the commands on a log share."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from engine_ext.cli.options import console, print_table
from engine_ext.core.errors import InvalidInput
from engine_ext.logs.writing import check_folder

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        check_folder(path)
        if path.resolve() in taken:
            raise InvalidInput(f"{path} is named twice, and would be overwritten.")
        taken.add(path.resolve())


def print_top(
    title: str, headers: list[str], rows: Sequence[Sequence[object]], most: int = 25
) -> None:
    """The first rows of a table, if it has any."""
    if rows:
        print_table(title, headers, rows[:most])
    if len(rows) > most:
        console().print(f"… and {len(rows) - most:,} more; --json lists all.")


def print_notes(notes: Sequence[str]) -> None:
    if notes:
        console().print("\n" + "\n".join(f"Note: {note}" for note in notes))
