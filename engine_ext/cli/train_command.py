from pathlib import Path
from typing import Any, get_args

import click

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import PATH, console, json_option, print_json, progress
from engine_ext.cli.prediction_common import cost_options, print_summary, read_moment
from engine_ext.logs import LogOptions, read_log
from engine_ext.prediction import moments
from engine_ext.prediction.card import Card
from engine_ext.prediction.policies import Costs, PolicyKind
from engine_ext.prediction.storage import check_writable
from engine_ext.prediction.training import Settings, require_torch, train
from engine_ext.prediction.violation import Violation

_DEFAULTS = Settings()


@click.command("train")
@click.argument("log", type=PATH)
@click.option("--out", required=True, type=PATH, help="The model's folder.")
@click.option(
    "--violation",
    help="What to predict, such as 'ended_at > deadline', 'duration > P14D' or 'Reject occurs'. "
    "By default a missed deadline, or being among the slowest quarter.",
)
@click.option("--members", default=_DEFAULTS.members, show_default=True, help="LSTMs that vote.")
@click.option("--units", default=_DEFAULTS.units, show_default=True, help="The size of each.")
@click.option("--seed", default=_DEFAULTS.seed, show_default=True)
@click.option("--max-updates", default=_DEFAULTS.max_updates, help="The longest the fit may run.")
@cost_options
@click.option(
    "--policy", type=click.Choice(get_args(PolicyKind)), default=_DEFAULTS.policy, show_default=True
)
@click.option("--checkpoint", multiple=True, help="Raise alarms only after this activity.")
@click.option("--ignore", multiple=True, metavar="VARIABLE", help="Do not learn from this.")
@click.option("--keep", multiple=True, metavar="VARIABLE", help="This is known from the start.")
@click.option(
    "--as-of",
    metavar="TIME",
    help="Learn from the log as it stood at this time. By default, at its last event.",
)
@log_options
@json_option
def command(
    log: Path,
    out: Path,
    violation: str | None,
    costs: dict[str, Any],
    checkpoint: tuple[str, ...],
    as_of: str | None,
    options: LogOptions,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train an LSTM ensemble on an event log.

    Unless given, the penalty is 1, the adaptation cost 0.25 and the effectiveness 0.9:0.5.
    """
    require_torch()
    settings = Settings(costs=Costs(**costs), checkpoints=checkpoint or None, **flags)
    parsed = None if violation is None else Violation.parse(violation)
    now = None if as_of is None else read_moment(as_of, options)
    check_writable(out)
    with progress("Reading") as report:
        traces = list(read_log(log, options, progress=report))
    if now:
        traces = [then for trace in traces if (then := moments.as_of(trace, now))]
    with progress("Training") as report:
        model = train(traces, parsed, settings, now=now, progress=report)
    model.save(out)
    if as_json:
        print_json(model.card)
    else:
        _print_card(model.card, out)


def _print_card(card: Card, folder: Path) -> None:
    say = console().print
    chosen = " (chosen for you; set another with --violation)" if card.violation_chosen else ""
    say(f"Violation: {card.violation}{chosen}")
    say(
        f"Trained {card.members} members on {card.fit.cases:,} cases, and validated them on the "
        f"{card.validation.cases:,} after those."
    )
    for reason, count in card.skipped_cases.items():
        say(f"Cases left out, {reason}: {count:,}")
    say(f"Variables used: {', '.join(card.variables) or 'none'}")
    for reason in dict.fromkeys(card.left_out.values()):
        names = [name for name, why in card.left_out.items() if why == reason]
        say(f"Left out because {reason}: {', '.join(names)}")
    print_summary(card.quality)
    if card.verdict:
        say(f"\n{card.verdict}")
    say(f"\nAlarms: {card.policy}\nSaved in {folder}")
