"""Prediction quality on public logs, with default settings, beside LightGBM.

python -m benchmarks.prediction_quality [cargo] [sepsis] [helpdesk] [bpic2012] [traffic]
"""

import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from benchmarks.common import SHARED, table
from benchmarks.prediction_peer import as_frame, features, fit_trees, read
from engine_ext.core.events import Event, Trace
from engine_ext.prediction.encoding import END
from engine_ext.prediction.evaluation import evaluate
from engine_ext.prediction.model import Model
from engine_ext.prediction.policies import Costs
from engine_ext.prediction.training import Settings, train
from engine_ext.prediction.training.cases import old_enough

SEEDS = (1, 2, 3)
ADAPTATION_COSTS = (0.1, 0.25, 0.4)


def thirds(traces: list[Trace]) -> tuple[list[Trace], list[Trace]]:
    cut = len(traces) * 2 // 3
    return traces[:cut], traces[cut:]


def checkpoints(model: Model, traces: Sequence[Trace]) -> pd.DataFrame:
    """The model's word at each event but a case's last."""
    return pd.DataFrame(
        (p.checkpoint, p.open, p.probability, p.majority, violated)
        for trace, predictions in model.predict(traces)
        for violated in [model.violation.missed(trace)]
        for p in predictions[:-1]
    ).set_axis(["checkpoint", "open", "probability", "majority", "violated"], axis=1)


def step_features(traces: list[Trace]) -> pd.DataFrame:
    return as_frame(row for trace in traces for row in list(features(trace))[:-1])


def boosted(model: Model, past: list[Trace], future: list[Trace]) -> np.ndarray:
    """LightGBM's probabilities, from the same checkpoints."""
    frame, known = step_features(past + future), checkpoints(model, past)
    trees = fit_trees(frame[: len(known)][known.open], known.violated[known.open].to_numpy())
    return trees.predict(frame[len(known) :])


def print_costs(models: Sequence[Model], future: list[Trace]) -> None:
    reports = [evaluate(model, future, Costs()) for model in models]
    rows = []
    for share in ADAPTATION_COSTS:
        found = [next(row for row in r.study if row.costs == Costs(share)) for r in reports]
        means = np.mean([[policy.cost for policy in row.policies] for row in found], 0)
        rows.append([share, *(f"{cost:.3f}" for cost in means)])
    table(["λ", *(policy.name for policy in reports[0].costs.policies)], rows)
    others = [
        (r.calibration_error, r.next_activity_accuracy, t.error_seconds / 86_400, t.coverage)
        for r in reports
        for t in [r.remaining_time]
    ]
    table(
        ["Calibration error", "Next activity", "Remaining time: error in days", "80% interval"],
        [[f"{value:.3f}" for value in np.mean(others, 0)]],
    )


def cargo() -> None:
    print("Cargo 2000, `ended_at > deadline`, last third as test\n")
    past, future = thirds(read("logs/cargo2000.csv.gz"))
    models = [train(past, "ended_at > deadline", Settings(seed=seed)) for seed in SEEDS]
    frames = [checkpoints(model, future) for model in models]
    trees = frames[0].assign(probability=boosted(models[0], past, future))
    trees.loc[~trees.open, "probability"] = 1.0
    trees["majority"] = trees.probability > 0.5

    def figures(frame: pd.DataFrame) -> list[float]:
        between = frame[frame.checkpoint > 1]
        early = between[between.open]
        return [
            matthews_corrcoef(between.violated, between.probability > 0.5),
            matthews_corrcoef(between.violated, between.majority),
            matthews_corrcoef(early.violated, early.probability > 0.5),
            roc_auc_score(between.violated, between.probability),
            matthews_corrcoef(frame.violated, frame.probability > 0.5),
            roc_auc_score(frame.violated, frame.probability),
        ]

    rows = {f"seed {seed}": figures(frame) for seed, frame in zip(SEEDS, frames, strict=True)}
    rows |= {"mean": np.mean(list(rows.values()), 0), "LightGBM": figures(trees)}
    table(
        [
            *("", "MCC", "MCC of the vote", "MCC before the deadline", "AUC"),
            *("MCC with the first event", "AUC with the first event"),
        ],
        [[name, *(f"{value:.3f}" for value in row)] for name, row in rows.items()],
    )
    print_costs(models, future)


def next_activity(name: str, traces: list[Trace]) -> None:
    print(f"{name}, next activity with the end, five random folds of cases\n")
    folds = np.random.default_rng(1).permutation(len(traces)) % 5
    figures = []
    for fold in range(5):
        past = [trace for trace, its in zip(traces, folds, strict=True) if its != fold]
        test = [trace for trace, its in zip(traces, folds, strict=True) if its == fold]
        model = train(past, settings=Settings(seed=1))
        names = np.array(
            [n for t in past + test for n in [*(e.activity for e in t.activities[1:]), END]]
        )
        guesses = [p.next_activities[0][0] for _, each in model.predict(test) for p in each]
        cut = len(names) - len(guesses)
        rows = as_frame(
            {key: value for key, value in row.items() if key not in model.card.left_out}
            for trace in past + test
            for row in features(trace)
        )
        classes, labels = np.unique(names, return_inverse=True)
        trees = fit_trees(rows[:cut], labels[:cut], objective="multiclass", num_class=len(classes))
        peers = classes[trees.predict(rows[cut:]).argmax(1)]
        known, scored = (
            frame[frame.open] for frame in (checkpoints(model, c) for c in (past, test))
        )
        risks = scored.probability, known.violated.mean()
        briers = [np.square(risk - scored.violated).mean() for risk in risks]
        figures.append([np.mean(guesses == names[cut:]), np.mean(peers == names[cut:]), *briers])
    labels = "Next activity", "LightGBM", "Brier score at checkpoints", "Of a constant"
    table(
        ["", *(f"Fold {fold + 1}" for fold in range(5)), "Mean"],
        [
            [label, *(f"{value:.4f}" for value in (*row, row.mean()))]
            for label, row in zip(labels, np.transpose(figures), strict=True)
        ],
    )


def sepsis() -> None:
    traces = read("sepsis.csv.gz")
    for trace in traces:
        trace.attributes = {}
        trace.events = [Event(trace.case, event.activity, event.time) for event in trace.activities]
    next_activity("Sepsis with only activities and times", traces)


def occurrence(log: str, violation: str) -> None:
    past, future = thirds(old_enough(read(f"logs/{log}")))
    print(f"{log}, `{violation}`: {len(past):,} cases to learn from, {len(future):,} later ones\n")
    model = train(past, violation, Settings(seed=1))
    frame = checkpoints(model, future).assign(trees=boosted(model, past, future))
    frame = frame[frame.open]
    areas = [roc_auc_score(frame.violated, frame[name]) for name in ("probability", "trees")]
    table(["AUC before the outcome shows", "LightGBM"], [[f"{area:.3f}" for area in areas]])
    print_costs([model], future)


PARTS = {
    "cargo": cargo,
    "sepsis": sepsis,
    "helpdesk": lambda: next_activity("Helpdesk", read("logs/helpdesk.xes.gz")),
    "bpic2012": lambda: occurrence("bpic2012.xes.gz", "A_CANCELLED occurs"),
    "traffic": lambda: occurrence("traffic_fines.xes.gz", "Send for Credit Collection occurs"),
}


def main(names: Sequence[str] = ()) -> None:
    if not SHARED.is_dir():
        print(f"Skipped: prediction quality needs the public logs in {SHARED}.")
        return
    for name in names or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
