"""Section 4.2 of Satyal et al. (2017): each log's process meets the last winner."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cache, partial
from random import Random
from statistics import fmean, median

from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.text import suggestion
from engine_ext.routing.calibration import MOST_CASES
from engine_ext.simulation.queues import work_for
from engine_ext.simulation.replay import NEXT, PROCESS, TimedLog, Variant
from engine_ext.simulation.simulator import EPOCH, Answer, Progress, Simulator, part_of
from engine_ext.simulation.teams import Staffing

PHASE = 1000  # the requests that the paper's Table 7 describes
_PPI = "cycle_time"


class Entrant(Struct):
    version: str
    log: str
    traces: int
    conforming: list[float]  # the share of each log's traces that this version allows


class Side(Struct):
    """One version in one round. The requests and times are of the first `PHASE` requests."""

    version: str
    requests: int
    median_seconds: float | None
    mean_seconds: float | None
    all_requests: int
    left_out: int  # sent here, but with a transition that this version's log never had


class Round(Struct):
    incumbent: Side
    challenger: Side
    winner: str
    remarks: list[str] = []  # what the experiment saw of queues and of other differences


class Tournament(Struct):
    router: str
    seed: int
    entrants: list[Entrant]
    rounds: list[Round]
    winner: str


def run_tournament(
    logs: Sequence[TimedLog],
    *,
    router: str = "ltavgr",
    seed: int = 1,
    cases: int | None = None,
    every: timedelta = timedelta(days=1),
    staffing: Staffing | None = None,
    progress: Progress | None = None,
) -> Tournament:
    """`cases` limits the requests of a round, and `every` is the time between two.

    A round replays the logs of the versions that are not in it. With only two logs, it uses both.
    With `staffing`, both versions' cases queue for its teams, and the logs need `with_work`.
    """
    if len(logs) < 2:
        raise InvalidInput("A tournament needs at least two logs.")
    if (cases is not None and cases < 1) or not timedelta(0) < every <= timedelta(days=366):
        raise InvalidInput("Ask for at least one case, and for up to a year between two.")
    staffing = staffing or Staffing()
    duties = _duties(staffing, logs)
    versions = {f"P{number}": log for number, log in enumerate(logs, 1)}
    winner, *challengers = versions
    rounds = []
    for number, challenger in enumerate(challengers):
        pair = {label: versions[label] for label in (winner, challenger)}
        others = [log for label, log in versions.items() if label not in pair] or logs
        paths = [path for log in others for path in log.paths]
        for label, log in pair.items():
            if not any(map(log.allows, paths)):
                raise InvalidInput(
                    f"No replayed case conforms to {label} ({log.name}), so it cannot be compared. "
                    "Are all logs of one process, with the same names for its activities?"
                )
        random = Random(f"{seed} {number}")
        random.shuffle(paths)
        with Simulator() as simulator:
            simulator.office.hire(staffing.seats(EPOCH, duties))
            contest = _Contest(simulator, pair, random, router, staffing)
            contest.replay(paths, cases, every, part_of(progress, number, len(challengers)))
            winner, remarks = contest.preferred(), contest.remarks()
            incumbent, newcomer = map(contest.side, pair)
        rounds.append(Round(incumbent, newcomer, winner, remarks))
    entrants = [
        Entrant(label, log.name, len(log.paths), [fmean(map(log.allows, o.paths)) for o in logs])
        for label, log in versions.items()
    ]
    return Tournament(router, seed, entrants, rounds, winner)


def _duties(staffing: Staffing, logs: Sequence[TimedLog]) -> dict[str, set[str]]:
    """Each team's activities."""
    known = sorted({activity for log in logs for activity in log.activities})
    duties: dict[str, set[str]] = {label: set() for label in staffing.teams}
    for label, team in staffing.teams.items():
        listing = team.entry.require("tasks")
        for pattern in team.tasks:
            if not (covered := {name for name in known if _covers(name, pattern)}):
                raise listing.error(f"no such activity. {suggestion(pattern, known)}")
            duties[label] |= covered
        for log in logs:
            if hidden := sorted(duties[label] & log.activities - log.efforts.keys()):
                raise listing.error(
                    f"{log.name} does not show how much work {hidden[0]!r} is. That takes start "
                    "times, or the names of people for whom cases queue."
                )
    return duties


def _covers(activity: str, pattern: str) -> bool:
    return activity == pattern or fnmatchcase(activity, pattern)


