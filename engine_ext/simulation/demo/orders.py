"""Mining: the order process loses a rule and a participant, and the model follows."""

from msgspec import Struct

from engine_ext.mining.model import Change, ProcessModel
from engine_ext.simulation.playing import Play


class Retirement(Struct):
    change: Change
    case: int  # the orders that had arrived by then


class MiningStory(Struct):
    model: ProcessModel
    changed_at_case: int | None
    retirements: list[Retirement]  # of tasks and participants, oldest first


def story(play: Play) -> MiningStory:
    engine = play.simulator.engine
    starts = [trace.started for trace in engine.log.traces(play.process) if trace.started]
    retirements = [
        Retirement(change, sum(start <= change.time for start in starts))
        for change in reversed(engine.mining.changes(play.process))
        if change.time and change.action == "retired" and change.what in ("task", "participant")
    ]
    changed_at = play.scenario.versions["after"].from_case
    return MiningStory(engine.mining.model(play.process), changed_at, retirements)
