import pytest

from engine_ext import Engine


@pytest.fixture
def scratch_engine(database_url, clock):
    """Pages ask for much that nothing else does, so their tests run on both databases."""
    with Engine(database_url, clock=clock, durability="normal") as engine:
        yield engine
