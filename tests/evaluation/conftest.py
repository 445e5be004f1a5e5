import json

import pytest

from tests.support import succeed, write


@pytest.fixture
def scored(tmp_path):
    def score(hypotheses, references, *flags):
        given = f"--hypothesis={write(tmp_path / 'h', hypotheses)}", f"--reference={write(tmp_path / 'r', references)}"
        return json.loads(succeed("evaluate", *given, "--target_lang=de", "--json", *flags).out)

    return score
