"""Risk, end and reasons for open cases as of a date, with default settings, beside LightGBM.

python -m benchmarks.prediction_time_quality [PART…], such as stalls, reasons or sepsis
"""

import sys
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import prediction_world as world
from benchmarks.common import SHARED, table
from benchmarks.prediction_peer import as_frame, features, fit_trees, read
from engine_ext.core.events import Trace
from engine_ext.core.text import span
from engine_ext.prediction.model import Model
from engine_ext.prediction.moments import as_of
from engine_ext.prediction.reasons import explain
from engine_ext.prediction.training import Settings, train

SEED = 1
DATES = 24
PEER_MOMENTS = 60_000
AGE_GROUPS = 5
Moment = tuple[Trace, datetime]  # a case with all that became of it, and when it is scored


def waiting_features(moments: Sequence[Moment], leaks: Sequence[str]) -> list[dict[str, Any]]:
    rows = []
    for trace, now in moments:
        then = as_of(trace, now)
        *_, row = features(then)
        age, silence = now - trace.started, now - then.activities[-1].time
        row |= {f"by {event.participant}": 1 for event in then.activities}
        row |= {"age": age.total_seconds(), "silence": silence.total_seconds()}
        rows.append({name: value for name, value in row.items() if name not in leaks})
    return rows


def spread(traces: Sequence[Trace], spans: Sequence[timedelta], count: int) -> list[Moment]:
    """Moments drawn evenly from the first `spans` of the cases, in the cases' order."""
    random = np.random.default_rng(SEED)
    seconds = np.array([each.total_seconds() for each in spans])
    chosen = np.sort(random.choice(len(traces), count, p=seconds / seconds.sum()))
    return [(traces[at], traces[at].started + spans[at] * random.random()) for at in chosen]


