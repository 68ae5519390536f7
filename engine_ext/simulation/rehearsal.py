"""Rehearses an experiment: the same cases under each router, and on each version alone."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.text import one_of, percent
from engine_ext.ppis.checking import make_ppi
from engine_ext.ppis.definition import Ppi
from engine_ext.routing.live.report import Report
from engine_ext.routing.plan import ROUTERS
from engine_ext.simulation.playing import Play
from engine_ext.simulation.scenario import MAX_CASES, Scenario
from engine_ext.simulation.simulator import Progress, Simulator, part_of
from engine_ext.simulation.teams import TeamLoad

USUAL_ROUTERS = ("survival", "ltavgr", "thompson", "split")
MAX_RUNS = 1000

_CYCLE_TIME = {"name": "cycle_time", "measure": "duration", "better": "lower"}


class Verdict(Struct):
    winner: str
    cases: int


class Stretch(Struct):
    """Consecutive cases, up to the one numbered `until`."""

    until: int
    shares: dict[str, float]


class RouterResult(Struct, omit_defaults=True):
    """One way to send cases to versions, over all runs. Times are in seconds."""

    router: str | None
    version: str | None  # that got every case
    cases: dict[str, float]  # per version and run
    unfinished: int
    mean: float | None  # of the PPI
    median: float | None
    missed_share: float | None
    verdicts: list[Verdict]  # of the runs that reached one
    traffic: list[Stretch]
    teams: list[TeamLoad] = []
    held_back: list[str] = []  # for each run that ended so, the version whose win is held back
    conclusion: str | None = None  # of the first run, if queues or other differences played a part


class Rehearsal(Struct):
    process: str
    ppi: Ppi
    cases: int
    seeds: list[int]
    best: str | None  # by the PPI's mean, if each version ran alone
    outcomes: list[RouterResult]

    def chart(self) -> str:
        """As SVG: each router's share to the best version, or else each version's share."""
        from engine_ext.diagrams.charts import line_chart

        routed = {each.router: each for each in self.outcomes if each.router}
        if self.best:
            title = f"Cases sent to {self.best}, the best version"
            lines = {router: (outcome, self.best) for router, outcome in routed.items()}
        else:
            title = "Cases sent to each version"
            lines = {label: (self.outcomes[0], label) for label in self.outcomes[0].cases}
        series = {
            name: [(stretch.until, stretch.shares[label]) for stretch in outcome.traffic]
            for name, (outcome, label) in lines.items()
        }
        return line_chart(series, title=title, x_title="Case", y_range=(0, 1), y_format=percent)


class Run(Struct, frozen=True):
    process: str
    traces: list[Trace]  # in order of arrival, without the history
    report: Report | None
    teams: list[TeamLoad] = []  # with their loads until the last arrival


def ppi_of(scenario: Scenario) -> Ppi:
    """The case's duration, unless the scenario names another."""
    place = scenario.source.get("ppi", {})
    settings = {"name": "ppi", **(scenario.ppi or _CYCLE_TIME)}
    with place.blamed():
        ppi = make_ppi(**settings)
    if ppi.measure == "reported":
        raise place.error('nobody reports in a simulation. Set a variable, and measure "variable".')
    return ppi


def define_ppi(play: Play) -> Ppi:
    return play.simulator.engine.ppis.define(play.process, **asdict(ppi_of(play.scenario)))


def start_experiment(play: Play, **chosen: Any) -> None:
    """With the scenario's settings, except the `chosen` ones."""
    settings = {
        "versions": play.scenario.side_by_side,
        "seed": play.seed,
        **play.scenario.experiment,
        **chosen,
    }
    if settings.get("router") != "split":
        settings.pop("weights", None)
    settings["ppi"] = define_ppi(play).name
    with play.scenario.source.get("experiment", {}).blamed():
        play.simulator.engine.experiments.start(play.process, **settings)


def run_once(
    scenario: Scenario,
    *,
    cases: int,
    seed: int,
    version: str | None = None,
    progress: Progress | None = None,
    **experiment: Any,
) -> Run:
    """In a scratch database. With a `router` among the settings, an experiment routes the cases."""
    with Simulator() as simulator:
        play, engine = Play(simulator, scenario, seed=seed), simulator.engine
        history = scenario.history if experiment else 0
        if experiment:
            play.schedule(range(-history, 0))
            simulator.run()
            start_experiment(play, **experiment)
        began = simulator.clock.now()
        play.schedule(range(1, cases + 1), version=version, progress=progress)
        simulator.run()
        report = engine.experiments.report(play.process) if experiment else None
        traces = list(engine.log.traces(play.process))[history:]
        teams = scenario.staffing.loads(simulator.office, began, traces[-1].started or began)
        return Run(play.process, traces, report, teams)


