"""What an application meets when it embeds the engine: restarts, exits and slips of the hand."""

import subprocess
import sys

import pytest

from engine_ext import Conflict, Engine, InvalidInput, NotFound, Unavailable
from tests.runtime.models import ENDS, at, catching, chain, model

LEAVES_WITHOUT_CLOSING = """
import atexit, sys, threading, time
from datetime import timedelta
from engine_ext import Engine

atexit.register(time.sleep, 0.1)  # several ticks fall into the interpreter's shutdown
engine, begun = Engine(sys.argv[1]), threading.Event()

def slow(job):
    begun.set()
    time.sleep(0.1)
    print("finished")

engine.jobs.register("slow", slow, lease=timedelta(minutes=1))
engine.jobs.schedule("slow")
engine.start_worker(timedelta(milliseconds=10))
begun.wait()
"""


def test_a_program_that_never_closes_the_engine_exits_quietly(database_url):
    command = [sys.executable, "-c", LEAVES_WITHOUT_CLOSING, database_url]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert (ended.stdout, ended.stderr) == ("finished\n", "")


def test_deploying_at_each_start_survives_a_new_version_of_a_called_process(engine):
    caller = model(ENDS, '<callActivity id="c" calledElement="child"/>', "start > c > end")
    engine.deploy(chain("old", process="child"))
    engine.deploy(caller, label="A")
    engine.activate("child", engine.deploy(chain("new", process="child")).label)

    assert engine.deploy(caller, label="A").active
    assert at(engine.start("p")) == ["old"]
    assert at(engine.start("p", version=engine.deploy(caller, label="B").label)) == ["new"]


def test_a_checkout_with_other_line_ends_is_the_same_version(engine):
    name, content = chain("a")
    first = engine.deploy((name, content))
    windows = name, content.replace(b"\n", b"\r\n")
    assert engine.deploy(windows).label == engine.deploy(windows, label="v1").label == first.label


@pytest.mark.parametrize("source", [b"<definitions/>", ["a.bpmn"], ("a.bpmn", "b.dmn"), "a\0"])
def test_what_is_no_file_is_refused(engine, source):
    with pytest.raises(InvalidInput):
        engine.deploy(source)


@pytest.mark.parametrize("wrong", [{"key": 17}, {"version": 2}, {"process": 1}])
def test_a_number_where_text_is_due_is_refused_on_every_database(engine, wrong):
    with pytest.raises(InvalidInput, match="must be text"):
        engine.cases.search(**wrong)


def test_a_case_id_from_a_url_is_explained(engine):
    with pytest.raises(NotFound, match="whole number"):
        engine.instance("1")


def test_a_name_that_is_no_unicode_is_refused(engine):
    engine.deploy(chain("a"))
    with pytest.raises(InvalidInput, match="cannot be stored"):
        engine.start("p", {"\ud800": 1})


def test_a_message_for_a_case_that_has_ended_is_not_called_early(engine):
    engine.deploy(catching("message"))
    case = engine.cases.cancel(engine.start("p", key="K").id)
    for address in ({"case_id": case.id}, {"key": "K", "process": "p"}):
        with pytest.raises(Conflict, match="cancelled"):
            engine.messages.send("paid", **address)


def test_a_schema_that_does_not_exist_is_explained(postgres_url):
    with pytest.raises(InvalidInput, match="schema"):
        Engine(postgres_url + "_absent")


def test_a_server_that_takes_no_writes_is_unavailable(postgres_url):
    Engine(postgres_url).close()
    standby = postgres_url + "%20-cdefault_transaction_read_only%3Don"
    with Engine(standby) as engine, pytest.raises(Unavailable, match="read-only"):
        engine.deploy(chain("a"))
