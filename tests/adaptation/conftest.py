import pytest

from benchmarks.adaptation_world import PROCESS, diagram, trained_model
from engine_ext import Engine


@pytest.fixture(scope="session")
def model():
    return trained_model()


@pytest.fixture
def scored(engine, model):
    """An engine with the parcel process and its model."""
    engine.deploy(diagram())
    engine.models.add(PROCESS, model.files)
    return engine


@pytest.fixture
def other_node(database_url, clock):
    with Engine(database_url, clock=clock, durability="normal") as opened:
        yield opened


@pytest.fixture
def scratch(clock):
    """For the tests that run hundreds of cases."""
    with Engine(":memory:", clock=clock) as opened:
        yield opened
