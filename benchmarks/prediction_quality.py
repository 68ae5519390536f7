"""Prediction quality on public logs, with default settings, beside LightGBM.

python -m benchmarks.prediction_quality [cargo] [helpdesk] [bpic2012] [traffic]
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from benchmarks.common import SHARED, table
from engine_ext.core.events import Trace
from engine_ext.logs import read_log
from engine_ext.prediction.evaluation import evaluate
from engine_ext.prediction.model import Model
from engine_ext.prediction.policies import Costs
from engine_ext.prediction.training import Settings, train
from engine_ext.prediction.training.cases import by_start, old_enough

SEEDS = (1, 2, 3)
ADAPTATION_COSTS = (0.1, 0.25, 0.4)


def read(name: str) -> list[Trace]:
    return by_start(list(read_log(SHARED / "logs" / name)))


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


def features(trace: Trace) -> Iterator[dict[str, Any]]:
    """The usual input for trees: activity counts, last values, and times relative to now."""
    variables, counts, previous = dict(trace.attributes), Counter(), trace.started
    for position, event in enumerate(trace.activities[:-1], 1):
        variables.update(event.data)
        counts[f"count {event.activity}"] += 1
        row = {
            "activity": event.activity,
            "branch": event.branch,
            "participant": event.participant,
            "position": position,
            "elapsed": (event.time - trace.started).total_seconds(),
            "gap": (event.time - previous).total_seconds(),
            "hour": event.time.hour,
            "weekday": event.time.weekday(),
            **counts,
        }
        dates = {name: at for name, at in variables.items() if isinstance(at, datetime)}
        for name, value in variables.items():
            if name in dates:
                others = {"now": event.time, "start": trace.started, **dates}
                row |= {f"{name} {o}": (value - at).total_seconds() for o, at in others.items()}
            else:
                row[name] = float(value) if str(value).isdigit() else value
        previous = event.time
        yield row


def boosted(model: Model, past: list[Trace], future: list[Trace]) -> np.ndarray:
    """LightGBM's probabilities, from the same checkpoints. The latest fifth sets its size."""
    frame = pd.DataFrame(row for trace in past + future for row in features(trace))
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype(str).astype("category")
    frame.columns = [f"f{at}" for at in range(frame.shape[1])]
    known = checkpoints(model, past)
    rows, violated = frame[: len(known)][known.open], known.violated[known.open]
    cut = len(rows) * 4 // 5
    settings = {"objective": "binary", "learning_rate": 0.05, "min_data_in_leaf": 100}
    settings |= {"feature_fraction": 0.7, "num_threads": 1, "verbose": -1, "seed": 1}
    trial = lightgbm.train(
        settings,
        fit := lightgbm.Dataset(rows[:cut], violated[:cut]),
        1000,
        [lightgbm.Dataset(rows[cut:], violated[cut:], reference=fit)],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    trees = lightgbm.train(settings, lightgbm.Dataset(rows, violated), trial.best_iteration)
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
    past, future = thirds(read("cargo2000.csv.gz"))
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


def helpdesk() -> None:
    print("Helpdesk, next activity with the end, five random folds of cases\n")
    traces = read("helpdesk.xes.gz")
    folds = np.random.default_rng(1).permutation(len(traces)) % 5
    accuracies = []
    for fold in range(5):
        past = [trace for trace, its in zip(traces, folds, strict=True) if its != fold]
        test = [trace for trace, its in zip(traces, folds, strict=True) if its == fold]
        model = train(past, settings=Settings(seed=1))
        hits = [
            prediction.next_activities[0][0] == actual
            for trace, predictions in model.predict(test)
            for prediction, actual in zip(
                predictions, [*(e.activity for e in trace.activities[1:]), "[end]"], strict=True
            )
        ]
        accuracies.append(np.mean(hits))
    shares = [f"{share:.2%}" for share in (*accuracies, np.mean(accuracies))]
    table([*(f"Fold {fold + 1}" for fold in range(5)), "Mean"], [shares])


def occurrence(log: str, violation: str) -> None:
    past, future = thirds(old_enough(read(log)))
    print(f"{log}, `{violation}`: {len(past):,} cases to learn from, {len(future):,} later ones\n")
    model = train(past, violation, Settings(seed=1))
    frame = checkpoints(model, future).assign(trees=boosted(model, past, future))
    frame = frame[frame.open]
    areas = [roc_auc_score(frame.violated, frame[name]) for name in ("probability", "trees")]
    table(["AUC before the outcome shows", "LightGBM"], [[f"{area:.3f}" for area in areas]])
    print_costs([model], future)


PARTS = {
    "cargo": cargo,
    "helpdesk": helpdesk,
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
