import logging

import pytest

from engine_ext import Engine
from tests.adaptation.conftest import model  # noqa: F401
from tests.attaching.application import Application


@pytest.fixture
def scratch(clock):
    with Engine(":memory:", clock=clock) as engine:
        yield engine


@pytest.fixture
def app(scratch):
    return Application(scratch)


@pytest.fixture(autouse=True)
def no_swallowed_errors(caplog, request):
    """Attaching hides its failures from the workflow, and must not hide them from a test."""
    yield
    errors = [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert bool(errors) == ("failure" in request.node.name), errors
