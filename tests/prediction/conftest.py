import pytest

from engine_ext.prediction.training import Settings, train
from tests.prediction.parcels import LATE, parcels


@pytest.fixture(scope="session")
def model():
    return train(parcels(500), LATE, Settings(members=5, units=16, max_updates=200))


@pytest.fixture(scope="session")
def folder(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "parcels"
    model.save(path)
    return path
