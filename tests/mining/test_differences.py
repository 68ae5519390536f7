from engine_ext.core.resources import data_folder
from engine_ext.mining.differences import Paths, differences
from engine_ext.spiff import parse
from tests.mining.logs import discover


def paths(bpmn):
    definition = parse({"diagram.bpmn": bpmn})
    return Paths(definition.process, definition.elements, definition.flows, bpmn)


def compare(designed, observed):
    found = differences(discover(observed).graph, paths(discover(designed).bpmn()), {})
    return {(each.kind, each.task, each.target, each.count) for each in found}


def test_cases_that_follow_the_diagram_show_no_difference():
    cases = ["A B C D", "A C B D", "A E E D"] * 10
    assert compare(cases, cases) == set()


def test_each_kind_of_difference_is_found():
    assert compare(["A B C", "A C", "A D C"] * 5, ["a B C X", "a B C", "B C"] * 3) == {
        ("unknown_task", "X", None, 3),
        ("unexpected_edge", "[start]", "B", 3),
        ("unused_task", "D", None, 0),
        ("unused_edge", "A", "C", 0),
    }


def test_what_follows_a_join_is_not_parallel_to_the_branches():
    found = compare(["A B C D", "A C B D"] * 10, ["A B C D", "A C B D"] * 10 + ["A B D C"])
    assert ("unexpected_edge", "D", "C", 1) in found


def test_a_subprocess_with_parallel_branches_is_followed():
    licensing = paths((data_folder("bpmn") / "helicopter/b.bpmn").read_bytes())
    [first] = licensing.next_tasks("[start]")
    tests = licensing.next_tasks(first)
    assert len(tests) == 4
    assert all(licensing.allows(a, b) == (a != b) for a in tests for b in tests)
    assert not any(licensing.allows(test, first) for test in tests)
