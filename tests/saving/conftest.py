import pytest

import gpuboost as gb


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuboost"


@pytest.fixture
def reloaded(path):
    def save_and_load(model):
        model.save(path)
        return gb.load(path)

    return save_and_load
