"""Adaptation: permits that are likely to be late are expedited, and compared with their twins."""

from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct

from engine_ext.core.events import Trace
from engine_ext.core.resources import data_folder
from engine_ext.simulation.playing import Play
from engine_ext.simulation.rehearsal import start_experiment
from engine_ext.simulation.simulator import Progress, Simulator

_ASKING = timedelta(days=10)


class AdaptationStory(Struct):
    cases: int
    running: int
    scored: int
    alarms: int
    adapted: int
    control: int  # alarmed, but left alone to measure the effect
    awaiting_approval: int
    due: int  # the cases whose deadline has come
    late_with: int
    late_without: int
    experiment: str


def prepare(play: Play, end: datetime) -> None:
    """Alarms act by themselves at first. The last ones wait, for the visitor to answer."""
    engine = play.simulator.engine
    start_experiment(play)
    engine.models.add(play.process, data_folder("models") / "permit")
    configure = partial(
        engine.adaptations.configure,
        play.process,
        variables={"expedite": True},
        timer=False,  # the variable acts at the next gateway, so it cannot help a case at rest
        seed=abs(play.seed),
    )
    configure(mode="automatic")
    play.simulator.at(end - _ASKING, partial(configure, mode="ask"))


def story(play: Play, begin: datetime, progress: Progress | None) -> AdaptationStory:
    engine, now = play.simulator.engine, play.simulator.clock.now()
    traces = list(engine.log.traces(play.process))
    twins = _without_adaptation(play, begin, traces, progress)
    alarms = engine.adaptations.counts(play.process)
    due = [place for place, trace in enumerate(traces) if trace.attributes["deadline"] < now]
    return AdaptationStory(
        cases=len(traces),
        running=sum(trace.ended is None for trace in traces),
        scored=sum(bool(engine.models.risks(int(trace.case))) for trace in traces),
        alarms=sum(alarms.values()),
        adapted=alarms["adapted"],
        control=alarms["untreated"],
        awaiting_approval=alarms["waiting"],
        due=len(due),
        late_with=sum(_is_late(traces[place]) for place in due),
        late_without=sum(_is_late(twins[place]) for place in due),
        experiment=engine.experiments.report(play.process).conclusion,
    )


def _without_adaptation(
    play: Play, begin: datetime, traces: list[Trace], progress: Progress | None
) -> list[Trace]:
    """The same cases, with the same luck and on the same versions, in an engine with no model."""
    with Simulator(start=begin) as simulator:
        again = Play(simulator, play.scenario, seed=play.seed)
        versions = {number: trace.version for number, trace in enumerate(traces, 1)}
        again.schedule(range(1, len(traces) + 1), version=versions.get, progress=progress)
        simulator.run(play.simulator.clock.now())
        return list(simulator.engine.log.traces(play.process))


def _is_late(trace: Trace) -> bool:
    return trace.ended is None or trace.ended > trace.attributes["deadline"]
