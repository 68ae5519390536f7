"""Rebuilds this folder's diagrams and scenario from the BPI Challenge 2015 logs.

    python bpmn/permit/rebuild.py FOLDER

FOLDER holds bpic2015_1.xes.gz to bpic2015_5.xes.gz.
"""

import sys
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from engine_ext.core.events import Trace
from engine_ext.core.forms import Field
from engine_ext.diagrams import Diagram
from engine_ext.logs import read_log
from engine_ext.simulation import replay

HERE = Path(__file__).parent
LOCAL = ZoneInfo("Europe/Amsterdam")
DEADLINE_DAYS = 56
LEAST_SHARE = 0.03  # of the cases, for a step to count as a main path
LEAST_SAMPLE = 20  # of cases, for a kind of permit to get times of its own

# The logs' phases in their usual order: the id and name of the task that ends in each.
PHASES = {
    "phase application received": ("register", "Register application"),
    "phase asked additional information": ("ask", "Ask for information"),
    "phase additional information received": ("receive", "Receive information"),
    "phase application receptive": ("admit", "Check admissibility"),
    "phase advice known": ("advise", "Collect advice"),
    "phase concept draft decision ready": ("outline", "Outline decision"),
    "phase draft decision made": ("draft", "Draft decision"),
    "phase decision ready": ("prepare", "Prepare decision"),
    "phase decision taken": ("decide", "Take decision"),
    "phase procedure aborted": ("abort", "Abort procedure"),
}
NAMES = dict(PHASES.values())
ORDER = list(NAMES)
CLOSING = ("decide", "abort")
# After these tasks a case can be expedited, and joins the fast track at this point.
EXPEDITED_AFTER = {
    "register": "expedited_review",
    "admit": "expedited_decision",
    "advise": "expedited_decision",
}
REASONS = {"ask": "incomplete", "abort": "abort", "outline": "draft first"}
# Column and row, the same in every version so that they are easy to compare.
CELLS = {
    "expedited_review": (5, 0), "expedited_decision": (14, 0), "expedited_end": (15, 0),
    "start": (0, 1), "register": (1, 1), "after_register": (2, 1), "admit": (6, 1),
    "after_admit": (7, 1), "advise": (8, 1), "after_advise": (9, 1), "decide": (14, 1),
    "decide_end": (15, 1),
    "ask": (3, 2), "after_ask": (4, 2), "receive": (5, 2), "prepare": (13, 2),
    "abort": (3, 3), "abort_end": (5, 3), "outline": (10, 3), "draft": (11, 3),
    "after_draft": (12, 3),
}  # fmt: skip
# The first of these words among a case's "parts" gives its kind.
KINDS = {
    "Milieu": "environment",
    "strijd met regels": "zoning",
    "Bouw": "building",
    "Kap": "felling",
    "Sloop": "demolition",
    "": "other",
}

HEAD = """\
# Building permits in five Dutch municipalities. Written by rebuild.py.
#
# Paths, kinds of permit and times in days are fitted to B. F. van Dongen, "BPI Challenge 2015",
# 4TU.ResearchData, from the cases that reached a decision or were aborted. The logs have no
# expedited path: it and the time it takes are assumed.

cases = 1000
arrivals.exponential = 0.5

[context]
kind.choice = {kinds}
deadline.after = {deadline}

[ppi]
name = "cycle_time"
measure = "duration"
better = "lower"
target = "P{deadline}D"

[experiment]
context = ["kind"]
history = 200

[tasks."*"]
participant = "case officer"

[tasks.expedited_review]
duration.lognormal = {{ median = 14, sigma = 0.4 }}
participant = "fast-track team"

[tasks.expedited_decision]
duration.lognormal = {{ median = 2, sigma = 0.4 }}
participant = "fast-track team"
"""


class Permit(NamedTuple):
    kind: str
    days: dict[str, float]  # spent on each task, in order

    @property
    def steps(self) -> list[tuple[str, str]]:
        return list(pairwise(self.days))


def as_permit(trace: Trace, tasks: set[str]) -> Permit | None:
    """The case's way forward through `tasks` to its close. Rework counts toward the next task."""
    # Most events carry only a date, so the order within a day is taken to be the usual one.
    done = sorted(
        (event.time.astimezone(LOCAL).date(), ORDER.index(task))
        for event in trace.events
        if event.time and (task := PHASES.get(event.activity, ("",))[0]) in tasks
    )
    if not done or done[0][1] != 0:
        return None
    days: dict[str, float] = {}
    since, reached = done[0][0], -1
    for day, place in done:
        if place > reached:
            days[ORDER[place]] = (day - since).days
            since, reached = day, place
            if ORDER[place] in CLOSING:
                parts = trace.attributes.get("parts", "")
                return Permit(next(KINDS[word] for word in KINDS if word in parts), days)
    return None


