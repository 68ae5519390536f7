from pathlib import Path
from typing import Any

import click

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import PATH, console, json_option, print_json, print_table, progress
from engine_ext.core.durations import parse_duration
from engine_ext.core.text import or_dash, span
from engine_ext.logs import LogOptions
from engine_ext.routing.plan import ROUTERS
from engine_ext.simulation.replay import TimedLog, options_for
from engine_ext.simulation.scenario import load_staffing
from engine_ext.simulation.simulator import part_of
from engine_ext.simulation.tournament import PHASE, Round, Tournament, run_tournament


@click.command("tournament")
@click.argument("logs", nargs=-1, required=True, type=PATH, metavar="LOG LOG…")
@click.option(
    "--router",
    type=click.Choice(ROUTERS, case_sensitive=False),
    default="ltavgr",
    show_default=True,
)
@click.option("--seed", default=1, show_default=True)
@click.option("--cases", type=int, help="End each round after this many. By default, all.")
@click.option("--every", default="P1D", show_default=True, help="The time between two requests.")
@click.option("--teams", type=PATH, help="Let cases queue for the teams in this TOML file.")
@log_options
@json_option
def command(
    logs: tuple[Path, ...],
    every: str,
    teams: Path | None,
    options: LogOptions,
    as_json: bool,
    **settings: Any,
) -> None:
    """Let the processes behind several logs compete for the shortest cases.

    Each log becomes a version, P1, P2 and so on. P1 meets P2, the winner meets P3, and each round
    replays the other logs' cases. Unless --activity or --where says otherwise, the BPI Challenge
    2015 logs are cut down to their phases, as in the AB-BPM paper.
    """
    gap = parse_duration(every)
    staffing = load_staffing(teams) if teams else None
    chosen = options_for(logs, options)
    with progress("Reading") as report:
        timed = [
            TimedLog.read(log, chosen, part_of(report, number, len(logs)), with_work=bool(teams))
            for number, log in enumerate(logs)
        ]
    with progress("Replaying") as report:
        result = run_tournament(timed, every=gap, staffing=staffing, progress=report, **settings)
    if as_json:
        print_json(result)
        return
    if chosen != options:
        console().print(f"Read with --activity {chosen.activity} --where '{chosen.where[0]}'.")
    _print(result)


def _print(result: Tournament) -> None:
    say, entrants = console().print, result.entrants
    names = [f"L{number}" for number in range(1, len(entrants) + 1)]
    sizes = ((f"{n}  {e.log}", e.traces) for n, e in zip(names, entrants, strict=True))
    print_table("Number of traces (the paper's Table 5)", ["Log", "Traces"], sizes)
    shares = ([each.version, *each.conforming] for each in entrants)
    print_table("Ratio of conforming traces (Table 6)", ["Version", *names], shares)
    print_table(
        f"Pair-wise comparison, routed by {result.router} (Table 7)",
        ["Round", "Version", "Requests*", "Median*", "Mean*", "In all", "Left out", ""],
        _rows(result.rounds),
    )
    say(f"* Of the round's first {PHASE:,} requests. Left out: did not conform to the version.")
    for number, played in enumerate(result.rounds, 1):
        if played.remarks:
            say(f"Round {number}: {' '.join(played.remarks)}")
    if len(entrants) == 2:
        say("With only two logs, the round replayed their own cases.")
    say(f"\n{result.winner} wins the tournament.", style="bold")
    say(f"That is with seed {result.seed}. A close round can go the other way with another --seed.")


def _rows(rounds: list[Round]) -> list[list[object]]:
    return [
        [
            number if side is played.incumbent else "",
            side.version,
            side.requests,
            or_dash(span)(side.median_seconds),
            or_dash(span)(side.mean_seconds),
            side.all_requests,
            side.left_out,
            "wins" if side.version == played.winner else "",
        ]
        for number, played in enumerate(rounds, 1)
        for side in (played.incumbent, played.challenger)
    ]
