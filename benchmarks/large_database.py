"""A large permit database, made quickly: simulated cases, copied many times by SQL."""

import logging
from datetime import UTC, datetime, timedelta

from engine_ext import Engine
from engine_ext.core.resources import data_folder
from engine_ext.db import Database, is_postgres
from engine_ext.simulation import Play, Simulator, load_scenario

PROCESS = "permit"
SIMULATED = 500


def build(location: str, cases: int, events: int) -> None:
    """At least this many of each. The latest of each copy are open; an experiment runs on all."""
    logging.getLogger("engine_ext.work.incidents").setLevel(logging.ERROR)
    span = timedelta(days=SIMULATED / 2)  # two permits come each day
    with Simulator(location, start=datetime.now(UTC) - span) as simulator:
        engine = simulator.engine
        play = Play(simulator, load_scenario(PROCESS))
        engine.ppis.define(PROCESS, "cycle_time", measure="duration", better="lower", target="P56D")
        versions = [version.label for version in engine.versions.list(PROCESS)]
        engine.experiments.start(PROCESS, versions, "cycle_time", context=["kind"], seed=1)
        engine.models.add(PROCESS, data_folder("models") / PROCESS)
        engine.adaptations.configure(PROCESS, variables={"expedite": True}, mode="ask", seed=1)
        play.schedule(range(1, SIMULATED + 1))
        simulator.run(until=simulator.clock.now() + span)
        _add_operators_work(engine)
        engine.run_due()
        db = engine.db
        have = [db.value(f"SELECT MAX(id) FROM {table}") for table in ("cases", "events")]
        _multiply(db, max(-(-cases // have[0]), -(-events // have[1])))
        if is_postgres(location):  # as autovacuum would have done while the tables grew
            db.rows(f"VACUUM ANALYZE {', '.join(db.table_names())}")
        engine.experiments.resume(PROCESS)  # brings its report up to date
        engine.run_due()


def _add_operators_work(engine: Engine) -> None:
    for number, task in enumerate(engine.tasks.list(limit=1000)):
        engine.tasks.assign(task.id, f"officer {number % 10}", by="lead officer")
        if number % 20 == 0:
            engine.incidents.open("hook", task.id, "Failed", process=PROCESS, case_id=task.case_id)


def _multiply(db: Database, times: int) -> None:
    """Copies every row that belongs to a case. Each copy's cases lie a day further back."""
    stride = db.value("SELECT MAX(id) FROM cases")
    day = 86_400 * 10**6
    changed = {
        **{name: f"{name} + n * {stride}" for name in ("case_id", "about_case")},
        **{name: f"{name} - n * {day}" for name in ("at", "started_at", "ended_at", "opened_at")},
        "start_day": "start_day - n",
        "key": "key || '/' || n",
    }
    special = {
        "cases": {"id": f"id + n * {stride}"},
        "incidents": {"subject": "subject || '/' || n"},
    }
    copies = f"""WITH RECURSIVE copies(n) AS (
        SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM copies WHERE n + 1 < {times})"""
    with db.transaction():
        for table in db.table_names():
            columns = db.column_names(table)
            owner = "id" if table == "cases" else "about_case" if table == "audit" else "case_id"
            if owner not in columns or table == "jobs":
                continue
            values = {name: changed.get(name, name) for name in columns if name != "id"}
            values |= special.get(table, {})
            db.execute(
                f"""{copies} INSERT INTO {table} ({", ".join(values)})
                    SELECT {", ".join(values.values())} FROM copies CROSS JOIN {table}
                    WHERE {owner} <= {stride}"""
            )
        db.set_next_id("cases", stride * times + 1)
        # The followers' results were copied too. Only the miner's counts stay those of the first.
        db.execute("UPDATE cursors SET position = (SELECT MAX(id) FROM events)")
