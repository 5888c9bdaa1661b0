"""What an earlier version stored opens whole."""

import json
import tarfile

import pytest

import steppe
from steppe.state.entry import FORMAT_LEVEL
from tests.agent import Agent
from tests.stored.record import FOLDER, SECRET, TIMELESS, ask


def known_part(answer, recorded):
    """Later versions may add fields."""
    if isinstance(answer, dict) and isinstance(recorded, dict):
        return {key: known_part(answer[key], recorded[key]) for key in recorded if key in answer}
    if isinstance(answer, list) and isinstance(recorded, list) and len(answer) == len(recorded):
        return list(map(known_part, answer, recorded))
    return answer


@pytest.mark.parametrize("level", range(1, FORMAT_LEVEL + 1))
def test_a_data_folder_and_a_backup_answer_as_they_did(tmp_path, level):
    with tarfile.open(FOLDER / f"level-{level}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    answers = json.loads((tmp_path / "answers.json").read_text())
    with Agent(tmp_path).start(**TIMELESS) as server:
        for path, recorded in answers.items():
            assert known_part(ask(server, path), recorded) == recorded, path
        server.cli("operator", "snapshot", "restore", "backup")
        for path, recorded in answers.items():
            if path != "/v1/operator/scheduler/configuration":  # it holds the index of the answer
                assert known_part(ask(server, path), recorded) == recorded, path
    with Agent(tmp_path).start("--acl", **TIMELESS) as server, steppe.connect(server.address, token=SECRET) as admin:
        assert admin.request("GET", "/v1/acl/role/name/staff")["Policies"] == [{"Name": "readers"}]
        assert admin.request("GET", "/v1/acl/policy/readers")["JobACL"]["JobID"] == "web"
