"""The miner's quality: the paper's sections 4.2 and 4.3, retirement, and counts against pm4py's."""

import argparse
import random
import statistics
import warnings
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise, product

from benchmarks.common import SHARED, table
from benchmarks.mining_models import BEGIN, PEOPLE, Models, true_edges, true_gateway
from engine_ext.core.events import Event, Trace
from engine_ext.logs import LogOptions, read_log
from engine_ext.mining import Miner, Thresholds
from engine_ext.mining.model import AUTOMATIC

MEASURES = ("fitness", "precision")
PM4PY_COLUMNS = {
    **dict.fromkeys(["Case ID", "case_id"], "case:concept:name"),
    **dict.fromkeys(["Activity", "activity"], "concept:name"),
    **dict.fromkeys(["Complete Timestamp", "timestamp"], "time:timestamp"),
}
PAPER = {
    "Activities": 1.0,
    "Participants": 0.71,
    "Input transitions": 0.95,
    "Output transitions": 0.91,
    "Output semantics": 1.0,
    "Input semantics": 1.0,
}


def mined(traces):
    miner = Miner()
    miner.add(traces)
    return miner


def kappa(ratings):
    """Cohen's kappa of pairs of labels."""
    one, other = (Counter(side) for side in zip(*ratings, strict=True))
    agreed = sum(a == b for a, b in ratings) / len(ratings)
    by_chance = sum(count * other[label] for label, count in one.items()) / len(ratings) ** 2
    return (agreed - by_chance) / (1 - by_chance)


def rate(before, after, found):
    """Yields each aspect with what the changed model says and what the miner says.

    A task's transitions count as right only if the whole set is.
    """
    people = {task.name: task.participants for task in found.model.activities}
    for name in before.names | after.names:
        yield "Activities", name in after.names, name in people
    for task, person in product(after.all("task"), PEOPLE):
        yield "Participants", task.performer == person, person in people.get(task.name, ())
    truth = true_edges(after)
    kinds = {(gateway.task, gateway.side): gateway.kind for gateway in found.model.gateways}
    for name, (way, side, own) in product(
        after.names, [("Input", "join", 1), ("Output", "split", 0)]
    ):
        expected, got = (
            frozenset(edge[1 - own] for edge in edges if edge[own] == name)
            for edges in (truth, found.graph.edges)
        )
        yield f"{way} transitions", expected, got
        yield f"{way} semantics", true_gateway(after, expected), kinds.get((name, side))


def changed_models(seeds, long_tailed=False):
    ratings = {rule: defaultdict(list) for rule in ("sound", "paper")}
    sizes, clean, noisy = [], [], []
    for seed in seeds:
        models = Models(seed, long_tailed)
        before = models.model()
        after = models.changed(before)
        sizes.append(len(before.names))
        original = models.log(before, range(300))
        miner = mined(original)
        found = miner.discover()
        noisy.append(found.conformance(original))
        clean.append(found.conformance(models.log(before, range(100), noise=0)))
        miner = Miner.load(miner.dump())
        miner.add(models.log(after, range(300, 500)))
        for rule, aspects in ratings.items():
            found = miner.discover(AUTOMATIC.changed(retirement=rule))
            for aspect, *labels in rate(before, after, found):
                aspects[aspect].append(labels)
    print(f"{len(sizes)} models of {statistics.mean(sizes):.1f} tasks on average, seeds {seeds},")
    print(f"with {'log-normal' if long_tailed else 'exponential'} waiting and working times\n")
    table(
        ["Kappa", "Default rule", "The paper's rule", "Published"],
        [
            [aspect, *(f"{kappa(by[aspect]):.3f}" for by in ratings.values()), published]
            for aspect, published in PAPER.items()
        ],
    )
    table(
        ["Unchanged models, replaying", "Token fitness", "Precision"],
        [
            [name, *(f"{statistics.mean(getattr(c, m) for c in checks):.4f}" for m in MEASURES)]
            for name, checks in [("the mined log", noisy), ("new cases without noise", clean)]
        ],
    )


