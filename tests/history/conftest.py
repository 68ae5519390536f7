import pytest

from engine_ext import Engine


@pytest.fixture
def log(tmp_path):
    def write(*rows):
        """Each row is "case activity day"."""
        lines = [
            f"{case},{name},2024-03-{day:0>2},kim,{day},north"
            for case, name, day in map(str.split, rows)
        ]
        path = tmp_path / "log.csv"
        path.write_text("\n".join(["case,activity,time,resource,day,case:region", *lines, ""]))
        return path

    return write


@pytest.fixture
def other_node(database_url, clock):
    with Engine(database_url, clock=clock, durability="normal") as opened:
        yield opened


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("engine_ext.history.batches.CASES", 2)
