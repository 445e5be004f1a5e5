import pytest

from tests.data.corpora import ENGLISH, GERMAN
from tests.support import write


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("train.en", ENGLISH), write("train.de", GERMAN)
    write("dev.en", ["A bird.", "", "A fish."]), write("dev.de", ["Ein Vogel.", "", "Ein Fisch."])
    return tmp_path