def rare_branch_log(seed, cases=5000):
    """After A come B or C evenly, but one case in a hundred takes Rare."""
    draw = random.Random(seed)
    for number in range(cases):
        [branch] = draw.choices(["B", "C", "Rare"], [49.5, 49.5, 1])
        start = BEGIN + timedelta(hours=number)
        steps = enumerate(["A", branch, "D"])
        yield Trace(str(number), [Event(str(number), n, start + timedelta(0, s)) for s, n in steps])


def rare_branch(seeds):
    runs = Counter()
    for seed in seeds:
        miner = mined(rare_branch_log(seed))
        for rule in ("sound", "paper"):
            graph = miner.discover(Thresholds(retirement=rule)).graph
            runs[rule, "end"] += bool(graph.gone(("A", "Rare")))
            runs[rule, "ever"] += ("A", "Rare") in graph.absences
    rows = [
        ["Default rule, at any time", runs["sound", "ever"]],
        ["Default rule, at the end", runs["sound", "end"]],
        ["The paper's rule, at the end", runs["paper", "end"]],
    ]
    header = f"Share of {len(seeds)} runs"
    table(
        ["A steady 1% branch is retired", header], [[n, f"{k / len(seeds):.1%}"] for n, k in rows]
    )


def vanished_edges(traces):
    """The frequent successions that occur only in the middle of the drift log."""
    places = defaultdict(list)
    for place, trace in enumerate(traces):
        for a, b in pairwise(trace.events):
            places[a.activity, b.activity].append(place)
    return {edge for edge, at in places.items() if len(at) >= 30 and at[0] > 800 and at[-1] < 2000}


def drift():
    traces = list(read_log(SHARED / "logs/drift_swap.xes.gz", LogOptions(attributes=False)))
    vanished = vanished_edges(traces)
    retired = {(edge.source, edge.target) for edge in mined(traces).discover().model.retired}
    row = [len(vanished), len(vanished & retired), len(retired - vanished)]
    table(["Vanished edges of drift_swap", "Retired", "Others retired"], [row])


def peer_counts(path):
    """Read and counted by pm4py alone."""
    import pandas
    import pm4py

    if ".xes" in path.name:
        log = pm4py.read_xes(str(path), variant="iterparse", show_progress_bar=False)
    else:
        log = pandas.read_csv(path, dtype=str, keep_default_na=False).rename(columns=PM4PY_COLUMNS)
        log["time:timestamp"] = pandas.to_datetime(log["time:timestamp"], utc=True, format="mixed")
    return dict(pm4py.discover_dfg(log)[0])


def real_logs(paths):
    rows = []
    for path in paths:
        # pm4py counts start and complete rows apart.
        traces = list(read_log(path, LogOptions(lifecycle="", attributes=False)))
        whole, pieces = mined(traces).discover(), Miner()
        for piece in range(10):
            pieces.add(traces[piece::10])
            pieces = Miner.load(pieces.dump())
        again = pieces.discover()
        with warnings.catch_warnings(action="ignore"):
            same = whole.follows == peer_counts(path)
        check = whole.conformance(traces)
        rows.append(
            [
                path.name,
                f"{len(whole.follows):,}",
                "yes" if same else "NO",
                "yes" if (whole.model, whole.changes) == (again.model, again.changes) else "NO",
                *(f"{getattr(check, measure):.3f}" for measure in MEASURES),
            ]
        )
    headers = ["Log", "Counts", "Equal to pm4py's", "Ten pieces equal", "Fitness", "Precision"]
    table(headers, rows)


def main():
    parts = ["models", "long-tailed", "rare", "logs"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--first-seed", type=int, default=1000, help="seeds below 1000 tuned it")
    arguments = parser.parse_args()
    chosen, first = arguments.only, arguments.first_seed
    if "models" in chosen:
        changed_models(range(first, first + 200))
    if "long-tailed" in chosen:
        changed_models(range(first, first + 200), long_tailed=True)
    if "rare" in chosen:
        rare_branch(range(first, first + 400))
    if "logs" in chosen and SHARED.is_dir():
        drift()
        real_logs(sorted((SHARED / "logs").iterdir()))
    elif "logs" in chosen:
        print(f"Skipped the public logs: there is no {SHARED}.")


if __name__ == "__main__":
    main()