class _Contest:
    """One experiment between two versions. The incumbent's log sets the scale of the reward."""

    def __init__(
        self,
        simulator: Simulator,
        versions: dict[str, TimedLog],
        random: Random,
        router: str,
        staffing: Staffing,
    ) -> None:
        self._simulator, self._engine = simulator, simulator.engine
        self._versions, self._random = versions, random
        self._teams_doing = cache(lambda activity: staffing.doing(partial(_covers, activity)))
        self._routed: list[tuple[str, int]] = []  # each case's version, and its id
        self._learned_at = 0
        self._left_out = dict.fromkeys(versions, 0)
        for label, log in versions.items():
            self._engine.deploy((f"{label}.bpmn", log.to_bpmn()), label=label)
        self._engine.ppis.define(PROCESS, _PPI, measure="duration", better="lower")
        self._engine.experiments.start(
            PROCESS,
            list(versions),
            _PPI,
            history=_history(next(iter(versions.values())), random),
            router=router,
            goal="earn",
            seed=random.getrandbits(32),
        )

    def replay(
        self, paths: list[Variant], cases: int | None, every: timedelta, progress: Progress | None
    ) -> None:
        wanted = min(cases or len(paths), len(paths))
        waiting = iter(paths)

        def arrive() -> None:
            if len(self._routed) < wanted and (path := next(waiting, None)):
                self._request(path)
                self._simulator.at(self._simulator.clock.now() + every, arrive)
                if progress:
                    progress(len(self._routed) / wanted)

        arrive()
        self._simulator.run()

    def preferred(self) -> str:
        """Where the router would send the next case. A fixed split leaves it to the rewards.

        Where cases queue, it is the version with which the whole office would be quicker.
        """
        report = self._engine.experiments.report(PROCESS)
        if report.comparison != "cases" and report.leader:
            return report.leader
        probe = self._engine.experiments.explain(self._engine.start(PROCESS, {NEXT: None}).id)
        shares = probe.shares if probe else {}
        return max(self._versions, key=lambda label: (shares.get(label), label == report.leader))

    def remarks(self) -> list[str]:
        report = self._engine.experiments.report(PROCESS)
        if report.comparison != "cases":
            return [report.conclusion]
        return [each.description for each in report.differences if each.clear]

    def side(self, label: str) -> Side:
        ids = [case for version, case in self._routed[:PHASE] if version == label]
        cases = map(self._engine.instance, ids)
        early = [(c.ended_at - c.started_at).total_seconds() for c in cases if c.ended_at]
        return Side(
            label,
            len(early),
            median(early) if early else None,
            fmean(early) if early else None,
            sum(version == label for version, _ in self._routed),
            self._left_out[label],
        )

    def _request(self, path: Variant) -> None:
        engine = self._engine
        # Learning costs time for each case so far, so later on it waits for 2% more of them.
        if len(self._routed) <= PHASE or len(self._routed) >= 1.02 * self._learned_at:
            engine.run_due()
            self._learned_at = len(self._routed)
        case = engine.start(PROCESS, {NEXT: path[0]})
        label = str(case.version)
        if not self._versions[label].allows(path):
            # Erased, because a cancelled case would count against its version.
            self._left_out[label] += 1
            if case.ended_at is None:
                engine.cases.cancel(case.id)
            engine.erasure.erase(case.id)
            return
        answers = iter(list(self._answers(self._versions[label], path)))
        self._routed.append((label, case.id))
        self._simulator.follow(case, lambda case, wait: next(answers))

    def _answers(self, log: TimedLog, path: Variant) -> Iterator[Answer]:
        times = log.sample(path, self._random)
        for activity, seconds, following in zip(path, times, (*path[1:], None), strict=True):
            if teams := self._teams_doing(activity):
                delay, work = self._random.choice(log.efforts[activity])
                yield Answer(delay, {NEXT: following}, work=work_for(teams, work))
            else:
                yield Answer(timedelta(seconds=seconds), {NEXT: following})


def _history(log: TimedLog, random: Random) -> list[Trace]:
    """A fair sample of the log's durations, as cases that ended before the experiment."""
    durations = random.sample(log.durations, min(len(log.durations), MOST_CASES))
    started = EPOCH - timedelta(days=1, seconds=max(durations))
    return [Trace("", [], started=started, ended=started + timedelta(seconds=s)) for s in durations]
