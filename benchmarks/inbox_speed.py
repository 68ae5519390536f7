"""The inbox with 100,000 open tasks and 50 teams, through Python, REST and the page.

It also runs on PostgreSQL if ENGINE_EXT_TEST_POSTGRES names a server.
"""

import os
import random
import sys
import tempfile
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median

from flask import Flask

from benchmarks.common import table, timed
from engine_ext import Engine, ManualClock
from engine_ext.db.transfer import copy
from engine_ext.web import EngineExt, User
from tests.runtime.offices import lanes, office, task

TASKS, TEAMS = 100_000, 50
BEGAN = datetime(2030, 1, 1, tzinfo=UTC)
CLERK = User("clerk 7", "worker", groups=["team7"])
USERS = {
    "a clerk of one team": CLERK,
    "a clerk of all 50": User("floater", "worker", groups=[f"team{n}" for n in range(TEAMS)]),
    "an owner": User("owner", "owner"),
}
VIEWS = (None, "mine", "teams")


def fill(path, tasks):
    """One open task in each case: 80% by candidate groups, 10% by a lane and 10% for anyone."""
    rng, clock = random.Random(1), ManualClock(BEGAN)
    timing = {"dueDate": "${due}", "priority": "${rank}"}
    with Engine(path, clock=clock, durability="normal") as engine:
        engine.teams.add_groups(f"team{n}" for n in range(TEAMS))
        engine.deploy(office(task("a", candidateGroups="${team}", **timing), process="groups"))
        engine.deploy(office(task("a", **timing), lanes(team3="a"), process="lane"))
        engine.deploy(office(task("a", **timing), process="anyone"))
        for _ in range(tasks // 1000):
            with engine.db.transaction():
                for process in rng.choices(["groups", "lane", "anyone"], [8, 1, 1], k=1000):
                    clock.advance(timedelta(seconds=20))
                    team, due = rng.randrange(TEAMS), f"P{rng.randint(1, 60)}D"
                    variables = {"team": f"team{team}", "due": due, "rank": rng.choice([0, 0, 50])}
                    case = engine.start(process, variables, by="portal")
                    if process == "groups" and rng.random() < 0.1:
                        engine.tasks.claim(case.tasks[0].id, by=f"clerk {team}")
    return clock


@contextmanager
def postgres_copy(path):
    import psycopg

    server, schema = os.environ["ENGINE_EXT_TEST_POSTGRES"], f"inbox_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            copy(path, url := f"{server}?options=-csearch_path%3D{schema}")
            for name in ("cases", "waits", "task_parties", "case_parties", "known_groups"):
                connection.execute(f"VACUUM ANALYZE {schema}.{name}")  # as autovacuum would
            yield url
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


def get(client, path):
    if (answer := client.get(f"/processes{path}")).status_code != 200:
        raise RuntimeError(f"{path} answered {answer.status}")


def milliseconds(work):
    return f"{1000 * median(timed(work) for _ in range(15)):.0f}"


def rows(name, database, clock):
    with Engine(database, clock=clock) as engine:
        for who, user in USERS.items():
            host = Flask(__name__)
            EngineExt(host, engine=engine, identify=lambda user=user: user, worker=False)
            fetch = partial(get, host.test_client())
            for view in VIEWS:
                query = f"?view={view}" if view else ""
                calls = (
                    partial(engine.tasks.list, user=user, view=view),
                    partial(fetch, f"/api/tasks{query}"),
                    partial(fetch, f"/tasks{query}"),
                )
                yield name, who, f"tasks: {view or 'all'}", *map(milliseconds, calls)
            calls = (
                partial(engine.cases.search, user=user),
                partial(fetch, "/api/cases"),
                partial(fetch, "/cases"),
            )
            yield name, who, "cases", *map(milliseconds, calls)


def main(tasks=TASKS):
    headers = ["Database", "User", "List", "Python, ms", "REST, ms", "Page, ms"]
    with tempfile.TemporaryDirectory() as folder:
        clock = fill(path := Path(folder) / "inbox.db", tasks)
        table(headers, rows("SQLite", path, clock))
        if os.environ.get("ENGINE_EXT_TEST_POSTGRES"):
            with postgres_copy(path) as url:
                table(headers, rows("PostgreSQL", url, clock))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
