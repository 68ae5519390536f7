"""Steps through REST on one and two nodes that share a PostgreSQL, and what a step costs there."""

import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import quantiles
from urllib.parse import urlsplit

from benchmarks.common import table
from benchmarks.rest_speed import served
from benchmarks.steps_speed import DIAGRAM
from engine_ext import Engine
from engine_ext.web import Accounts
from tests.postgres_cluster import Cluster, programs

CLIENTS = 8
SECONDS = 12


def cpu_seconds(parent):
    """Of a process's children, living or ended, and its own."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:  # it has just ended
            continue
        if parent in (int(path.parent.name), int(fields[1])):
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def client(url, token, seconds):
    """Starts and completes cases for a while. Returns each call's seconds."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    latencies, tasks = [], []
    end = time.perf_counter() + seconds
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        while (began := time.perf_counter()) < end:
            path = f"tasks/{tasks[0]['id']}/complete" if tasks else "processes/helicopter/cases"
            asked = [field["name"] for task in tasks[:1] for field in task["form"]]
            body = json.dumps({"variables": {"passed": True} if "passed" in asked else {}})
            connection.request("POST", f"/api/{path}", body, headers)
            tasks = json.load(connection.getresponse())["tasks"]
            latencies.append(time.perf_counter() - began)
    return latencies


def load(urls, token, seconds):
    with ThreadPoolExecutor(CLIENTS) as pool:
        calls = pool.map(lambda n: client(urls[n % len(urls)], token, seconds), range(CLIENTS))
        return [latency for some in calls for latency in some]


def measure(cluster, token, nodes):
    with ExitStack() as stack:
        urls = [stack.enter_context(served(cluster.url)) for _ in range(nodes)]
        load(urls, token, 1)
        before = cpu_seconds(cluster.process_id())
        latencies = load(urls, token, SECONDS)
        server = cpu_seconds(cluster.process_id()) - before
    percentiles = quantiles(latencies, n=100)
    return (
        nodes,
        f"{len(latencies) / SECONDS:,.0f}",
        f"{percentiles[49] * 1e3:.1f}",
        f"{percentiles[98] * 1e3:.1f}",
        f"{server / len(latencies) * 1e6:,.0f}",
    )


def main():
    if not programs():
        print("Skipped: PostgreSQL is not installed.\n")
        return
    with Cluster(fsync=True) as cluster:
        with Engine(cluster.url) as engine:
            engine.deploy(DIAGRAM)
            accounts = Accounts(engine)
            accounts.users.add("load", "worker")
            token = accounts.tokens.create("load", "benchmark").secret
        table(
            ["Nodes", "Steps per second", "Median ms", "p99 ms", "PostgreSQL's CPU per step, µs"],
            (measure(cluster, token, nodes) for nodes in (1, 2)),
        )


if __name__ == "__main__":
    main()
