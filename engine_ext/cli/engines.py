"""How the subcommands get their engine."""

import logging
import pkgutil
import sys
from pathlib import Path

import click

from engine_ext.core.errors import InvalidInput
from engine_ext.db import is_postgres
from engine_ext.engine import Engine

app_option = click.option(
    "--app",
    metavar="MODULE:NAME",
    help="Use your application's Engine, with its handlers and hooks, in place of --db.",
)
trust_option = click.option(
    "--trust-scripts", is_flag=True, help="Let diagrams run any Python. Only for your own files."
)


def open_existing(database: str, trust_scripts: bool = False) -> Engine:
    """A mistyped path is an error here, not a new and empty database."""
    if not is_postgres(database) and not Path(database).is_file():
        raise InvalidInput(f"There is no database at {database}. Name one with --db.")
    return Engine(database, trust_scripts=trust_scripts)


def import_engine(app: str) -> Engine:
    sys.path.insert(0, str(Path.cwd()))
    try:
        engine = pkgutil.resolve_name(app)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(f"Cannot load --app {app}: {error}.") from error
    if not isinstance(engine, Engine):
        raise InvalidInput(f"--app {app} is a {type(engine).__name__}, not an Engine.")
    return engine


def log_to_terminal() -> None:
    """For the commands that keep running."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
