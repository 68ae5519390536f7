"""Counts retention in calendar years, and finishes the erasures of earlier releases."""

from datetime import timedelta

from msgspec import json

YEAR = timedelta(days=365)


def migrate(db):
    for process, text in db.rows("SELECT process, value FROM settings WHERE name = 'retention'"):
        written = json.decode(text)["value"]
        period = json.decode(json.encode(written), type=timedelta)
        # "P12Y" was stored as 4,380 days. If days were meant, cases stay a few days longer.
        value = {"format": 2, "value": written if period % YEAR else f"P{period // YEAR}Y"}
        db.execute(
            "UPDATE settings SET value = ? WHERE process = ? AND name = 'retention'",
            (json.encode(value).decode(), process),
        )
        # The keys that retention has erased were not noted, but their age tells them.
        db.execute(
            """INSERT INTO erased_keys (process, digest, ended_at)
               SELECT process, '', MAX(at) - ? FROM audit
               WHERE process = ? AND action = 'erase expired'
                 AND process IN (SELECT process FROM audit WHERE action = 'log imported')
               GROUP BY process""",
            (period // timedelta(microseconds=1), process),
        )

    quoting = "SELECT id, message FROM incidents WHERE source IN ('follower', 'job', 'training')"
    for number, message in db.rows(quoting):
        own, _, cause = message.partition(": ")
        db.execute(
            "UPDATE incidents SET message = ?, cause = ? WHERE id = ?", (own, cause or None, number)
        )
    db.execute(
        """INSERT INTO erasure_cleanups (erased_from, since, requested)
           SELECT process, MAX(at), 1 FROM audit WHERE action IN ('erase', 'erase expired')
           GROUP BY process"""
    )