def main_paths(traces: list[Trace]) -> list[Permit]:
    """The closed cases that keep to the frequent steps between the frequent tasks."""
    permits = [permit for trace in traces if (permit := as_permit(trace, set(ORDER)))]
    least = LEAST_SHARE * len(permits)
    visits = Counter(task for permit in permits for task in permit.days)
    tasks = {task for task in visits if visits[task] >= least}
    permits = [permit for trace in traces if (permit := as_permit(trace, tasks))]
    steps = Counter(step for permit in permits for step in permit.steps)
    return [permit for permit in permits if all(steps[step] >= least for step in permit.steps)]


def successors(permits: list[Permit]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for permit in permits:
        for task, following in permit.steps:
            found[task][following] += 1
    return found


def draw(number: int, permits: list[Permit]) -> bytes:
    diagram = Diagram(
        "permit",
        "Building permit",
        documentation=f"The main paths of municipality {number} in B. F. van Dongen's BPI "
        "Challenge 2015 logs. The expedited path is not in the logs; its effect is assumed.",
    )
    following = successors(permits)
    start = diagram.add("startEvent", id="start")
    tasks = [task for task in ORDER if any(task in permit.days for permit in permits)]
    for task in tasks:
        choices = tuple((option, NAMES[option]) for option, _ in following[task].most_common())
        form = [Field("next_step", "Next step", "choice", True, choices)] * (len(choices) > 1)
        diagram.add("userTask", NAMES[task], id=task, form=form)
    fast_track = [diagram.add("userTask", f"Expedited {step}") for step in ("review", "decision")]
    diagram.connect(start, "register")
    for task in tasks:
        options = [option for option, _ in following[task].most_common()]
        if task in CLOSING:
            diagram.connect(task, diagram.add("endEvent", id=f"{task}_end"))
        elif len(options) == 1 and task not in EXPEDITED_AFTER:
            diagram.connect(task, options[0])
        else:
            gateway = diagram.add("exclusiveGateway", id=f"after_{task}")
            diagram.connect(task, gateway)
            diagram.connect(gateway, options[0], default=True)
            # An abort goes before haste. In FEEL, a variable may be unset.
            for option in options[1:]:
                urgent = option == "abort" or task not in EXPEDITED_AFTER
                condition = f'=next_step = "{option}"' + ("" if urgent else " and expedite != true")
                diagram.connect(gateway, option, REASONS.get(option, ""), condition=condition)
            if task in EXPEDITED_AFTER:
                diagram.connect(
                    gateway, EXPEDITED_AFTER[task], "expedite", condition="=expedite = true"
                )
    diagram.chain(*fast_track, diagram.add("endEvent", id="expedited_end"))
    return diagram.to_xml(cells=CELLS)


def shares(counts: Counter[str]) -> str:
    pairs = (f"{key} = {count / counts.total():.3f}" for key, count in counts.most_common())
    return f"{{ {', '.join(pairs)} }}"


def quantiles(days: list[float]) -> str:
    """Deciles. The top one ends at the 98th percentile, or one outlier would stretch it."""
    points = np.quantile(days, [*np.arange(0, 1, 0.1), 0.98])
    return f"[{', '.join(f'{round(point, 1):g}' for point in points)}]"


def describe(number: int, permits: list[Permit], cases: int) -> str:
    totals = np.array([sum(permit.days.values()) for permit in permits])
    lines = [
        f"\n# Fitted to {len(permits)} of the log's {cases} cases: median {np.median(totals):.0f} "
        f"days, {np.mean(totals > DEADLINE_DAYS):.0%} past the deadline.",
        f"[versions.P{number}]",
        f'files = ["p{number}.bpmn"]',
    ]
    following = successors(permits)
    for task in ORDER:
        if not (took := [(p.kind, p.days[task]) for p in permits if task in p.days]):
            continue
        lines.append(f"\n[versions.P{number}.tasks.{task}]")
        if task != "register":
            lines += durations(took)
        if len(following[task]) > 1:
            lines.append(f"set.next_step.choice = {shares(following[task])}")
    return "\n".join(lines) + "\n"


def durations(took: list[tuple[str, float]]) -> list[str]:
    counts = Counter(kind for kind, _ in took)
    own = [kind for kind in KINDS.values() if counts[kind] >= LEAST_SAMPLE]
    pooled = quantiles([days for _, days in took])
    if len(own) < 2:
        return [f"duration.quantiles = {pooled}"]
    by_kind = (
        f"duration.cases.{kind}.quantiles = {quantiles([d for k, d in took if k == kind])}"
        for kind in own
    )
    return ['duration.by = "kind"', *by_kind, f"duration.otherwise.quantiles = {pooled}"]


def main(logs: Path, out: Path = HERE) -> None:
    kinds: Counter[str] = Counter()
    versions = ""
    for number in range(1, 6):
        traces = list(read_log(logs / f"bpic2015_{number}.xes.gz", replay.PHASES))
        permits = main_paths(traces)
        kinds.update(permit.kind for permit in permits)
        versions += describe(number, permits, len(traces))
        (out / f"p{number}.bpmn").write_bytes(draw(number, permits))
    head = HEAD.format(kinds=shares(kinds), deadline=DEADLINE_DAYS)
    (out / "scenario.toml").write_text(head + versions, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
