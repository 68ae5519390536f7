"""Improvement: from helicopter version A and its history alone, to a version that beats it."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.analysis.live.questions import Answer
from engine_ext.analysis.proposals import Proposal
from engine_ext.analysis.waits import WaitTotal
from engine_ext.core.events import Trace
from engine_ext.ppis.definition import final_variables
from engine_ext.simulation.playing import Play
from engine_ext.simulation.scenario import Scenario, load_example
from engine_ext.simulation.simulator import Simulator

PROCESS = "licensing"
CASES = 500
HISTORY = 0.3  # the share of the cases that arrive before the analysis
_CHALLENGER = "proposed"


class Trial(Struct):
    """The proposed version's cases that have ended, beside the same applicants on version A."""

    cases: int
    same_outcome: int
    mean_seconds: float
    mean_seconds_on_a: float
    winner: str | None
    cases_at_verdict: int | None


class ImprovementStory(Struct):
    history: int  # the cases that were analysed
    longest_wait: WaitTotal | None
    proposal: Proposal | None
    trial: Trial | None


def scenario() -> Scenario:
    """Version A as a process of its own, which has never heard of the paper's version B."""
    helicopter = load_example("helicopter")
    [file] = helicopter.versions["A"].files
    bpmn = file.read_text(encoding="utf-8").replace('"helicopter"', f'"{PROCESS}"')
    bpmn = bpmn.replace("Helicopter pilot licensing", "Licensing, from version A alone")
    alone = replace(helicopter.versions["A"], files=((file.name, bpmn.encode()),))
    return replace(helicopter, versions={"A": alone}, cases=CASES)


def improve(play: Play) -> None:
    """Does what an owner does on the pages."""
    engine = play.simulator.engine
    if not engine.log.has_activities(PROCESS):
        return
    analysis = engine.analysis.request(PROCESS)
    engine.run_due()
    if (best := _best(_answer(play))) and best.bpmn:
        engine.analysis.start_experiment(
            PROCESS, analysis.id, 1, confirmed=best.questions, label=_CHALLENGER, seed=play.seed
        )


def story(play: Play, begin: datetime) -> ImprovementStory:
    answer = _answer(play)
    report, best = answer.report, _best(answer)
    return ImprovementStory(
        report.overview.cases if report else 0,
        next(iter(report.waits), None) if report else None,
        best and replace(best, bpmn=None),
        _trial(play, begin),
    )


def _answer(play: Play) -> Answer:
    analyses = play.simulator.engine.analysis
    answers = (analyses.get(PROCESS, each.id).answer for each in analyses.list(PROCESS))
    return next(answers, None) or Answer()


def _best(answer: Answer) -> Proposal | None:
    return next(iter(answer.suggestions.proposals), None) if answer.suggestions else None


def _trial(play: Play, begin: datetime) -> Trial | None:
    engine = play.simulator.engine
    tried = list(engine.log.traces(PROCESS, version=_CHALLENGER, status="completed"))
    if not tried:
        return None
    numbers = [int(str(trace.key).removeprefix(f"{PROCESS}-")) for trace in tried]
    with Simulator(start=begin) as simulator:
        Play(simulator, play.scenario, seed=play.seed).schedule(range(numbers[0], numbers[-1] + 1))
        simulator.run()
        on_a = {trace.key: trace for trace in simulator.engine.log.traces(PROCESS)}
    twins, report = [on_a[trace.key] for trace in tried], engine.experiments.report(PROCESS)
    return Trial(
        len(tried),
        sum(_passed(trace) == _passed(twin) for trace, twin in zip(tried, twins, strict=True)),
        _mean_seconds(tried),
        _mean_seconds(twins),
        report.winner,
        report.cases_at_verdict,
    )


def _passed(trace: Trace) -> bool:
    return bool(final_variables(trace)["passed"])


def _mean_seconds(traces: list[Trace]) -> float:
    spans = (trace.ended - trace.started for trace in traces if trace.started and trace.ended)
    return sum(span.total_seconds() for span in spans) / len(traces)
