"""`engine-ext simulate`."""

from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

import click

from engine_ext.cli.options import console, json_option, print_json, progress
from engine_ext.cli.simulation_output import amount, plain_table
from engine_ext.core.errors import InvalidInput
from engine_ext.logs import write_log
from engine_ext.routing.plan import ROUTERS
from engine_ext.simulation import load_scenario
from engine_ext.simulation.rehearsal import Rehearsal, RouterResult, rehearse

_OUTPUT = click.Path(path_type=Path, dir_okay=False)


@click.command("simulate")
@click.argument("scenario")
@click.option(
    "--router",
    "routers",
    multiple=True,
    type=click.Choice(ROUTERS, case_sensitive=False),
    help="Try this router; may be repeated. By default survival, ltavgr, thompson and split.",
)
@click.option("--goal", type=click.Choice(["decide", "earn"]), help="The experiment's goal.")
@click.option("--cases", type=int, help="Cases in a run, in place of the scenario's number.")
@click.option("--runs", default=1, show_default=True, help="Average over this many seeds.")
@click.option("--seed", default=1, show_default=True, help="The first seed.")
@click.option("--chart", type=_OUTPUT, help="Draw where the cases went, in this SVG file.")
@click.option("--log", type=_OUTPUT, help="Write the first run's cases to this XES or CSV file.")
@json_option
def command(
    scenario: str,
    routers: tuple[str, ...],
    goal: str | None,
    cases: int | None,
    runs: int,
    seed: int,
    chart: Path | None,
    log: Path | None,
    as_json: bool,
) -> None:
    """Rehearse a scenario on the real engine, in a scratch database, and compare routers.

    SCENARIO is a TOML file, a folder with a scenario.toml, or an example: helicopter, permit or
    orders.
    """
    loaded = load_scenario(scenario)
    for file in filter(None, (chart, log)):
        if not file.parent.is_dir():
            raise InvalidInput(f"Cannot write {file}: there is no folder {file.parent}.")
    if chart and chart.suffix.lower() != ".svg":
        raise InvalidInput(f"The chart is SVG, so its name must end in .svg, unlike {chart}.")
    with progress("Simulating") as report:
        rehearsal = rehearse(
            loaded,
            routers,
            cases=cases,
            seed=seed,
            runs=runs,
            goal=goal,
            on_first_run=partial(write_log, log) if log else None,
            progress=report,
        )
    if chart:
        chart.write_text(rehearsal.chart(), encoding="utf-8")
    if as_json:
        print_json(rehearsal)
    else:
        _print(rehearsal, [file for file in (chart, log) if file])


def _print(rehearsal: Rehearsal, written: list[Path]) -> None:
    say, ppi, runs = console().print, rehearsal.ppi, len(rehearsal.seeds)
    say(
        f"{rehearsal.process}: {rehearsal.cases:,} cases, "
        + (f"seed {rehearsal.seeds[0]}. " if runs == 1 else f"averaged over {runs} seeds. ")
        + f"The PPI is {ppi.name}; {ppi.better} is better.\n"
    )
    outcomes = rehearsal.outcomes
    columns = {"": [_name(each) for each in outcomes]}
    columns |= {
        f"To {v}": [f"{each.cases[v]:,.0f}" for each in outcomes] for v in outcomes[0].cases
    }
    columns["Mean"] = [amount(each.mean, ppi.is_time) for each in outcomes]
    columns["Median"] = [amount(each.median, ppi.is_time) for each in outcomes]
    if ppi.target is not None:
        columns["Missed"] = [f"{each.missed_share or 0:.0%}" for each in outcomes]
    if any(each.unfinished for each in outcomes):
        columns["Never ended"] = [f"{each.unfinished / runs:,.0f}" for each in outcomes]
    if outcomes[0].router:
        columns["Verdict"] = [_verdict(each, runs) for each in outcomes]
    say(plain_table(list(columns), zip(*columns.values(), strict=True)))
    if rehearsal.best:
        say(f"\nOn the same cases, {rehearsal.best} alone has the best mean.")
    for file in written:
        say(f"Wrote {file}")


def _name(outcome: RouterResult) -> str:
    return outcome.router or (f"only {outcome.version}" if outcome.version else "all cases")


def _verdict(outcome: RouterResult, runs: int) -> str:
    if not outcome.verdicts:
        return "none" if outcome.router else ""
    wins = Counter(verdict.winner for verdict in outcome.verdicts)
    named = ", ".join(
        label if runs == 1 else f"{label} {n}/{runs}" for label, n in wins.most_common()
    )
    return f"{named} at case {median(verdict.cases for verdict in outcome.verdicts):,.0f}"
