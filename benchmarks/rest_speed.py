"""How fast each page and list answers on a large database, and what that does to running cases.

It calls a real `engine-ext serve` over HTTP. Pass a postgresql:// URL to use that, if it is empty.
"""

import json
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import requests

from benchmarks import large_database
from benchmarks.common import table, timed
from benchmarks.large_database import PROCESS
from engine_ext import Engine
from engine_ext.web import Accounts
from engine_ext.web.app import build_app

CASES, EVENTS = 100_000, 1_000_000
TARGET_MS = 200
STEPS = 300
USER = "reader"
# An export takes as long as its file; the others hold no data.
LEFT_OUT = re.compile(r".*/(static|docs|openapi|login|setup|export)\b.*|/api/(.*/log|users/.*)")
FILTERED = [
    "/cases?variable=kind = no such kind",
    f"/cases?process={PROCESS}&status=running",
    f"/process/{PROCESS}/versions?version=P1&other=P2&view=time",
    f"/process/{PROCESS}/mining?version=P2&view=time&detail=100",
    f"/process/{PROCESS}/ppis/define?name=cycle_time",
    "/api/cases?status=running",
    "/api/cases?status=cancelled",
    f"/api/cases?process={PROCESS}&version=P3&status=completed",
    "/api/cases?key=no-such-key",
    '/api/cases?variables={"kind":"felling"}',
    '/api/cases?variables={"kind":"no such kind"}',
    "/api/cases?before=1000",
    "/api/cases?limit=1000",
    f"/api/tasks?process={PROCESS}",
    "/api/tasks?assignee=officer 3",
    "/api/tasks?offset=10000",
    "/api/alarms?status=waiting",
    "/api/incidents?resolved=true",
    f"/api/audit?process={PROCESS}",
]


def addresses(engine: Engine) -> list[str]:
    """Every GET of the URL map, and the lists again with filters."""
    alarm = engine.adaptations.alarms(PROCESS, status="waiting")[0]
    task = engine.instance(alarm.case_id).tasks[0]
    parts = {
        "process": PROCESS,
        "label": task.version,
        "name": "cycle_time",
        "experiment": engine.experiments.report(PROCESS).id,
        "case_id": task.case_id,
        "task": task.id,
        "incident_id": engine.incidents.list()[0].id,
    }
    rules = [r.rule for r in build_app(engine).url_map.iter_rules() if "GET" in (r.methods or ())]
    return FILTERED + [
        re.sub(r"<(?:\w+:)?(\w+)>", lambda part: str(parts.get(part[1], 1)), rule)
        for rule in rules
        if not LEFT_OUT.fullmatch(rule)
    ]


class Client:
    def __init__(self, url: str, password: str, token: str) -> None:
        self._url = url
        self._session = session = requests.Session()
        session.trust_env = False
        csrf = re.findall(r'name="csrf_token" value="(.*?)"', session.get(f"{url}/login").text)[0]
        form = {"csrf_token": csrf, "name": USER, "password": password}
        session.post(f"{url}/login", form).raise_for_status()
        session.headers["Authorization"] = f"Bearer {token}"

    def get(self, path: str) -> requests.Response:
        return self._session.get(self._url + path)

    def start_case(self) -> None:
        body = {"variables": {"kind": "building", "expedite": False}}
        self._session.post(
            f"{self._url}/api/processes/{PROCESS}/cases", json=body
        ).raise_for_status()


@contextmanager
def served(location: str) -> Iterator[str]:
    command = ["-c", "from engine_ext.cli import main; main()", "serve", "--json", "--port", "0"]
    with subprocess.Popen(
        [sys.executable, *command, "--db", location], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield json.loads("".join(server.stdout.readline() for _ in range(4)))["url"].rstrip("/")
        finally:
            server.terminate()


def time_reading(client: Client, paths: list[str]) -> list[str]:
    """Prints the slowest, and returns the paths that answered, slowest first."""
    rows, skipped = [], []
    for path in paths:
        answers: list[requests.Response] = []
        times = [1000 * timed(lambda p=path, a=answers: a.append(client.get(p))) for _ in range(4)]
        if answers[0].ok:
            rows.append((statistics.median(times[1:]), times[0], path))
        else:
            skipped.append(f"{path} ({answers[0].status_code})")
    rows.sort(reverse=True)
    shown = [row for n, row in enumerate(rows) if n < 12 or row[1] > TARGET_MS]
    table(
        ["Slowest addresses", "Median ms", "First call ms"],
        [(f"`{path}`", f"{median:.0f}", f"{first:.0f}") for median, first, path in shown],
    )
    within = sum(median <= TARGET_MS for median, _, _ in rows)
    at_once = sum(first <= TARGET_MS for _, first, _ in rows)
    print(f"Within {TARGET_MS} ms: {within} of {len(rows)}; at the first call: {at_once}.")
    print(f"No answer to time: {', '.join(skipped) or 'none'}.\n")
    return [path for _, _, path in rows]


def time_steps(writer: Client, reader: Client, paths: list[str]) -> list[str]:
    """The times of starting cases while someone fetches the paths without a pause."""
    done = threading.Event()

    def read() -> None:
        for path in cycle(paths):
            if done.is_set():
                return
            reader.get(path)

    (thread := threading.Thread(target=read)).start()
    try:
        times = [1000 * timed(writer.start_case) for _ in range(STEPS)]
    finally:
        done.set()
        thread.join()
    cuts = statistics.quantiles(times, n=100)
    return [f"{ms:.1f}" for ms in (cuts[49], cuts[98])]


def measure(location: str) -> None:
    password = secrets.token_urlsafe()
    with Engine(location) as engine:
        accounts, db = Accounts(engine), engine.db
        accounts.users.add(USER, "administrator", password)
        token = accounts.tokens.create(USER, "benchmark").secret
        paths = addresses(engine)
        sizes = [db.value(f"SELECT COUNT(*) FROM {name}") for name in ("cases", "events", "waits")]
    print("{:,} cases, {:,} events, {:,} open tasks and other waits.\n".format(*sizes))
    with served(location) as url:
        reader, writer = Client(url, password, token), Client(url, password, token)
        slowest = time_reading(reader, paths)
        loads = {"nothing": [], "every address in turn": slowest, "the five slowest": slowest[:5]}
        table(
            ["Starting a case, while one client reads", "Median ms", "99th percentile ms"],
            [(name, *time_steps(writer, reader, load)) for name, load in loads.items()],
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        location = sys.argv[1] if len(sys.argv) > 1 else str(Path(folder, "large.db"))
        large_database.build(location, CASES, EVENTS)
        measure(location)


if __name__ == "__main__":
    main()
