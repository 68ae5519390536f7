import click

from engine_ext.cli.engines import open_existing, trust_option
from engine_ext.cli.options import database_option, json_option, print_result

BY = "command line"


@click.command("erase")
@click.argument("process")
@click.option("--case", "case_id", type=int, help="Erase the case with this id.")
@click.option("--key", help="Erase the case with this business key.")
@click.option("--older-than", metavar="PERIOD", help="Erase cases that ended this long ago (P5Y).")
@click.option("--keep-doing", is_flag=True, help="Make PERIOD the process's retention period.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@trust_option
@database_option
@json_option
def command(
    process: str,
    case_id: int | None,
    key: str | None,
    older_than: str | None,
    keep_doing: bool,
    yes: bool,
    trust_scripts: bool,
    database: str,
    as_json: bool,
) -> None:
    """Erase ended cases of PROCESS, with all that is stored about them, for good."""
    if [case_id, key, older_than].count(None) != 2 or (keep_doing and older_than is None):
        raise click.UsageError("Give one of --case, --key and --older-than [--keep-doing].")

    def confirm(what: str) -> None:
        if not yes:
            click.confirm(f"Erase {what} of {process} for good?", abort=True, err=True)

    with open_existing(database, trust_scripts) as engine:
        if older_than is not None:
            confirm(f"{len(engine.erasure.expired(process, older_than)):,} cases")
            erased = engine.erasure.erase_expired(process, older_than, by=BY)
            if keep_doing:
                engine.erasure.set_retention(process, older_than, by=BY)
        else:
            case = engine.cases.by_key(process, key) if key else engine.instance(case_id or 0)
            if case.process != process:
                raise click.ClickException(f"Case {case.id} belongs to {case.process!r}.")
            confirm(f"case {case.id}")
            engine.erasure.erase(case.id, by=BY)
            erased = 1
    print_result({"erased": erased}, f"Cases erased: {erased:,}.", as_json)
