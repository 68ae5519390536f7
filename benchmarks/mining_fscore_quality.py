"""Alignment fitness, precision and F-score of the mined BPMN, beside pm4py's sound models."""

import argparse
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import harmonic_mean

import pm4py
from pm4py.objects.log.obj import Event, EventLog, Trace

from benchmarks.alignments import Markings, TooManyMarkings
from benchmarks.common import SHARED, table
from benchmarks.mining_quality import mined
from engine_ext.logs import LogOptions, read_log
from engine_ext.mining import Thresholds

LOGS = ("sepsis.csv.gz", "logs/helpdesk.xes.gz", "logs/bpic2012.xes.gz")


def split_miner(log, **settings):
    return pm4py.convert_to_petri_net(pm4py.discover_bpmn_split_miner(log, **settings))


inductive, heuristics = pm4py.discover_petri_net_inductive, pm4py.discover_petri_net_heuristics
USUAL = {
    "Split Miner": split_miner,
    "Heuristics Miner": heuristics,
    **{f"Inductive Miner, noise {n}": partial(inductive, noise_threshold=n) for n in (0, 0.2)},
}
SEARCHED = {
    **{
        f"Split Miner, ε {e}, η {h}": partial(split_miner, epsilon=e, eta=h)
        for e in (0, 0.1, 0.5, 1)
        for h in (0, 0.4, 0.8)
    },
    **{
        f"Inductive Miner, noise {n}": partial(inductive, noise_threshold=n)
        for n in (0.4, 0.6, 0.8)
    },
    "Heuristics Miner, dependency 0.99": partial(heuristics, dependency_threshold=0.99),
}


def as_petri_net(bpmn):
    """As pm4py reads the file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mined.bpmn")
        path.write_bytes(bpmn)
        return pm4py.convert_to_petri_net(pm4py.read_bpmn(str(path)))


def as_event_log(variants):
    cases = ([Event({"concept:name": task}) for task in case] for case in variants.elements())
    return EventLog(list(map(Trace, cases)))


def scores(net, variants):
    """Fitness, precision and F-score. None if the net is not sound, or too large to tell."""
    try:
        markings = Markings(*net)
    except TooManyMarkings:
        return None
    if not markings.sound:
        return None
    both = markings.fitness(variants), markings.precision(variants)
    return *both, harmonic_mean(both)


def compare(path, verify):
    traces = list(read_log(path, LogOptions(attributes=False)))
    variants = Counter(tuple(event.activity for event in trace.activities) for trace in traces)
    log, miner = as_event_log(variants), mined(traces)
    found = miner.discover()
    chosen = f"noise {found.thresholds.noise}" + ("" if found.thresholds.blocks else ", no blocks")
    nets = {
        f"engine-ext (chose {chosen})": as_petri_net(found.bpmn()),
        "engine-ext, --no-automatic": as_petri_net(miner.discover(Thresholds()).bpmn()),
    }
    results = {name: scores(net, variants) for name, net in nets.items()}
    for title, miners in [("usual settings", USUAL), ("searched settings", USUAL | SEARCHED)]:
        peers = {name: discover(log) for name, discover in miners.items()}
        sound = {name: got for name, net in peers.items() if (got := scores(net, variants))}
        best = max(sound, key=lambda name: sound[name][2])
        name = f"pm4py's best, {title}: {best}"
        nets[name], results[name] = peers[best], sound[best]
    for name, got in results.items():
        row = [path.name, name, *(f"{figure:.3f}" for figure in got)]
        if verify and "--no-automatic" not in name:
            fitness = pm4py.fitness_alignments(log, *nets[name])["average_trace_fitness"]
            row.append(f"{fitness:.3f}, {pm4py.precision_alignments(log, *nets[name]):.3f}")
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, default=[SHARED / name for name in LOGS])
    parser.add_argument("--verify", action="store_true", help="by pm4py's own slow alignments too")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.logs if not path.is_file()]:
        print(f"Skipped: there is no {', '.join(missing)}.")
        return
    headers = ["Log", "Model", "Fitness", "Precision", "F-score"]
    with warnings.catch_warnings(action="ignore"):
        rows = (row for path in arguments.logs for row in compare(path, arguments.verify))
        table(headers + ["By pm4py"] * arguments.verify, rows)


if __name__ == "__main__":
    main()
