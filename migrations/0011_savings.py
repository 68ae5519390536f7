"""Gives alarms the costs of their time, and sets migrated cases' PPI values apart."""

import json

SCHEMA = """
-- Alarms whose plan is gone get the costs at which they were valued until now.
ALTER TABLE alarms ADD COLUMN penalty DOUBLE PRECISION NOT NULL DEFAULT 1;
ALTER TABLE alarms ADD COLUMN cost DOUBLE PRECISION NOT NULL DEFAULT 0.25;

CREATE TABLE erased_alarms (
    process TEXT NOT NULL,
    -- In which they were raised, since 1970.
    hour BIGINT NOT NULL,
    status TEXT NOT NULL,
    untreated_share DOUBLE PRECISION NOT NULL,
    penalty DOUBLE PRECISION NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    -- -1 if it never became known.
    violated BIGINT NOT NULL,
    alarms BIGINT NOT NULL,
    PRIMARY KEY (process, hour, status, untreated_share, penalty, cost, violated)
);
INSERT INTO erased_alarms
SELECT process, hour, status, untreated_share, 1, 0.25, violated, alarms FROM alarm_totals;
DROP TABLE alarm_totals;

-- The late cases among those with ids above `after_case`, with and without adaptations, as JSON.
CREATE TABLE office_tallies (
    process TEXT NOT NULL,
    after_case BIGINT NOT NULL,
    last_case BIGINT NOT NULL,
    tallies TEXT NOT NULL,
    PRIMARY KEY (process, after_case)
);
"""


def migrate(db):
    db.run_script(SCHEMA)
    for process, text in db.rows("SELECT process, value FROM settings WHERE name = 'adaptation'"):
        costs = json.loads(text)["value"]["costs"]
        for table in ("alarms", "erased_alarms"):
            db.execute(
                f"UPDATE {table} SET penalty = ?, cost = ? WHERE process = ?",
                (costs["penalty"], costs["adaptation"], process),
            )
    migrated = db.rows(
        """SELECT events.version, cases.version, cases.id
           FROM cases JOIN events ON case_id = cases.id
           WHERE kind = 'start' AND origin = 'engine' AND events.version <> cases.version"""
    )
    db.execute_many(
        "UPDATE ppi_values SET version = ? WHERE case_id = ?",
        [(f"{first} → {last}", case_id) for first, last, case_id in migrated],
    )
