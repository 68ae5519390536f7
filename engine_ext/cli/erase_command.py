import click

from engine_ext.cli.engines import open_existing, trust_option
from engine_ext.cli.options import database_option, json_option, print_result
from engine_ext.core.text import counted, listed
from engine_ext.db.queries import MAX_PAGE
from engine_ext.engine import Engine

BY = "command line"


@click.command("erase")
@click.argument("process")
@click.option("--case", "case_id", type=int, help="Erase the case with this id.")
@click.option("--key", help="Erase the cases with this business key.")
@click.option("--older-than", metavar="PERIOD", help="Erase cases that ended this long ago (P5Y).")
@click.option("--keep-doing", is_flag=True, help="Make PERIOD the process's retention period.")
@click.option("--everything", is_flag=True, help="Remove the process itself, with all it has.")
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
    everything: bool,
    yes: bool,
    trust_scripts: bool,
    database: str,
    as_json: bool,
) -> None:
    """Erase ended cases of PROCESS, with all that is stored about them, for good."""
    chosen = [case_id, key, older_than, everything or None]
    if chosen.count(None) != 3 or (keep_doing and older_than is None):
        raise click.UsageError(
            "Give one of --case, --key, --older-than [--keep-doing] and --everything."
        )

    def confirm(what: str) -> None:
        if not yes:
            click.confirm(f"Erase {what} of {process} for good?", abort=True, err=True)

    with open_existing(database, trust_scripts) as engine:
        erasure = engine.erasure
        if everything:
            cases = sum(
                each.cases for each in engine.cases.counts(engine.processes.get(process).id)
            )
            confirm(f"{counted(cases, 'case')} and every version, model and setting")
            erased = erasure.remove_process(process, by=BY)
        elif older_than is not None:
            confirm(counted(len(erasure.expired(process, older_than)), "case"))
            erased = erasure.erase_expired(process, older_than, by=BY)
            if keep_doing:
                erasure.set_retention(process, older_than, by=BY)
        else:
            case_ids = _ended_cases(engine, process, case_id, key)
            confirm(f"case{'s' * (len(case_ids) > 1)} {listed(list(map(str, case_ids)), 10)}")
            for number in case_ids:
                erasure.erase(number, by=BY)
            erased = len(case_ids)
    sentence = f"Removed {process}. " * everything + f"Cases erased: {erased:,}."
    print_result({"erased": erased}, sentence, as_json)


def _ended_cases(engine: Engine, process: str, case_id: int | None, key: str | None) -> list[int]:
    cases = [engine.instance(case_id or 0) if key is None else engine.cases.by_key(process, key)]
    # Messages may have started several with one key.
    while key and (
        more := engine.cases.search(process=process, key=key, before=cases[-1].id, limit=MAX_PAGE)
    ):
        cases += more
    for case in cases:
        if case.process != process:
            raise click.ClickException(f"Case {case.id} belongs to {case.process!r}.")
        if case.ended_at is None:
            raise click.ClickException(f"Case {case.id} is still open. Cancel it first.")
    return [case.id for case in cases]
