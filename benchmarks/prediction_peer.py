"""LightGBM as the prediction benchmarks' peer."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.common import SHARED
from engine_ext.core.events import Trace
from engine_ext.logs import read_log
from engine_ext.prediction.training.cases import by_start


def read(name: str) -> list[Trace]:
    return by_start(list(read_log(SHARED / name)))


def features(trace: Trace) -> Iterator[dict[str, Any]]:
    """The usual input for trees: activity counts, last values, and times relative to now."""
    variables, counts, previous = dict(trace.attributes), Counter(), trace.started
    for position, event in enumerate(trace.activities, 1):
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


def as_frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype(str).astype("category")
    frame.columns = [re.sub(r"\W", "_", name) for name in frame.columns]
    return frame.loc[:, ~frame.columns.duplicated()]


def fit_trees(rows: pd.DataFrame, labels: np.ndarray, **more: Any) -> lightgbm.Booster:
    """The latest fifth of the rows sets the number of trees."""
    cut = len(rows) * 4 // 5
    settings = {"objective": "binary", "learning_rate": 0.05, "min_data_in_leaf": 100}
    settings |= {"feature_fraction": 0.7, "num_threads": 1, "verbose": -1, "seed": 1} | more
    trial = lightgbm.train(
        settings,
        fit := lightgbm.Dataset(rows[:cut], labels[:cut]),
        1000,
        [lightgbm.Dataset(rows[cut:], labels[cut:], reference=fit)],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    return lightgbm.train(settings, lightgbm.Dataset(rows, labels), trial.best_iteration)
