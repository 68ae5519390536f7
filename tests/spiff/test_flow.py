"""Gateways, loops and incidents."""

from itertools import count

import pytest

from engine_ext.core.errors import Conflict, EngineError, InvalidInput
from engine_ext.spiff import Execution, workflow
from tests.spiff.support import (
    Case,
    boundary,
    define,
    each,
    flow,
    node,
    paths,
    run,
    script,
    timer,
    users,
)
from tests.spiff.token_game import play, play_with_events

BLOCK = (users("a b"), each("parallelGateway", "fork join"), paths("fork a join", "fork b join"))


@pytest.mark.parametrize("seed", range(60))
def test_random_models_agree_with_an_independent_token_game(seed):
    play(seed)


@pytest.mark.parametrize("seed", range(40))
def test_so_do_models_with_compensation_transactions_and_conditional_events(seed):
    play_with_events(seed)


def test_a_join_in_a_loop_waits_when_branches_finish_in_another_order():
    case = run(*BLOCK, users("c"), paths("s m fork", "join c m"), node("exclusiveGateway", "m"))
    assert case.do("a b c b").open == ["a"]
    assert case.do("a").open == ["c"]


def test_a_join_keeps_the_writes_of_every_branch():
    case = run(*BLOCK, paths("s fork", "join e"), x=0, y=0)
    assert case.do("a", x=1).do("b", y=2).variables == {"x": 1, "y": 2}
    assert case.ended


def test_two_tokens_on_one_flow_do_not_fire_a_join():
    case = run(
        users("a b c"),
        each("parallelGateway", "fork join"),
        flow("fork", "a", id="again"),
        paths("s fork a join c", "fork b join"),
    )
    assert case.do("a a").open == ["b"]
    assert case.do("b").open == ["c"]
    assert "from b" in case.do("c").incidents["join"]


def test_an_inclusive_join_waits_for_a_boundary_path_and_not_for_a_token_that_left():
    parts = (
        users("a b c"),
        each("inclusiveGateway", "fork join"),
        boundary("t", "b", timer("P1D")),
        paths("s fork a join c", "fork b e", "t join"),
    )
    assert run(*parts).do("a").open == ["b", "t"]
    assert run(*parts).do("a b").open == ["c"]
    assert run(*parts).do("a").advance(days=1).open == ["c"]


@pytest.mark.parametrize(("x", "expected"), [(0, ["c"]), (1, ["a"]), (2, ["a", "b"])])
@pytest.mark.parametrize("tag", ["inclusiveGateway", "intermediateThrowEvent"])
def test_every_true_condition_is_followed_and_else_the_default(tag, x, expected):
    flows = flow("g", "a", "x > 0") + flow("g", "b", "x > 1") + paths("s g c")
    assert run(users("a b c"), node(tag, "g", default="g-c"), flows, x=x).open == expected


def test_an_exclusive_gateway_takes_the_first_true_flow_and_a_bare_one_last():
    flows = paths("s g c") + flow("g", "a", "x > 0") + flow("g", "b", "x > 1")
    parts = users("a b c"), node("exclusiveGateway", "g"), flows
    assert run(*parts, x=2).open == ["a"]
    assert run(*parts, x=0).open == ["c"]


def choosing(**attributes):
    return run(
        node("exclusiveGateway", "g", name="Go on?", **attributes),
        node("task", "a", name="Grant\npermit"),
        users("b"),
        flow("g", "a", name="Yes"),
        paths("s g b"),
    )


@pytest.mark.parametrize("answer", ["g-a", "Yes", " yes", "a", "grant permit"])
def test_a_gateway_without_conditions_is_a_choice(answer):
    case = choosing()
    assert [option.id for option in case.wait("g").options] == ["g-a", "g-b"]
    assert case.do("g", answer).open == ["a"]


@pytest.mark.parametrize("answer", [None, "maybe", 3])
def test_a_wrong_choice_lists_the_options_and_changes_nothing(answer):
    case = choosing()
    with pytest.raises(InvalidInput, match=r"'Yes' \(g-a\), 'b' \(g-b\)"):
        case.do("g", answer, x=1)
    assert (case.execution.dump(), case.variables) == (case.state, {})


def test_a_choice_falls_to_its_default():
    assert choosing(default="g-b").do("g").open == ["b"]


def test_a_checkpoint_steers_the_next_gateway():
    flows = paths("s a g c") + flow("g", "b", "hurry")
    definition = define(users("a b c"), node("exclusiveGateway", "g"), flows)
    assert Case(definition, steer={"a": {"hurry": True}}, hurry=False).do("a").open == ["b"]


