"""Options and output that the subcommands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import msgspec
from rich.console import Console
from rich.progress import Progress

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
database_option = click.option(
    "--db",
    "database",
    envvar="ENGINE_EXT_DB",
    default="engine-ext.db",
    show_default=True,
    help="A SQLite file or a postgresql:// URL. Also read from ENGINE_EXT_DB.",
)


def console() -> Console:
    """Standard output, on which brackets in users' text stay text."""
    return Console(markup=False, highlight=False, emoji=False)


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
