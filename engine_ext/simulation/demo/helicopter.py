"""Routing: the paper's experiment between two ways to license a pilot."""

from msgspec import Struct

from engine_ext.simulation.playing import Play
from engine_ext.simulation.rehearsal import Stretch, traffic_of


class RoutingStory(Struct):
    cases: dict[str, int]
    satisfaction: dict[str, float | None]  # the mean, from 1 to 5
    traffic: list[Stretch]
    winner: str | None
    cases_at_verdict: int | None


def story(play: Play) -> RoutingStory:
    engine = play.simulator.engine
    report = engine.experiments.report(play.process)
    versions = [trace.version for trace in engine.log.traces(play.process)]
    means = engine.ppis.summary(play.process, "satisfaction").versions
    return RoutingStory(
        {version.label: version.cases for version in report.versions},
        {str(figures.version): figures.mean for figures in means},
        traffic_of([versions], list(play.scenario.versions), stretches=5),
        report.winner,
        report.cases_at_verdict,
    )
