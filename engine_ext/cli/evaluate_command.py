from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import PATH, console, json_option, print_json, print_table, progress
from engine_ext.cli.prediction_common import cost_options, print_summary, read_for
from engine_ext.core.text import percent
from engine_ext.logs import LogOptions
from engine_ext.prediction.card import Evaluation
from engine_ext.prediction.evaluation import evaluate
from engine_ext.prediction.model import Model
from engine_ext.prediction.policies import Costs
from engine_ext.prediction.violation import Violation

_BAR_WIDTH = 20


@click.command("evaluate")
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("log", type=PATH)
@click.option("--violation", help="For a model that was trained on a PPI or a function.")
@click.option("--plots", type=PATH, help="A folder for SVG charts.")
@cost_options
@log_options
@json_option
def command(
    folder: Path,
    log: Path,
    violation: str | None,
    plots: Path | None,
    costs: dict[str, Any],
    options: LogOptions,
    as_json: bool,
) -> None:
    """Report a model's quality and costs on a log. Costs that are not given are the model's."""
    model = Model.load(folder, None if violation is None else Violation.parse(violation))
    owners_costs = replace(model.card.costs, **costs)
    traces = list(read_for(model, log, options))
    with progress("Scoring") as show:
        report = evaluate(model, traces, owners_costs, progress=show)
    if plots:
        from engine_ext.prediction.charts import all_charts

        plots.mkdir(parents=True, exist_ok=True)
        for name, svg in all_charts(report).items():
            (plots / name).write_text(svg, encoding="utf-8")
    if as_json:
        print_json(report)
        return
    say = console().print
    say(f"Violation: {violation or model.card.violation}")
    if report.skipped:
        say(f"Cases left out, outcome unknown: {report.skipped:,}")
    if report.from_training_period:
        say(
            f"{report.from_training_period:,} cases are from the period that the model was trained "
            "on. If it saw them, these figures flatter it: evaluate on later cases."
        )
    if model.card.falls_back:
        say("This model gives the plain rate at each age as its risk.")
    print_summary(report)
    _print_details(report)
    say(f"\nCharts are in {plots}" if plots else "\nAdd --plots FOLDER for charts.")


def _print_details(report: Evaluation) -> None:
    print_table(
        "Quality by checkpoint, before the outcome shows",
        ("Events seen", "Cases", "Violations", "AUC", "MCC", ""),
        [
            (at, q.count, percent(q.violation_rate), q.auc, q.mcc, "█" * round(q.mcc * _BAR_WIDTH))
            for at, q in report.by_checkpoint.items()
        ],
    )
    print_table(
        "Cost per case by adaptation cost λ and effectiveness α",
        ("λ", "α", *(policy.name for policy in report.costs.policies)),
        [(*_situation(row.costs), *(each.cost for each in row.policies)) for row in report.study],
    )
    print_table(
        "Cost per case of the paper's rule by reliability threshold θ",
        ("λ", "α", *report.costs.by_reliability),
        [(*_situation(row.costs), *row.by_reliability.values()) for row in report.study],
    )


def _situation(costs: Costs) -> tuple[str, str]:
    return f"{costs.adaptation / costs.penalty:g}", "{:g}:{:g}".format(*costs.effectiveness)
