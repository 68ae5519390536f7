"""`engine-ext copy`"""

import click

from engine_ext.cli.options import json_option, print_result, progress
from engine_ext.db.transfer import copy


@click.command("copy")
@click.argument("source")
@click.argument("target")
@json_option
def command(source: str, target: str, as_json: bool) -> None:
    """Copy the SQLite file SOURCE into the empty database TARGET, running cases included.

    Stop the nodes first: a source that is in use is refused.
    """
    with progress("Copying") as advance:
        rows = copy(source, target, advance)
    sentence = f"Copied {rows['cases']:,} cases, {rows['events']:,} events and all the rest."
    print_result({"rows": rows}, sentence, as_json)
