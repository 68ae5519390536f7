"""Gives each stored value a format version and named fields, and each token a named state."""

import msgspec
from msgspec import json, msgpack

from engine_ext.core import values
from engine_ext.spiff import needs_trust

STATES = {4: "future", 8: "waiting", 16: "ready", 32: "started", 64: "completed", 128: "error"}


def migrate(db):
    def rewrite(table, key, column, change, condition="1 = 1"):
        keys = db.rows(f"SELECT {key} FROM {table} WHERE {column} IS NOT NULL AND {condition}")
        marks = ", ".join("?" for _ in key.split(","))
        update = f"UPDATE {table} SET {column} = ? WHERE ({key}) = ({marks})"
        for row in keys:
            old = db.value(f"SELECT {column} FROM {table} WHERE ({key}) = ({marks})", row)
            db.execute(update, (change(old), *row))

    rewrite("settings", "process, name", "value", with_actions("plan"), "name = 'adaptation'")
    rewrite("alarms", "case_id", "grounds", with_actions("actions"))
    for table, column in [
        ("settings", "value"),
        ("alarms", "grounds"),
        ("experiments", "state"),
        ("experiments", "results"),
        ("models", "target"),
        ("models", "recipe"),
        ("trainings", "request"),
        ("trainings", "comparison"),
    ]:
        db.execute(f"""UPDATE {table} SET {column} = '{{"format":1,"value":' || {column} || '}}'""")
    for table in ("experiment_history", "experiment_outcomes"):
        rewrite(table, "id", "outcome", named("ended_at cancelled values"))
    score = named("activity next_activities remaining_seconds remaining_interval")
    rewrite("scores", "case_id, checkpoint", "detail", score)
    rewrite("mining_cases", "case_id", "tail", lambda old: wrapped(tail(msgpack.decode(old))))
    rewrite("mining_journal", "process, position", "pieces", pieces)
    rewrite("cases", "id", "state", tokens)
    for number, process, files in db.rows("SELECT id, process, files FROM versions"):
        if needs_trust(msgpack.decode(files), process):
            db.execute("UPDATE versions SET trusted = 1, needs_trust = 1 WHERE id = ?", (number,))


def wrapped(value):
    return json.encode({"format": 1, "value": value})


def fields(names, row):
    return dict(zip(names.split(), row, strict=True))


def named(names):
    return lambda old: wrapped(fields(names, json.decode(old))).decode()


def with_actions(name):
    def change(old):
        holder = json.decode(old)
        holder[name]["variables"] = values.pack(holder[name].get("variables", {}))
        return json.encode(holder).decode()

    return change


def tail(row):
    return fields("version path time ending", row)


def pieces(old):
    found = [fields("case after steps ending taken_back", row) for row in msgpack.decode(old)]
    for piece in found:
        piece["after"] = tail(piece["after"])
        piece["steps"] = [fields("activity time participant started", s) for s in piece["steps"]]
    return wrapped(found)


def tokens(old):
    try:
        issued, rows = msgpack.decode(old[1:])
        for row in rows:
            row[3] = STATES[row[3]]
            if incident := row[7]:
                incident[2] = STATES[incident[2]] == "completed"
    except (msgspec.DecodeError, ValueError, LookupError, TypeError):
        return old  # one damaged case must not stop the upgrade
    return b"\2" + msgpack.encode((issued, rows))
