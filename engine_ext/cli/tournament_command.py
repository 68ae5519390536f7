"""`engine-ext tournament`."""

from pathlib import Path

import click

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import console, json_option, print_json, progress
from engine_ext.cli.simulation_output import amount, plain_table
from engine_ext.core.durations import parse_duration
from engine_ext.logs import LogOptions
from engine_ext.routing.plan import ROUTERS
from engine_ext.simulation.replay import TimedLog, options_for
from engine_ext.simulation.simulator import part_of
from engine_ext.simulation.tournament import PHASE, Round, Tournament, run_tournament


@click.command("tournament")
@click.argument(
    "logs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="LOG LOG…"
)
@click.option(
    "--router",
    type=click.Choice(ROUTERS, case_sensitive=False),
    default="ltavgr",
    show_default=True,
)
@click.option("--seed", default=1, show_default=True)
@click.option("--cases", type=int, help="End each round after this many. By default, all.")
@click.option("--every", default="P1D", show_default=True, help="The time between two requests.")
@log_options
@json_option
def command(
    logs: tuple[Path, ...],
    router: str,
    seed: int,
    cases: int | None,
    every: str,
    options: LogOptions,
    as_json: bool,
) -> None:
    """Let the processes behind several logs compete for the shortest cases.

    Each log becomes a version, P1, P2 and so on. P1 meets P2, the winner meets P3, and each round
    replays the other logs' cases. Unless --activity or --where says otherwise, the BPI Challenge
    2015 logs are cut down to their phases, as in the AB-BPM paper.
    """
    gap = parse_duration(every)
    chosen = options_for(logs, options)
    with progress("Reading") as report:
        timed = [
            TimedLog.read(log, chosen, part_of(report, number, len(logs)))
            for number, log in enumerate(logs)
        ]
    with progress("Replaying") as report:
        result = run_tournament(
            timed, router=router, seed=seed, cases=cases, every=gap, progress=report
        )
    if as_json:
        print_json(result)
        return
    if chosen != options:
        console().print(f"Read with --activity {chosen.activity} --where '{chosen.where[0]}'.\n")
    _print(result)


def _print(result: Tournament) -> None:
    say, entrants = console().print, result.entrants
    names = [f"L{number}" for number in range(1, len(entrants) + 1)]
    say("Number of traces (the paper's Table 5)", style="bold")
    rows = ((f"{n}  {e.log}", f"{e.traces:,}") for n, e in zip(names, entrants, strict=True))
    say(plain_table(["Log", "Traces"], rows))
    say("\nRatio of conforming traces (Table 6)", style="bold")
    shares = ([e.version, *(f"{share:.3f}" for share in e.conforming)] for e in entrants)
    say(plain_table(["Version", *names], shares))
    say(f"\nPair-wise comparison, routed by {result.router} (Table 7)", style="bold")
    headers = ["Round", "Version", "Requests*", "Median*", "Mean*", "In all", "Left out", ""]
    say(plain_table(headers, (r for n, e in enumerate(result.rounds, 1) for r in _rows(n, e))))
    say(f"* Of the round's first {PHASE:,} requests. Left out: did not conform to the version.")
    if len(entrants) == 2:
        say("With only two logs, the round replayed their own cases.")
    say(f"\n{result.winner} wins the tournament.", style="bold")
    say(f"That is with seed {result.seed}. A close round can go the other way with another --seed.")


def _rows(number: int, played: Round) -> list[list[str]]:
    return [
        [
            str(number) if side is played.incumbent else "",
            side.version,
            f"{side.requests:,}",
            amount(side.median_seconds, is_time=True),
            amount(side.mean_seconds, is_time=True),
            f"{side.all_requests:,}",
            f"{side.left_out:,}",
            "wins" if side.version == played.winner else "",
        ]
        for side in (played.incumbent, played.challenger)
    ]
