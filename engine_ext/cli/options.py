"""Options and output that the subcommands share."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

Command = Callable[..., Any]

PATH = click.Path(path_type=Path)
OUTPUT = click.Path(path_type=Path, dir_okay=False)
_FIGURE = re.compile(r"–?$|[-<>]?\d")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
database_option = click.option(
    "--db",
    "database",
    envvar="ENGINE_EXT_DB",
    default="engine-ext.db",
    show_default=True,
    help="A SQLite file or a postgresql:// URL. Also read from ENGINE_EXT_DB.",
)


def option_group(
    name: str, build: Command, fields: Sequence[str], *flags: Command
) -> Callable[[Command], Command]:
    """Adds the flags. The command gets, as `name`, what `build` makes of the fields given."""

    def add_to(command: Command) -> Command:
        @wraps(command)
        def grouped(**values: Any) -> Any:
            given = {field: value for field in fields if (value := values.pop(field)) is not None}
            return command(**values, **{name: build(**given)})

        for flag in reversed(flags):
            grouped = flag(grouped)
        return grouped

    return add_to


def console() -> Console:
    """Standard output, on which brackets in users' text stay text."""
    return Console(markup=False, highlight=False, emoji=False)


def print_table(title: str, headers: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
    """Figures align on the right. A narrow terminal wraps cells, and cuts none."""
    cells = [[_cell(value) for value in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        is_figure = all(_FIGURE.match(row[place]) for row in cells)
        table.add_column(header, justify="right" if is_figure else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    console().print(title and f"\n{title}", table)


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.3f}" if isinstance(value, float) and abs(value) < 100 else f"{value:,.0f}"
    return "–" if value is None else str(value)


def print_json(result: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(result)))


def print_result(result: Any, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        click.echo(sentence)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done, from 0 to 1. Shows only on a terminal."""
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)
