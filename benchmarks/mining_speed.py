"""The miner's speed and memory beside pm4py's, and what a page waits for."""

import argparse
import gc
import gzip
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import msgspec

from benchmarks.common import SHARED, table, timed
from engine_ext import Engine
from engine_ext.core.events import Event
from engine_ext.logs import LogOptions, read_log
from engine_ext.mining import Miner

FINES = SHARED / "logs" / "traffic_fines.xes.gz"
PEER = """
import sys, pm4py
log = pm4py.read_xes(sys.argv[1], variant=sys.argv[2], show_progress_bar=False)
pm4py.discover_heuristics_net(log)
"""


def streams():
    """Both take one stream in order of time, with the cases interleaved, and end with a graph."""
    from pm4py.streaming.algo.discovery.dfg import algorithm

    def ours(stream):
        miner = Miner()
        miner.update(stream)
        return miner.discover().model

    def theirs(stream):
        graph = algorithm.apply()
        for event in stream:
            graph.receive(event)
        return graph.get()

    rows = []
    for name in ("traffic_fines", "bpic2012", "helpdesk"):
        options = LogOptions(attributes=False, lifecycle="")
        traces = list(read_log(SHARED / "logs" / f"{name}.xes.gz", options))
        events = [event for trace in traces for event in trace.events]
        ends = [Event(trace.case, "", trace.events[-1].time, "end") for trace in traces]
        stream = sorted(events + ends, key=lambda event: event.time)
        plain = [
            {"case:concept:name": event.case, "concept:name": event.activity}
            for event in stream
            if event.kind != "end"
        ]
        # As if they had just been read, in this order.
        stream = msgspec.msgpack.decode(msgspec.msgpack.encode(stream), type=list[Event])
        plain = msgspec.msgpack.decode(msgspec.msgpack.encode(plain))
        gc.freeze()  # neither side pays for walking the benchmark's own data
        us, peer = (
            len(events) / min(timed(lambda run=run, data=data: run(data)) for _ in range(3))
            for run, data in ((ours, stream), (theirs, plain))
        )
        gc.unfreeze()
        rows.append([name, f"{len(events):,}", f"{us:,.0f}", f"{peer:,.0f}", f"{us / peer:.1f}"])
    table(["Events a second", "Events", "engine-ext", "pm4py streaming graph", "Ratio"], rows)


def run(*command):
    """Seconds and peak megabytes of a whole process."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, command)], **quiet) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def mine(log):
    return run("-c", "from engine_ext.cli import main; main()", "mine", log, "--json")


def tenfold(path):
    """Written piecemeal, as a child's peak memory is never reported below its parent's."""
    with gzip.open(path, "wb", 1) as larger:
        for copy in range(10):
            with gzip.open(FINES) as log:
                head, trace = re.split(b"(?=<trace>)", log.read(2**20), maxsplit=1)
                larger.write(trace if copy else head + trace)
                held = b""
                while block := log.read(2**20):
                    larger.write((held + block)[:-100])
                    held = (held + block)[-100:]
                larger.write(held if copy == 9 else held.replace(b"</log>", b""))
    return path


def whole_process(folder):
    results = {"engine-ext mine": mine(FINES)}
    results["pm4py, lxml reader"] = run("-c", PEER, FINES, "iterparse")
    if find_spec("rustxes"):
        results["pm4py, Rust reader"] = run("-c", PEER, FINES, "rustxes")
    else:
        print("Skipped pm4py's Rust reader: rustxes is not installed.\n")
    results["engine-ext mine, the log ten times over"] = mine(tenfold(folder / "tenfold.xes.gz"))
    seconds, megabytes = results["engine-ext mine"]
    table(
        ["traffic_fines, whole process", "Seconds", "Ratio", "Peak MB", "Ratio"],
        [
            [name, f"{s:.1f}", f"{s / seconds:.1f}", f"{mb:.0f}", f"{mb / megabytes:.1f}"]
            for name, (s, mb) in results.items()
        ],
    )


def pages(folder):
    """Each call comes just after a new event, so that nothing is cached."""
    with Engine(folder / "pages.db", durability="normal") as engine:
        mining, options = engine.mining, LogOptions(attributes=False)
        rows = []
        for copy in "ab":
            events = engine.imports.add("fines", FINES, options, key_prefix=copy).events
            rows.append(
                [f"Following import {copy}", f"{events / timed(engine.run_due):,.0f} a second"]
            )
        mining.deploy("fines")
        calls = ["model", "changes", "map", "bpmn", "conformance", "differences"]
        for call in calls:
            times = []
            for number in range(5):
                engine.posting.post("fines", f"{call} {number}", "Create Fine")
                engine.run_due()
                times.append(timed(partial(getattr(mining, call), "fines")))
            rows.append([call, f"{statistics.median(times) * 1000:.0f} ms"])
        table([f"{mining.model('fines').events:,} events in the engine", "Median"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", action="store_true", help="time engine.mining instead")
    only_pages = parser.parse_args().pages
    if not SHARED.is_dir():
        print(f"Skipped: there is no {SHARED}.")
        return
    with tempfile.TemporaryDirectory() as folder:
        if only_pages:
            pages(Path(folder))
        else:
            whole_process(Path(folder))
            streams()


if __name__ == "__main__":
    main()