def test_events_carry_their_writes_their_wait_and_their_branch():
    inner = users("c d") + node("task", "f") + paths("f c", "f d")
    case = run(
        users("a z"),
        node("subProcess", "sub", inner),
        each("parallelGateway", "fork join"),
        paths("s fork a join z e", "fork sub join"),
    )
    token = case.wait("a").token
    case.do("a", x=1).do("f c d z")
    assert case.events[0] == ("task", "a", "a", {"x": 1}, "fork-a", token)
    assert [(element, branch) for _, element, _, _, branch, _ in case.events[1:]] == [
        ("f", "fork-sub"),
        ("c", "fork-sub/f-c"),
        ("d", "fork-sub/f-d"),
        ("sub", "fork-sub"),
        ("z", None),
    ]


def test_a_wait_ends_once():
    case = run(users("a"), paths("s a a"))
    token = case.wait("a").token
    assert case.do("a").wait("a").token > token
    with pytest.raises(Conflict):
        case.execution.complete(token, {})


def test_round_5000_of_a_loop_with_a_timer_holds_no_more_than_round_10():
    case = run(users("a"), boundary("t", "a", timer("P1D")), paths("s a a", "t e"))
    early = len(case.do("a " * 10).state)
    assert len(case.do("a " * 4990).state) <= early + 12  # token numbers have more digits
    assert case.open == ["a", "t"]


def test_an_automatic_loop_of_5000_rounds_ends():
    flows = paths("s n g e") + flow("g", "n", "i < 5000")
    case = run(script("n", "i += 1"), node("exclusiveGateway", "g"), flows, i=0)
    assert (case.ended, case.variables) == (True, {"i": 5000})


def test_wide_blocks_hold_only_their_live_tokens():
    parts = [paths("s f0", "j0 f1", "j1 f2", "j2 e")]
    tasks = [f"t{block}_{index}" for block in range(3) for index in range(20)]
    parts += [users(task) + paths(f"f{task[1]} {task} j{task[1]}") for task in tasks]
    case = run(*parts, each("parallelGateway", "f0 f1 f2 j0 j1 j2"))
    for task in tasks:
        assert len(case.state) < 500
        case.do(task)
    assert case.ended


def test_a_chain_of_1000_tasks_runs():
    names = " ".join(f"t{index}" for index in range(1000))
    assert run(users(names), paths(f"s {names} e")).do(names).ended


def test_a_failing_script_is_an_incident_that_can_be_retried():
    case = run(script("n", "y = 1\nz = 1 / x"), paths("s n e"), x=0)
    assert "division by zero" in case.incidents["n"]
    assert case.variables == {"x": 0}
    first = case.wait("n").token
    assert case.retry("n").wait("n").token != first
    assert case.retry("n", x=2).variables == {"x": 2, "y": 1, "z": 0.5}
    assert case.ended


def test_a_failing_condition_does_not_undo_or_repeat_the_task():
    case = run(users("a b"), paths("s a"), flow("a", "b", "ok")).do("a", x=1)
    assert "'ok' is not set" in case.incidents["a"]
    assert "no default flow" in case.retry("a", ok=False).incidents["a"]
    assert case.retry("a", ok=True).open == ["b"]
    assert case.done == ["a"]


def test_a_value_that_cannot_be_stored_is_an_incident():
    case = run(script("n", "x = {1: 2}"), paths("s n e"))
    assert "'x' cannot be stored" in case.incidents["n"]


def test_an_endless_loop_ends_in_one_incident():
    case = run(each("exclusiveGateway", "g h"), paths("s g h g"))
    (cause,) = case.incidents.values()
    assert "endless loop" in cause


@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("MAX_TOKENS", 99, "99 tokens"), ("MAX_SECONDS", -1, "seconds")]
)
def test_a_loop_that_multiplies_or_computes_is_stopped(monkeypatch, limit, value, cause):
    monkeypatch.setattr(workflow, limit, value)
    case = run(users("a"), script("n", "x = 1"), paths("s n n a"))
    assert cause in case.incidents["n"]


def test_state_that_is_newer_damaged_or_foreign_is_refused():
    case = run(users("a"), paths("s a e"))
    definition, other = case.execution.definition, define(paths("s e"))
    for target, state, message in [
        (definition, b"\x63" + case.state[1:], "format 99"),
        (definition, case.state[:-3], "damaged"),
        (other, case.state, "does not fit"),
    ]:
        with pytest.raises(EngineError, match=message):
            Execution.load(target, state, {}, case)


def test_a_loop_that_writes_large_values_is_stopped_early():
    case = run(script("n", "copy = text"), paths("s n n"), text="x" * 2**22)
    assert "128 MB" in case.incidents["n"]
    assert len(case.events) == 31


def test_a_few_slow_scripts_cannot_outlast_the_time_limit(monkeypatch):
    seconds = count(step=4)
    monkeypatch.setattr(workflow.time, "thread_time", lambda: next(seconds))
    case = run(script("n", "x += 1"), paths("s n n"), x=0)
    assert (case.variables["x"], "10 seconds" in case.incidents["n"]) == (3, True)
