from datetime import date, datetime
from pathlib import Path

import click
import msgspec

from engine_ext.analysis.filters import CaseFilter
from engine_ext.cli.case_options import case_filter_options
from engine_ext.cli.log_commands import INPUT, check_outputs, print_top
from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import (
    OUTPUT,
    console,
    json_option,
    option_group,
    print_json,
    progress,
)
from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import listed, located
from engine_ext.logs import LogOptions, read_log
from engine_ext.logs.writing import replacing
from engine_ext.mining import Discovery, Miner, Thresholds
from engine_ext.mining.files import mine_file
from engine_ext.mining.model import AUTOMATIC, Conformance
from engine_ext.mining.process_map import View

_THRESHOLDS = {
    "dependency": "The least confidence of an edge that is no task's best.",
    "observations": "The least count of such an edge.",
    "relative_to_best": "How far its confidence may lie below the best.",
    "loop1": "The least confidence of a loop of one task.",
    "loop2": "The least confidence of a loop of two tasks.",
    "parallel": "From which value of heuristic 4 two branches run in parallel.",
    "obsolete": "Above which confidence the paper's rule retires an edge.",
    "share": "The share of a task's recent runs that keeps an edge in any case.",
}


_threshold_options = option_group(
    "thresholds",
    AUTOMATIC.changed,
    Thresholds.__struct_fields__,
    click.option(
        "--retirement",
        type=click.Choice(["sound", "paper", "never"]),
        help="The rule by which what no longer happens leaves the model.  [default: sound]",
    ),
    click.option(
        "--automatic/--no-automatic",
        default=None,
        help="Choose --noise and --blocks for this log.  [default: unless one of these is set]",
    ),
    click.option("--noise", type=float, help="Drop edges below this share of their main rival."),
    click.option("--blocks/--no-blocks", default=None, help="Show parallel work as branches."),
    *(
        click.option(
            f"--{name.replace('_', '-')}",
            type=type(getattr(AUTOMATIC, name)),
            help=f"{text}  [default: {getattr(AUTOMATIC, name)}]",
        )
        for name, text in _THRESHOLDS.items()
    ),
)


@click.command("mine")
@click.argument("log", type=INPUT)
@click.option("--state", type=OUTPUT, help="Continue from this file if it exists, and save to it.")
@click.option("--idle", help="With --state: end a table's cases after this long, such as P90D.")
@click.option("--bpmn", type=OUTPUT, help="Write the model as executable BPMN.")
@click.option("--process", default="mined", show_default=True, help="The process id in the BPMN.")
@click.option("--svg", type=OUTPUT, help="Write the process map.")
@click.option("--view", type=click.Choice(["frequency", "time"]), default="frequency")
@click.option(
    "--detail",
    type=click.FloatRange(0, 1),
    default=0.5,
    help="Of the map: 0 for the main paths, 0.5 for the model, 1 for everything.",
)
@click.option("--check", type=INPUT, help="Report fitness and precision against this log.")
@click.option("--changes", "with_changes", is_flag=True, help="List the model's dated changes.")
@_threshold_options
@case_filter_options
@log_options
@json_option
def command(
    log: Path,
    state: Path | None,
    idle: str | None,
    bpmn: Path | None,
    process: str,
    svg: Path | None,
    view: View,
    detail: float,
    check: Path | None,
    with_changes: bool,
    thresholds: Thresholds,
    only: CaseFilter,
    options: LogOptions,
    as_json: bool,
) -> None:
    """Discover the process in LOG, an XES, CSV or xlsx file."""
    check_outputs([state, bpmn, svg], inputs=[log, check])
    if idle and not state:
        raise InvalidInput("--idle needs --state: without it, all cases end with the file.")
    if only and state:
        raise InvalidInput("Filters on whole cases cannot go with --state, whose cases may go on.")
    options = msgspec.structs.replace(options, attributes=bool(only.attribute))
    only = only.in_zone(options.zone())
    outputs: dict[Path, bytes] = {}
    with progress("Mining") as report:
        miner = _load(state)
        if state is None:
            miner.add(only.apply(read_log(log, options, progress=report)))
        else:
            quiet = parse_duration(idle) if idle else None
            if not mine_file(miner, log, options, progress=report):
                click.echo(f"{log.name} was mined before, and adds nothing.", err=True)
            if quiet is not None:
                miner.close(quiet)
            outputs[state] = miner.dump()
            miner.close(ends=options.end)  # the report takes the cases as they stand
    found = miner.discover(thresholds)

    conformance = found.conformance(only.apply(read_log(check, options))) if check else None
    if bpmn:
        outputs[bpmn] = found.bpmn(process)
    if svg:
        asked = click.get_current_context().params["retirement"]
        over_time = bool(state or with_changes or asked)
        outputs[svg] = found.svg(view, detail, retired=over_time).encode()
    for path, content in reversed(outputs.items()):  # the state only once all else is written
        with replacing(path) as file:
            file.write(content)

    if as_json:
        result = msgspec.structs.asdict(found.model) | {"thresholds": found.thresholds}
        result |= {"changes": found.changes} if with_changes else {}
        print_json(result | ({"conformance": conformance} if conformance else {}))
    else:
        _report(found, conformance, with_changes)


def _load(state: Path | None) -> Miner:
    if state is None or not state.exists() or not state.stat().st_size:
        return Miner()
    with located(str(state)):
        return Miner.load(state.read_bytes())


def _report(found: Discovery, conformance: Conformance | None, with_changes: bool) -> None:
    model = found.model
    console().print(
        f"Cases: {model.cases:,}. Events: {model.events:,}. "
        f"Activities: {len(model.activities):,}. Edges: {len(model.edges):,}."
    )
    if note := found.thresholds.choice:
        console().print(f"{note} --no-automatic shows the full model.")
    activities = [(a.name, a.count, listed(a.participants, 3)) for a in model.activities]
    print_top("", ["Activity", "Count", "Participants"], activities)
    edges = [(e.source, e.target, e.count, f"{e.confidence:.4f}") for e in model.edges]
    print_top("", ["From", "To", "Count", "Confidence"], edges)
    parallel = [(g.task, g.side, listed(g.branches, 3)) for g in model.gateways if g.kind != "xor"]
    print_top("", ["Parallel gateway at", "Side", "Branches"], parallel)
    retired = [(f"{e.source} → {e.target}", _day(e.retired_at), e.evidence) for e in model.retired]
    print_top("", ["Retired edge", "On", "Evidence"], retired)
    tasks = [(task.name, _day(task.last_seen)) for task in model.retired_activities]
    print_top("", ["Retired activity", "Last seen"], tasks)
    if with_changes:
        changes = [(_day(each.time), each.summary, each.evidence) for each in found.changes]
        print_top("", ["Date", "Change", "Evidence"], changes, most=len(changes))
    if conformance and conformance.fitness is not None:
        console().print(
            f"\nFitness {conformance.fitness:.3f}, precision {conformance.precision or 0:.3f}; "
            f"{conformance.fitting:,} of {conformance.cases:,} cases fit."
        )


def _day(moment: datetime | None) -> date | None:
    return moment.date() if moment else None
