from datetime import timedelta

import pytest

from engine_ext.core.errors import Conflict
from tests.spiff.support import (
    START,
    boundary,
    define,
    each,
    node,
    paths,
    run,
    script,
    timer,
    users,
)

GATEWAYS = each("parallelGateway", "fork join")


def block(*branches):
    lines = [f"fork {branch} join" for branch in branches]
    return users(" ".join(branches)), GATEWAYS, paths("s fork", "join e", *lines)


def test_tokens_and_variables_move_by_id_or_by_mapping():
    case = run(users("a"), paths("s a e"), x=1)
    token = case.wait("a").token
    case.migrate(define(users("b c"), paths("s b c e")), a="b")
    assert (case.wait("b").token, case.variables) == (token, {"x": 1})
    assert case.do("b").open == ["c"]


def test_timers_keep_their_due_time_and_new_ones_start_now():
    old = boundary("kept", "a", timer("P5D")), boundary("gone", "a", timer("P6D"))
    spent = boundary("spent", "a", timer("P1D"), interrupting=False)
    case = run(users("a"), *old, spent, paths("s a e")).advance(days=2)
    new = boundary("kept", "a", timer("P9D")), boundary("new", "a", timer("P1D"))
    case.migrate(define(users("a"), *new, spent, paths("s a e")))
    assert case.open == ["a", "kept", "new"]
    assert case.wait("kept").due == START + timedelta(days=5)
    assert case.wait("new").due == START + timedelta(days=3)


def test_a_token_at_a_join_is_kept_when_its_branch_grows():
    case = run(*block("a", "b")).do("a").migrate(define(*block("a x", "b y")))
    assert case.do("b y").ended


def test_a_join_fires_when_the_branch_that_it_waited_for_is_gone():
    case = run(users("a b"), GATEWAYS, paths("s fork a join", "fork b", "x join"), users("x")).do(
        "a"
    )
    case.migrate(define(users("a b c"), GATEWAYS, paths("s fork a join c", "fork b")))
    assert case.open == ["b", "c"]


def test_items_are_kept():
    def looping(name):
        marker = "<multiInstanceLoopCharacteristics><loopCardinality>3</loopCardinality>"
        return node("userTask", name, marker, "</multiInstanceLoopCharacteristics>"), paths(
            f"s {name}"
        )

    case = run(*looping("a")).do("a").migrate(define(*looping("b")), a="b")
    assert [wait.inputs["loopCounter"] for wait in case.execution.waits()] == [2, 3]
    assert case.do("b b").ended


def test_an_incident_is_mended_by_a_new_version():
    case = run(script("n", "x = 1 / 0"), paths("s n e"))
    assert case.migrate(define(users("n"), paths("s n e"))).retry("n").do("n").ended


@pytest.mark.parametrize(
    ("target", "mapping", "reason"),
    [
        (block("a", "c"), {}, "at 'b', which the target version does not have"),
        (block("a", "b"), {"b": "typo"}, "names 'typo'"),
        (block("a", "b"), {"b": "fork"}, "another kind"),
        (block("a", "b", "c"), {}, "would wait for ever for a token from 'c'"),
        ((users("a b"), paths("s a b e")), {}, "not in parallel"),
        ((users("a"), node("subProcess", "sub", users("b"))), {}, "another process or subprocess"),
    ],
)
def test_a_case_that_cannot_move_stays_as_it_is(target, mapping, reason):
    case = run(*block("a", "b"))
    with pytest.raises(Conflict, match=reason):
        case.migrate(define(*target), **mapping)
    assert case.execution.dump() == case.state
