"""Each open case's forecast, from which its risk follows at any moment without the model."""

from engine_ext.db import Database

KNOTS = 24


def migrate(db: Database) -> None:
    knots = ", ".join(f"t{n} BIGINT, p{n} DOUBLE PRECISION" for n in range(KNOTS))
    db.run_script(
        f"""CREATE TABLE forecasts (
                case_id BIGINT PRIMARY KEY,
                model BIGINT NOT NULL,
                checkpoint BIGINT NOT NULL,
                -- The case's last event when it was read from the log, or 0 if a step made it.
                position BIGINT NOT NULL,
                forecast TEXT NOT NULL
            );
            -- What ranking needs of a forecast. Its risk runs straight from p0 at t0 to p1 at t1.
            CREATE TABLE risk_curves (
                case_id BIGINT PRIMARY KEY,
                model BIGINT NOT NULL,
                outcome BIGINT,
                deadline BIGINT,
                {knots}
            );"""
    )
    # Until this job has run, the open cases count as unscored.
    db.execute(
        """INSERT INTO jobs (kind, key, process, payload, due)
           SELECT 'score_open_cases', 'score_open_cases:' || process, process, '{}', 0
           FROM settings WHERE name = 'model'"""
    )
