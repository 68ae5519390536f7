"""An evaluation as SVG charts."""

from engine_ext.core.text import percent
from engine_ext.diagrams.charts import line_chart
from engine_ext.prediction.card import CostRow, Evaluation


def quality_chart(report: Evaluation) -> str:
    qualities = report.by_checkpoint.items()
    return line_chart(
        {
            "AUC": [(at, quality.auc) for at, quality in qualities],
            "MCC": [(at, quality.mcc) for at, quality in qualities],
            "MCC of the vote": [(at, quality.vote_mcc) for at, quality in qualities],
        },
        title="Quality by checkpoint, before the outcome shows",
        x_title="Events seen",
    )


def calibration_chart(report: Evaluation) -> str:
    return line_chart(
        {
            "Observed": [(each.predicted, each.observed) for each in report.calibration],
            "Ideal": [(0, 0), (1, 1)],
        },
        title="Calibration",
        x_title="Predicted probability",
        y_title="Violations",
        y_format=percent,
    )


def reliability_chart(row: CostRow) -> str:
    by_threshold = [(float(at), cost) for at, cost in row.by_reliability.items()]
    lines = {each.name: [(at, each.cost) for at, _ in by_threshold] for each in row.policies}
    return line_chart(
        lines | {"reliability": by_threshold},
        title="Cost of the paper's rule by θ, beside the other policies",
        x_title="Reliability threshold θ",
        y_title="Cost per case",
    )


def cost_chart(rows: list[CostRow]) -> str:
    """The rows share one effectiveness."""
    lines: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        for policy in row.policies:
            share = row.costs.adaptation / row.costs.penalty
            lines.setdefault(policy.name, []).append((share, policy.cost))
    first, last = rows[0].costs.effectiveness
    return line_chart(
        lines,
        title=f"Cost by policy, effectiveness α from {first:g} to {last:g}",
        x_title="Adaptation cost λ, as a share of the penalty",
        y_title="Cost per case",
    )


def all_charts(report: Evaluation) -> dict[str, str]:
    """By file name."""
    charts = {
        "quality.svg": quality_chart(report),
        "calibration.svg": calibration_chart(report),
        "reliability.svg": reliability_chart(report.costs),
    }
    for first, last in dict.fromkeys(row.costs.effectiveness for row in report.study):
        rows = [row for row in report.study if row.costs.effectiveness == (first, last)]
        charts[f"costs-{first:g}-{last:g}.svg"] = cost_chart(rows)
    return charts
