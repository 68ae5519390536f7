from pathlib import Path

import click

from engine_ext.cli.engines import trust_option
from engine_ext.cli.options import database_option, json_option, print_json, print_result
from engine_ext.core.errors import InvalidModel
from engine_ext.db import is_postgres
from engine_ext.engine import Engine


@click.command("deploy")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
@click.option("--label", help="The version's name.  [default: v1, v2, …]")
@click.option("--process", help="Which of several pools to take, or whose table or form this is.")
@click.option(
    "--base",
    help="The version that gives a lone table or form its other files.  [default: the active one]",
)
@click.option("--expect", metavar="ID", help="Refuse a diagram whose process has another id.")
@click.option("--activate", is_flag=True, help="Send new cases to this version.")
@click.option("--check", is_flag=True, help="Only list the problems; needs no database.")
@trust_option
@database_option
@json_option
def command(
    files: tuple[str, ...],
    label: str | None,
    process: str | None,
    base: str | None,
    expect: str | None,
    activate: bool,
    check: bool,
    trust_scripts: bool,
    database: str,
    as_json: bool,
) -> None:
    """Check BPMN, DMN and form FILES, and deploy them together as one version of a process.

    Decision tables and forms without a diagram replace their own in the process that uses them.
    """
    try:
        # A refused file must not leave a new database behind.
        exists = is_postgres(database) or Path(database).exists()
        with Engine(database if exists else ":memory:", trust_scripts=trust_scripts) as engine:
            definition = engine.versions.check(*files, process=process, base=base, expect=expect)
    except InvalidModel as error:
        if as_json:
            print_json({"problems": error.problems})
        raise
    process = definition.process
    for note in definition.notes:
        click.echo(f"Note: {note}", err=True)
    if check:
        print_result(
            {"process": process, "problems": [], "notes": definition.notes},
            f"{process} can be deployed.",
            as_json,
        )
        return
    with Engine(database, trust_scripts=trust_scripts) as engine:
        version = engine.deploy(
            *files, label=label, process=process, base=base, activate=activate, by="command line"
        )
    print_result(version, version.outlook, as_json)
