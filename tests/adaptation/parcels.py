"""Drives single parcels."""

from benchmarks.adaptation_world import DAY, PROCESS

EXPRESS = {"variables": {"express": True}, "threshold": 0.6, "untreated": 0}


def step(engine, case, days=0.3, **variables):
    engine.clock.advance(days * DAY)
    return engine.complete(case.tasks[0].id, variables)


def registered(engine, **options):
    return step(engine, engine.start(PROCESS, {"express": False}, **options))


def inspected(engine, damaged=True, **options):
    return step(engine, registered(engine, **options), damaged=damaged)


def delivered(engine, case, days=3):
    return step(engine, step(engine, case, days))


def wait(engine, days):
    engine.clock.advance(days * DAY)
    engine.run_due()


def automatic(engine, **settings):
    return engine.adaptations.configure(PROCESS, **{"mode": "automatic", **EXPRESS, **settings})
