"""What-ifs against known answers: the shared offices, and random ones from another simulator.

python -m benchmarks.whatif_quality [FIRST_SEED [OFFICES]]
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import hypot
from pathlib import Path
from statistics import fmean, median, stdev

from msgspec import structs

from benchmarks.common import SHARED, table
from benchmarks.simulated_offices import Office, random_office
from engine_ext.analysis import LogAnalysis, OfficeChange
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.logs import read_log

CASES, TRUE_RUNS = 1000, 30


def shared_office(log: Path) -> list[object]:
    truth = json.loads(log.with_name(log.name.replace(".csv.gz", ".json")).read_text())
    analysis = LogAnalysis(read_log(log))
    today, errors, covered, clear, wrong = truth["answers"][0], [], 0, 0, 0
    for answer in truth["answers"]:
        found = analysis.what_if(_change(*answer["change"]))
        errors.append(abs(found.changed.mean_seconds / 3600 / answer["mean_hours"] - 1))
        covered += found.changed.low <= 3600 * answer["mean_hours"] <= found.changed.high
        difference = answer["mean_hours"] - today["mean_hours"]
        if abs(difference) > 2 * hypot(answer["standard_error"], today["standard_error"]):
            clear += 1
            wrong += difference * found.difference.mean_seconds <= 0
    teams = sorted(team.members for team in analysis.teams())
    hires = [p.change[1] for p in analysis.suggest().proposals if p.change[0] == "--hire"]
    return [
        log.name.split(".")[0],
        "yes" if teams == sorted(truth["teams"].values()) else "no",
        f"{median(errors):.1%}",
        f"{covered} of {len(errors)}",
        f"{wrong} of {clear}",
        "yes" if hires and hires[0] in truth["teams"][truth["bottleneck"]] else "no",
    ]


def _change(flag: str = "", value: str = "") -> OfficeChange:
    if flag == "--arrivals":
        return OfficeChange(arrivals=float(value))
    if flag == "--time":
        task, _, factor = value.rpartition("=")
        return OfficeChange(time={task: float(factor)})
    return OfficeChange(**{flag[2:]: (value,)} if flag else {})


def _scenarios(office: Office) -> Iterator[tuple[str, OfficeChange, Office]]:
    part_timer = next(person.name for person in office.people if person.shift != office.shift)
    longest = max(office.work, key=office.work.__getitem__)
    others = {task: work for task, work in office.work.items() if task != "Review"}
    at = office.process.index("Check")
    abreast = (*office.process[:at], ("parallel", "Check", "Review"), *office.process[at + 2 :])
    halved = office.work | {longest: office.work[longest] / 2}
    yield "No change", OfficeChange(), office
    yield "Hire a full-timer", OfficeChange(hire=("P00",)), office.hire("P00")
    yield "Hire a part-timer", OfficeChange(hire=(part_timer,)), office.hire(part_timer)
    yield "Lose the shared person", OfficeChange(without=("Shared",)), office.without("Shared")
    yield "Arrivals × 0.8", OfficeChange(arrivals=0.8), replace(office, gap=office.gap / 0.8)
    yield "Arrivals × 1.15", OfficeChange(arrivals=1.15), replace(office, gap=office.gap / 1.15)
    yield "Halve a task", OfficeChange(time={longest: 0.5}), replace(office, work=halved)
    yield "Drop a task", OfficeChange(skip=("Review",)), replace(office, work=others)
    yield (
        "Two in parallel",
        OfficeChange(parallel=("Check", "Review")),
        replace(office, process=abreast),
    )


def random_offices(seeds: range) -> None:
    results, exact, noise, estimated = defaultdict(list), 0, [], []
    for seed in seeds:
        office = random_office(seed)
        log = office.log(CASES, seed)
        analysis, from_ends = LogAnalysis(log), LogAnalysis(_without_starts(office, log))
        teams = defaultdict(list)
        for person in office.people:
            teams[person.tasks].append(person.name)
        exact += sorted(t.members for t in analysis.teams()) == sorted(map(sorted, teams.values()))
        today = None
        for name, change, changed in _scenarios(office):
            runs = [changed.mean_duration(CASES, 10_000 + run) for run in range(TRUE_RUNS)]
            truth = fmean(runs)
            today = today or truth
            noise.append(stdev(runs) / TRUE_RUNS**0.5 / truth)
            found = analysis.what_if(change)
            level, shift = found.changed, found.difference
            results[name].append(
                (
                    abs(level.mean_seconds / truth - 1),
                    level.low <= truth <= level.high,
                    shift.low <= truth - today <= shift.high,
                    (level.high - level.low) / truth,
                )
            )
            if changed is not office:
                estimated.append(_judge_difference(from_ends, change, truth - today, today))
    results["All changes"] = [row for rows in list(results.values())[1:] for row in rows]
    print(f"Teams are exact in {exact} of {len(seeds)} offices.", end=" ")
    print(f"The truth's own standard error is {median(noise):.1%} at the median.\n")
    table(
        ["Change", "Median error", "Mean covered", "Difference covered", "Median width"],
        (
            [name, f"{median(a):.1%}", f"{fmean(b):.0%}", f"{fmean(c):.0%}", f"{median(d):.0%}"]
            for name, rows in results.items()
            for a, b, c, d in [zip(*rows, strict=True)]
        ),
    )
    errors, covered = zip(*filter(None, estimated), strict=True)
    print(
        f"From completion times alone, {len(errors)} of {len(estimated)} changes get an answer. "
        f"The difference is off by {median(errors):.1%} of today's duration at the median, and "
        f"covered in {fmean(covered):.0%}.\n"
    )


def _without_starts(office: Office, log: list[Trace]) -> list[Trace]:
    return [
        structs.replace(
            trace,
            events=[structs.replace(event, started=None) for event in trace.events],
            started=trace.started if office.shows_arrival else None,
        )
        for trace in log
    ]


def _judge_difference(
    analysis: LogAnalysis, change: OfficeChange, truth: float, today: float
) -> tuple[float, bool] | None:
    try:
        shift = analysis.what_if(change).difference
    except InvalidInput:
        return None
    return abs(shift.mean_seconds - truth) / today, shift.low <= truth <= shift.high


if __name__ == "__main__":
    first, offices = (*map(int, sys.argv[1:]), *(1000, 20)[len(sys.argv) - 1 :])
    headers = ["Office", "Teams exact", "Median error", "Covered", "Wrong signs", "Best hire right"]
    table(headers, map(shared_office, sorted(SHARED.glob("offices/*.csv.gz"))))
    random_offices(range(first, first + offices))