def rehearse(
    scenario: Scenario,
    routers: Sequence[str] | None = None,
    *,
    cases: int | None = None,
    seed: int = 1,
    runs: int = 1,
    goal: str | None = None,
    on_first_run: Callable[[list[Trace]], object] | None = None,
    progress: Progress | None = None,
) -> Rehearsal:
    """Where routers are compared, each version also runs alone, as the yardstick.

    A scenario with no two versions side by side is simply played.
    """
    cases = scenario.cases if cases is None else cases
    if not (1 <= cases <= MAX_CASES and 1 <= runs <= MAX_RUNS):
        raise InvalidInput(f"Ask for 1 to {MAX_CASES:,} cases, and 1 to {MAX_RUNS:,} runs.")
    ppi, seeds = ppi_of(scenario), list(range(seed, seed + runs))
    plans = _plans(scenario, routers, goal)
    process = ""

    def play(number: int, plan: dict[str, Any]) -> Iterator[Run]:
        nonlocal process
        for place, each in enumerate(seeds, number * runs):
            part = part_of(progress, place, len(plans) * runs)
            run = run_once(scenario, cases=cases, seed=each, progress=part, **plan)
            if on_first_run and not place:
                on_first_run(run.traces)
            process = run.process
            yield run

    labels = list(scenario.versions)
    outcomes = [_result(ppi, labels, plan, play(n, plan)) for n, plan in enumerate(plans)]
    alone = {each.version: each.mean for each in outcomes if each.version and each.mean is not None}
    pick = min if ppi.better == "lower" else max
    best = pick(alone, key=alone.__getitem__) if alone else None
    return Rehearsal(process, ppi, cases, seeds, best, outcomes)


def traffic_of(
    runs: Sequence[Sequence[str | None]], labels: Sequence[str], stretches: int = 20
) -> list[Stretch]:
    """From the versions of each run's cases, in order of arrival."""
    ends = sorted({math.ceil(len(runs[0]) * step / stretches) for step in range(stretches + 1)})
    traffic = []
    for begin, until in pairwise(ends):
        counts = Counter(version for run in runs for version in run[begin:until])
        traffic.append(Stretch(until, {label: counts[label] / counts.total() for label in labels}))
    return traffic


def _plans(
    scenario: Scenario, routers: Sequence[str] | None, goal: str | None
) -> list[dict[str, Any]]:
    labels = scenario.side_by_side
    if len(labels) < 2:
        if routers:
            raise scenario.source.require("versions").error("a router needs two to choose from.")
        return [{}]
    if not routers:
        own = scenario.experiment.get("router")
        routers = [str(own)] if own else USUAL_ROUTERS
    names = dict.fromkeys(one_of("router", name.lower(), ROUTERS) for name in routers)
    plans: list[dict[str, Any]] = [
        {"router": name, **({"goal": goal} if goal else {})} for name in names
    ]
    return plans + [{"version": label} for label in labels if len(plans) > 1]


def _result(ppi: Ppi, labels: list[str], plan: dict[str, Any], runs: Iterable[Run]) -> RouterResult:
    versions, measured, verdicts, loads, unfinished = [], [], [], [], 0
    reports = []
    for run in runs:
        reports += [run.report] if run.report else []
        loads.append(run.teams)
        versions.append([trace.version for trace in run.traces])
        for trace in run.traces:
            measured.append(found := ppi.read(trace))
            if found.problem:
                raise InvalidInput(f"The PPI fails on case {trace.key}: {found.problem}")
            unfinished += trace.ended is None
        if run.report and run.report.winner:
            verdicts.append(Verdict(run.report.winner, run.report.cases_at_verdict or 0))
    values = [each.value for each in measured if each.value is not None]
    missed = [each.missed for each in measured if each.missed is not None]
    return RouterResult(
        plan.get("router"),
        plan.get("version"),
        {label: fmean(run.count(label) for run in versions) for label in labels},
        unfinished,
        fmean(values) if values else None,
        median(values) if values else None,
        fmean(missed) if missed else None,
        verdicts,
        traffic_of(versions, labels),
        list(map(_averaged, zip(*loads, strict=True))),
        [report.held_back for report in reports if report.held_back],
        next((report.conclusion for report in reports[:1] if _needs_words(report)), None),
    )


def _needs_words(report: Report) -> bool:
    return report.comparison != "cases" or any(each.holds_back for each in report.differences)


def _averaged(runs: Sequence[TeamLoad]) -> TeamLoad:
    load, wait = fmean(run.load for run in runs), fmean(run.mean_wait_seconds for run in runs)
    return replace(runs[0], load=load, mean_wait_seconds=wait)
