"""Small logs, written as strings of activities."""

from datetime import UTC, datetime, timedelta

from engine_ext.core.events import Event, Trace
from engine_ext.mining import Miner, Thresholds

BEGIN = datetime(2030, 1, 1, tzinfo=UTC)


def traces(cases, first_day=0):
    """A case a day, an event a minute. "Pay:kim" is done by kim."""
    log = []
    for day, case in enumerate(cases, first_day):
        steps = (step.partition(":") for step in case.split())
        events = [
            Event(str(day), name, BEGIN + timedelta(day, 60 * minute), participant=who or None)
            for minute, (name, _, who) in enumerate(steps)
        ]
        log.append(Trace(str(day), events, started=BEGIN + timedelta(day)))
    return log


def discover(cases, **thresholds):
    miner = Miner()
    miner.add(traces(cases))
    return miner.discover(Thresholds(**thresholds))


def pairs(edges):
    return {f"{edge.source} {edge.target}" for edge in edges}


def gateways(model):
    return {(g.task, g.side): (g.kind, " ".join(g.branches)) for g in model.gateways}