class Peer:
    """LightGBM and the plain rate. Both learn from the cases whose limit had passed at `now`."""

    def __init__(self, past: list[Trace], now: datetime, limit: timedelta, leaks=()) -> None:
        self.limit, self._leaks = limit, leaks
        self._settled = [trace for trace in past if trace.started + limit <= now]
        self._spans = [min((t.ended or now) - t.started, limit) for t in self._settled]
        self._count = min(20 * len(self._settled), PEER_MOMENTS)

    def is_late(self, trace: Trace) -> bool:
        return trace.ended is None or trace.ended - trace.started > self.limit

    def plain_rates(self, moments: Sequence[Moment]) -> np.ndarray:
        spans = np.sort([each.total_seconds() for each in self._spans])
        ages = [(now - trace.started).total_seconds() for trace, now in moments]
        return sum(map(self.is_late, self._settled)) / (len(spans) - spans.searchsorted(ages))

    def trees(self, moments: Sequence[Moment]) -> tuple[Any, pd.DataFrame]:
        """The fitted trees, and their input for these moments."""
        seen = spread(self._settled, self._spans, self._count)
        frame = as_frame(waiting_features([*seen, *moments], self._leaks))
        late = np.array([self.is_late(trace) for trace, _ in seen])
        return fit_trees(frame[: len(seen)], late), frame[len(seen) :]

    def intervals(self, past: list[Trace], moments: Sequence[Moment]) -> np.ndarray:
        """The 10% and 90% quantiles of the seconds left. It can learn from finished cases only."""
        done = [trace for trace in past if trace.ended]
        seen = spread(done, [trace.ended - trace.started for trace in done], self._count // 3)
        frame = as_frame(waiting_features([*seen, *moments], self._leaks))
        left = np.log1p([(trace.ended - now).total_seconds() for trace, now in seen])
        fits = [
            fit_trees(frame[: len(seen)], left, objective="quantile", alpha=a) for a in (0.1, 0.9)
        ]
        return np.expm1([trees.predict(frame[len(seen) :]) for trees in fits])


def estimates(model: Model, moments: Sequence[Moment]) -> list[Any]:
    scored = model.latest(as_of(trace, now) for trace, now in moments)
    return [outlook.at(now) for (_, now), (_, _, outlook) in zip(moments, scored, strict=True)]


def public_log(name: str, traces: list[Trace], days: int | None = None) -> None:
    """Trains on the log as it stood when two thirds of its cases had begun; scores the rest."""
    cut = traces[len(traces) * 2 // 3].started
    past, future = world.log_at(traces, cut), [trace for trace in traces if trace.started > cut]
    older = [trace.ended - trace.started for trace in traces[: len(traces) // 3]]
    days = days or max(round(np.quantile(older, 0.75) / world.DAY), 1)
    limit = days * world.DAY
    # A log's last cases are there only if they ended in time for the export, so they are not used.
    last = min(traces[-1].started, max(trace.ended for trace in traces) - limit)
    dates = [cut + (last - cut) * (n + 1) / DATES for n in range(DATES)]
    moments = [(t, now) for now in dates for t in future if t.started <= now < t.ended]
    moments = moments[:: len(moments) // 20_000 + 1]
    model = train(past, f"duration > P{days}D", Settings(seed=SEED), now=cut)
    peer = Peer(past, cut, limit, list(model.card.left_out))

    ours = estimates(model, moments)
    in_doubt = [moment for moment, each in zip(moments, ours, strict=True) if each.outcome is None]
    trees, rows = peer.trees(in_doubt)
    late = np.array([peer.is_late(trace) for trace, _ in in_doubt])
    risks = [each.probability for each in ours if each.outcome is None]
    errors = np.square(
        [risks, trees.predict(rows), peer.plain_rates(in_doubt)] - late.astype(float)
    )
    ages = np.array([(now - trace.started) / limit for trace, now in in_doubt])
    groups = {"all": ages >= 0} | {
        f"to {span(limit * (n + 1) / AGE_GROUPS)}": (ages * AGE_GROUPS).astype(int) == n
        for n in range(AGE_GROUPS)
    }
    print(
        f"{name}, `duration > P{days}D`, {len(past):,} cases to learn from. {model.card.verdict}\n"
    )
    table(
        ["Age", "Scores", "Late", "Brier", "LightGBM", "Plain rate", "Ours ÷ LightGBM"],
        [
            [
                label,
                at.sum(),
                f"{late[at].mean():.0%}",
                *(f"{b:.4f}" for b in briers),
                f"{briers[0] / briers[1]:.3f}",
            ]
            for label, at in groups.items()
            if at.any()
            for briers in [errors[:, at].mean(1)]
        ],
    )
    left = np.array([(trace.ended - now).total_seconds() for trace, now in moments])
    bounds = [
        [(at - now).total_seconds() for at in e.end_interval]
        for (_, now), e in zip(moments, ours, strict=True)
    ]
    doubt = np.array([each.outcome is None for each in ours])
    table(
        ["80% interval", "Holds", "Ends sooner", "Ends later", "Holds within the limit"],
        [
            [
                who,
                *(
                    f"{share.mean():.1%}"
                    for share in (holds, left < low, left > high, holds[doubt])
                ),
            ]
            for who, (low, high) in {
                "Ours": np.transpose(bounds),
                "LightGBM": peer.intervals(past, moments),
            }.items()
            for holds in [(low <= left) & (left <= high)]
        ],
    )


def stalls() -> None:
    print("Half of the cases that come by post stall for good. Risk on registration:\n")
    rows = []
    for seed in (SEED, SEED + 1, SEED + 2):
        cases = world.stalling(1500, seed)
        now = cases[-1].started
        past, later = world.log_at(cases, now), world.stalling(3000, seed + 100, now)
        model = train(past, world.LATE, Settings(seed=seed), now=now)
        moments = [(trace, trace.started) for trace in later]
        trees, inputs = Peer(past, now, world.LIMIT).trees(moments)
        risks = [each.probability for each in estimates(model, moments)]
        figures = np.array([list(map(world.is_late, later)), risks, trees.predict(inputs)])
        by_post = np.array([trace.attributes["channel"] == "post" for trace in later])
        rows += [
            [seed, label, *(f"{mean:.3f}" for mean in figures[:, at].mean(1))]
            for label, at in (("post", by_post), ("the others", ~by_post))
        ]
    table(["Seed", "Channel", "Late", "Ours", "LightGBM"], rows)


def reasons() -> None:
    print("How often a planted cause is the first reason. LightGBM's is its largest SHAP value.\n")
    cases = [trace for trace, _ in world.permits(1500, SEED)]
    now = cases[-1].started
    past = world.log_at(cases, now)
    model = train(past, world.LATE, Settings(seed=SEED), now=now)
    random = np.random.default_rng(SEED)
    moments, causes = [], []
    for trace, cause in world.permits(1500, SEED + 100, now):
        if cause:
            # Any moment at which the cause has shown and the case still waits because of it.
            at = {event.activity: event.time for event in trace.events}
            shown = {"rework": at.get("Ask for documents"), "slow checker": at["Check"]}
            first = (shown | {"forgotten": at["Check"] + 3 * world.DAY}).get(cause, trace.started)
            last = min(
                at["Assess" if cause == "forgotten" else "Decide"], trace.started + world.LIMIT
            )
            moments.append((trace, first + (last - first) * random.random()))
            causes.append(cause)
    trees, rows = Peer(past, now, world.LIMIT).trees(moments)
    peers = rows.columns[trees.predict(rows, pred_contrib=True)[:, :-1].argmax(1)]
    columns = {
        "rework": "count_Ask_for_documents",
        "slow checker": "by_Checker_5",
        "forgotten": "silence",
    }
    hits = []
    for (trace, moment), cause, peer in zip(moments, causes, peers, strict=True):
        found = [(each.kind, each.subject) for each in explain(model, as_of(trace, moment), moment)]
        planted = world.CAUSES[cause]
        named = peer == columns.get(cause, planted[1]) or (planted[0], peer) == ("participant",) * 2
        hits.append((cause, found[:1] == [planted], planted in found, named))
    frame = pd.DataFrame(hits, columns=["cause", "first", "among", "peer"]).set_index("cause")
    table(
        ["Cause", "Cases", "First reason", "Among the three", "LightGBM's first"],
        [
            [cause, len(own), *(f"{share:.1%}" for share in own.mean())]
            for cause, own in [*frame.groupby("cause"), ("all", frame)]
        ],
    )


LOGS = {
    "sepsis": "sepsis.csv.gz",
    "helpdesk": "logs/helpdesk.xes.gz",
    "bpic2012": "logs/bpic2012.xes.gz",
    "traffic": "logs/traffic_fines.xes.gz",
    "traffic-year": "logs/traffic_fines.xes.gz",  # a limit that no yearly batch straddles
}
SIMULATED = {"stalls": stalls, "reasons": reasons}


def main(names: Sequence[str] = ()) -> None:
    for name in names or [*SIMULATED, *LOGS]:
        if name in SIMULATED:
            SIMULATED[name]()
        elif SHARED.is_dir():
            public_log(name, read(LOGS[name]), 365 if name == "traffic-year" else None)
        else:
            print(f"Skipped {name}: it needs the public logs in {SHARED}.")


if __name__ == "__main__":
    main(sys.argv[1:])
