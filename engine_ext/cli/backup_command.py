import click

from engine_ext.cli.options import database_option, json_option, print_result
from engine_ext.db.transfer import backup


@click.command("backup")
@click.argument("target", type=click.Path(dir_okay=False))
@database_option
@json_option
def command(target: str, database: str, as_json: bool) -> None:
    """Write the SQLite database to the new file TARGET. Nodes may keep running."""
    backup(database, target)
    print_result({"backup": target}, f"Backed up to {target}.", as_json)
