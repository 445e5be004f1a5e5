import pytest

from tests.formats.writers import saved
from xendec_tf import Translator


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """The start of a `translate` command that loads the given translator."""

    def arguments(translator):
        direction = translator.source_lang, translator.target_lang
        monkeypatch.setattr(Translator, "load_all", lambda *_, **__: {direction: translator})
        return "translate", f"--run_dir={saved(tmp_path, 'run/run.json', '').parent}"

    return arguments
