import statistics
import tomllib
from datetime import timedelta

import pytest

from engine_ext.core.errors import InvalidInput
from engine_ext.simulation.draws import Situation, luck, read_draw
from engine_ext.simulation.simulator import EPOCH
from engine_ext.simulation.toml_entries import Entry
from tests.simulation.helpers import HEAD, days, traces_of, write_scenario


def sample(toml, count=4000, **variables):
    draw = read_draw(Entry(tomllib.loads(f"x = {toml}")["x"], "test"))
    return [draw(Situation(luck(n), variables, EPOCH, timedelta(days=1))) for n in range(count)]


@pytest.mark.parametrize(
    ("toml", "mean", "median"),
    [
        ("{ uniform = [10, 25] }", 17.5, 17.5),
        ("{ exponential = 2 }", 2, 1.386),  # 2 ln 2
        ("{ lognormal = { median = 10, sigma = 0.5 } }", 11.33, 10),  # 10 exp(0.125)
        ("{ quantiles = [0, 10, 12, 30] }", 12.33, 11),
        ("{ choice = [1, 2, 6] }", 3, 2),
        ("{ chance = 0.8 }", 0.8, 1),
        ("{ uniform = [0.5, 3.5], round = 0 }", 2, 2),
    ],
)
def test_draws_follow_their_distribution(toml, mean, median):
    values = sample(toml)
    assert statistics.fmean(values) == pytest.approx(mean, rel=0.05)
    assert statistics.median(values) == pytest.approx(median, rel=0.05)


def test_a_choice_follows_its_weights():
    values = sample("{ choice = { never = 0, a = 1, b = 3 } }")
    assert set(values) == {"a", "b"}
    assert values.count("b") / len(values) == pytest.approx(0.75, abs=0.02)


def test_a_draw_can_depend_on_the_case():
    by = '{ by = "urgent", cases = { true = 1 }, otherwise = { expression = "size * 2" } }'
    assert sample(by, 1, urgent=True) == [1]
    assert sample(by, 1, size=4) == [8]
    assert sample("{ after = 56 }", 1) == [EPOCH + timedelta(days=56)]


def test_the_most_particular_table_wins(tmp_path):
    text = """
        versions.A.tasks."*" = { duration = 9, participant = "A's clerk" }
        tasks.Review = { duration = "PT12H" }
        tasks."r*" = { duration = 5, participant = "clerk", cost = 3 }
    """
    [trace] = traces_of(write_scenario(tmp_path, HEAD + text), 1)
    assert days(trace) == 0.5
    assert (trace.events[0].participant, trace.events[0].data) == ("A's clerk", {"cost": 3})


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    write_scenario(tmp_path, f'\ufeff{HEAD}unit = "PT1H"\r\ntasks.review.duration = 6\r\n')
    assert days(traces_of(tmp_path, 1)[0]) == 0.25


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("cases = ", r"not valid TOML: .*line 2"),
        ("case = 5", "case: unknown key. Did you mean 'cases'"),
        ("cases = 2.5", "cases: expected a whole number"),
        ("cases = 1e12", "cases: must be at most 1,000,000"),
        ("cases = nan", "cases: expected a number"),
        ("cases = true", "cases: expected a number"),
        ('unit = "soon"', "unit: .*soon"),
        ('unit = "PT0S"', "unit: must be longer"),
        ("arrivals = -1", "arrivals: must be at least 0"),
        ("tasks = 3", "tasks: expected a table"),
        ("tasks.reviw.duration = 1", "tasks.reviw: no such element. Did you mean 'review'"),
        ("tasks.review.Duration = 1", "tasks.review.Duration: unknown key. Did you mean"),
        ("tasks.review.duration = 1e9", "tasks.review.duration: must be at most 36,525"),
        ("tasks.review.duration.uniform = [3, 1]", "duration.uniform: .*from low to high"),
        ("tasks.review.duration.lognormal.median = 3", "lognormal: 'sigma' is missing"),
        ("tasks.review.duration = { chance = 1, exponential = 2 }", "name exactly one"),
        ("tasks.review.set.ok.chance = 80", "set.ok.chance: must be at most 1"),
        ('tasks.review.cost = "dear"', "cost: expected a number"),
        ('tasks.review.cost.expression = "price * 2"', "cost.expression: .*price"),
        ('tasks.review.cost.expression = "1 +"', "cost.expression: "),
        ('tasks.review.cost = { by = "size", cases.big = 1 }', "cost: size is not set"),
        ("context.kind.choice = {}", "context.kind.choice: give at least one option"),
        ('versions.B.files = ["b.bpmn"]', "versions.B.files: there is no file"),
        ("versions.B.from_case = 2", "versions.B: 'files' is missing"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, complaint):
    write_scenario(tmp_path, HEAD + text + "\n")
    with pytest.raises(InvalidInput, match=f"scenario.toml.*{complaint}"):
        traces_of(tmp_path, 1)


def test_an_unknown_scenario_lists_the_examples():
    with pytest.raises(InvalidInput, match="helicopter, permit, orders"):
        traces_of("nowhere", 1)
