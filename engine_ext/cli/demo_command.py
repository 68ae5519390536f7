import shlex

import click
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from engine_ext.cli.options import console, json_option, print_json, progress
from engine_ext.core.text import percent, span
from engine_ext.mining.model import ProcessModel
from engine_ext.simulation.demo import Demo, run_demo
from engine_ext.simulation.demo.helicopter import RoutingStory
from engine_ext.simulation.demo.licensing import ImprovementStory
from engine_ext.simulation.demo.orders import MiningStory
from engine_ext.simulation.demo.permits import AdaptationStory

_WIDTH = 80
_BAR = 40


@click.command("demo")
@click.option("--db", "database", default="demo.db", show_default=True, help="The file to write.")
@click.option("--seed", default=1, show_default=True)
@json_option
def command(database: str, seed: int, as_json: bool) -> None:
    """Run the examples on the real engine with a simulated clock, and tell what happened."""
    with progress("Simulating") as report:
        demo = run_demo(database, seed=seed, progress=report)
    if as_json:
        print_json(demo)
    else:
        print_report(demo)


def print_report(demo: Demo) -> None:
    out = console()
    out.width = min(out.width, _WIDTH)
    out.print(f"Four processes, simulated on the real engine from {demo.began:%B %Y} until today.")
    _section(out, "1. Route: helicopter licensing", _routing(demo.routing))
    _section(out, "2. Predict and adapt: building permits", _adaptation(demo.adaptation))
    _section(out, "3. Mine: orders", _mining(demo.mining))
    _section(out, "4. Improve: licensing, from version A alone", _improvement(demo.improvement))
    serve = Text(f"engine-ext serve --db {shlex.quote(demo.database)}", "bold")
    out.print(Text("\nExplore all of it:  ") + serve, soft_wrap=True)


def _section(out: Console, title: str, parts: list[RenderableType]) -> None:
    out.print()
    out.rule(Text(title, "bold"), align="left", style="dim")
    for part in parts:
        out.print(Padding(part, (1, 0, 0, 3), expand=False))


def _bars(rows: list[tuple[str, float, str]], colour: str) -> Table:
    grid = Table.grid(padding=(0, 2))
    full, empty = "#." if console().options.ascii_only else "█░"
    for label, share, figure in rows:
        filled = round(share * _BAR)
        grid.add_row(
            label, Text(full * filled, colour) + Text(empty * (_BAR - filled), "dim"), figure
        )
    return grid


def _routing(routing: RoutingStory) -> list[RenderableType]:
    rows, begin = [], 1
    for stretch in routing.traffic:
        share = stretch.shares["B"]
        rows.append((f"Cases {begin:,}-{stretch.until:,}", share, f"{percent(share):>5} to B"))
        begin = stretch.until + 1
    got = ", ".join(
        f"{label} got {cases:,} cases with a mean of {routing.satisfaction.get(label) or 0:.1f}"
        for label, cases in routing.cases.items()
    )
    verdict = "There is no verdict yet."
    if routing.winner:
        verdict = (
            f"{routing.winner} is better, as was clear after {routing.cases_at_verdict} cases."
        )
    return [
        "Version A takes four tests in turn, and B in parallel. The router LTAvgR learned from "
        "each applicant's satisfaction, from 1 to 5.",
        _bars(rows, "green"),
        Text(f"{got}.\n") + Text(verdict, "bold"),
    ]


def _adaptation(story: AdaptationStory) -> list[RenderableType]:
    late = {"Without adaptation": story.late_without, "With adaptation": story.late_with}
    most, due = max(*late.values(), 1), max(story.due, 1)
    return [
        f"An LSTM ensemble scored {story.scored:,} of {story.cases:,} permits as they ran, and "
        f"raised an alarm on {story.alarms:,} that were likely to miss their deadline. "
        f"{story.adapted:,} were adapted to an expedited path, {story.control:,} were left "
        f"alone as a control, and {story.awaiting_approval:,} await your approval.",
        _bars(
            [(name, n / most, f"{n:,} late ({percent(n / due)})") for name, n in late.items()],
            "red",
        ),
        Text(f"Both are the same {story.due:,} arrivals, whose deadline has come.\n")
        + Text("Paths and times are fitted to real logs; the expedited path is assumed.", "dim"),
    ]


def _mining(mining: MiningStory) -> list[RenderableType]:
    model = mining.model
    noticed = [
        Text(f"Order {each.case:,}: ") + Text(f"{each.change.summary}.", "bold")
        for each in mining.retirements
    ]
    return [
        f"The miner followed {model.events:,} task and rule events. At order "
        f"{mining.changed_at_case}, rule BR3 was dropped and Mark left. Nobody told the miner.",
        *(_paths(model, start, set()) for start in model.starts),
        Text("\n").join(noticed) or "It has retired nothing yet.",
    ]


def _improvement(story: ImprovementStory) -> list[RenderableType]:
    wait, proposal, trial = story.longest_wait, story.proposal, story.trial
    given = f"The engine was given only version A and its first {story.history:,} cases."
    if not (wait and proposal and proposal.experiment and trial):
        return [f"{given} It has no new version to show yet."]
    price = proposal.cost
    means = {"On A": trial.mean_seconds_on_a, "On the proposal": trial.mean_seconds}
    verdict = "There is no verdict yet."
    if trial.winner:
        verdict = (
            f"Version '{trial.winner}' won on duration, as was clear after "
            f"{trial.cases_at_verdict} cases."
        )
    return [
        f"{given} It found {percent(wait.share)} of all time between {wait.source} and the end of "
        f"{wait.target}, and proposed:",
        Text(f"{proposal.summary}.", "bold"),
        f"It expected cases to take {percent(-proposal.difference.share)} less time, for {price}, "
        f"and a verdict after about {proposal.experiment.cases:,} cases. It wrote that diagram. "
        "The simulated owner confirmed that no test needs another's result, and started the "
        "experiment.",
        _bars([(name, n / max(means.values()), span(n)) for name, n in means.items()], "blue"),
        Text(
            f"Both are the same {trial.cases:,} applicants, and {trial.same_outcome:,} of them got "
            "the same outcome.\n"
        )
        + Text(verdict, "bold"),
    ]


def _paths(model: ProcessModel, name: str, seen: set[str]) -> Tree:
    """The mined graph from this activity on."""
    activity = next(each for each in model.activities if each.name == name)
    who = f", by {', '.join(activity.participants)}" if activity.participants else ""
    tree = Tree(Text(name) + Text(f"  {activity.count:,} times{who}", "dim"), guide_style="dim")
    seen.add(name)
    for edge in model.retired:
        if edge.source == name:
            tree.add(Text(edge.target, "strike red") + Text("  retired", "red"))
    for target in (edge.target for edge in model.edges if edge.source == name):
        tree.children.append(Tree(target) if target in seen else _paths(model, target, seen))
    return tree
