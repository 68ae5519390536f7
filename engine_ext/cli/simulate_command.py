from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import click

from engine_ext.cli.options import OUTPUT, console, json_option, print_json, print_table, progress
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import listed, number, or_dash, percent, span
from engine_ext.logs import write_log
from engine_ext.logs.writing import check_folder
from engine_ext.routing.plan import ROUTERS
from engine_ext.simulation import load_scenario
from engine_ext.simulation.rehearsal import Rehearsal, RouterResult, rehearse

_FULL_LOAD = 0.97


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
@click.option("--chart", type=OUTPUT, help="Draw where the cases went, in this SVG file.")
@click.option("--log", type=OUTPUT, help="Write the first run's cases to this XES or CSV file.")
@json_option
def command(
    scenario: str, chart: Path | None, log: Path | None, as_json: bool, **settings: Any
) -> None:
    """Rehearse a scenario on the real engine, in a scratch database, and compare routers.

    SCENARIO is a TOML file, a folder with a scenario.toml, or an example: helicopter, permit or
    orders.
    """
    loaded = load_scenario(scenario)
    files = [file for file in (chart, log) if file]
    for file in files:
        check_folder(file)
    if chart and chart.suffix.lower() != ".svg":
        raise InvalidInput(f"The chart is SVG, so its name must end in .svg, unlike {chart}.")
    with progress("Simulating") as report:
        keep_log = partial(write_log, log) if log else None
        rehearsal = rehearse(loaded, on_first_run=keep_log, progress=report, **settings)
    if chart:
        chart.write_text(rehearsal.chart(), encoding="utf-8")
    if as_json:
        print_json(rehearsal)
    else:
        _print(rehearsal, files)


def _print(rehearsal: Rehearsal, written: list[Path]) -> None:
    say, ppi, runs = console().print, rehearsal.ppi, len(rehearsal.seeds)
    say(
        f"{rehearsal.process}: {rehearsal.cases:,} cases, "
        + (f"seed {rehearsal.seeds[0]}. " if runs == 1 else f"averaged over {runs} seeds. ")
        + f"The PPI is {ppi.name}; {ppi.better} is better."
    )
    outcomes, amount = rehearsal.outcomes, or_dash(span if ppi.is_time else number)
    columns: dict[str, list[object]] = {"": [_name(each) for each in outcomes]}
    columns |= {f"To {v}": [round(each.cases[v]) for each in outcomes] for v in outcomes[0].cases}
    columns["Mean"] = [amount(each.mean) for each in outcomes]
    columns["Median"] = [amount(each.median) for each in outcomes]
    if ppi.target is not None:
        columns["Missed"] = [percent(each.missed_share or 0) for each in outcomes]
    if any(each.unfinished for each in outcomes):
        columns["Never ended"] = [round(each.unfinished / runs) for each in outcomes]
    if outcomes[0].router:
        columns["Verdict"] = [_verdict(each, runs) for each in outcomes]
    print_table("", columns, zip(*columns.values(), strict=True))
    if outcomes[0].teams:
        _print_teams(outcomes)
    for each in outcomes:
        if each.conclusion:
            say(f"\n{each.router}{', in the first run' * (runs > 1)}: {each.conclusion}")
    if rehearsal.best:
        say(f"\nOn the same cases, {rehearsal.best} alone has the best mean.")
    for file in written:
        say(f"Wrote {file}")


def _print_teams(outcomes: list[RouterResult]) -> None:
    rows = [
        [_name(each), team.team, team.people, percent(team.load), span(team.mean_wait_seconds)]
        for each in outcomes
        for team in each.teams
    ]
    print_table("", ["", "Team", "People", "Load", "Mean wait"], rows)
    if full := sorted({t.team for each in outcomes for t in each.teams if t.load > _FULL_LOAD}):
        console().print(
            f"\nAt such a load, the queue of {listed(full, 5)} may grow without end, so that "
            "the times depend on the number of cases."
        )


def _name(outcome: RouterResult) -> str:
    return outcome.router or (f"only {outcome.version}" if outcome.version else "all cases")


def _verdict(outcome: RouterResult, runs: int) -> str:
    def tally(labels: list[str]) -> str:
        counts = Counter(labels).most_common()
        return ", ".join(label if runs == 1 else f"{label} {n}/{runs}" for label, n in counts)

    parts = []
    if verdicts := outcome.verdicts:
        cases = median(verdict.cases for verdict in verdicts)
        parts.append(f"{tally([verdict.winner for verdict in verdicts])} at case {cases:,.0f}")
    if outcome.held_back:
        parts.append(f"{tally(outcome.held_back)} held back")
    return "; ".join(parts) or ("none" if outcome.router else "")
