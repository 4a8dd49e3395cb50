import pytest
from support import smoke


@pytest.fixture
def index(tmp_path, monkeypatch):
    return smoke.isolate(tmp_path, monkeypatch)
