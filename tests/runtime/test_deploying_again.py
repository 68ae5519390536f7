"""What a caller learns of a deployment that repeats one, or is meant for another process."""

import pytest

from engine_ext import Engine
from engine_ext.runtime.versions import OtherProcess
from tests.spiff.support import diagram, node, paths, users

FILE = "p.bpmn", diagram(users("a"), paths("s a e"))


def test_a_repeated_deployment_says_so():
    engine = Engine(":memory:")
    first, again = engine.deploy(FILE), engine.deploy(FILE)
    assert (first.already_deployed, again.already_deployed, again) == (False, True, first)
    assert not engine.deploy(FILE, label="B").already_deployed


def test_a_file_for_another_process_makes_no_twin():
    engine = Engine(":memory:")
    with pytest.raises(OtherProcess, match="no version of 'permit'") as refusal:
        engine.deploy(FILE, expect="permit")
    assert (refusal.value.found, engine.processes.list()) == ("p", [])


def test_the_expected_process_is_taken_among_several():
    both = "p.bpmn", diagram(users("a"), paths("s a e"), beside=node("process", "q", users("b")))
    assert Engine(":memory:").deploy(both, expect="q").process == "q"
