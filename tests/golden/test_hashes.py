import json

import pytest

from tests.golden.cases import CASES, EXPECTED_PATH, IDS


@pytest.mark.parametrize("id_type", IDS)
@pytest.mark.parametrize("case", CASES)
def test_hash_decides_as_in_release_0_2_0(engine, monkeypatch, tmp_path, case, id_type):
    monkeypatch.setenv("STRATAGEM_ENGINE", engine.name)
    assert CASES[case](engine, IDS[id_type], tmp_path) == json.loads(EXPECTED_PATH.read_text())[case][id_type]
