import pytest

from engine_ext import Engine
from tests.web.clients import Api, mount


@pytest.fixture
def scratch_engine(clock):
    """For what does not depend on the kind of database."""
    with Engine(":memory:", clock=clock) as engine:
        yield engine


@pytest.fixture
def host(scratch_engine):
    return mount(scratch_engine)


@pytest.fixture
def api(host):
    return Api(host)
