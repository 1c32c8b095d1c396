"""A stored exclusion keeps its meaning when its sentence is reworded."""

import json

import pytest

from edgecnn.data.split.exclusions import REASONS, LeftOut
from edgecnn.storage import read_record, write_record


@pytest.mark.parametrize("code", REASONS)
def test_the_stored_code_outlives_the_wording(code, tmp_path, monkeypatch):
    monkeypatch.setitem(REASONS, code, "some other wording")
    write_record(tmp_path / "entry.json", LeftOut.of("0", "cat/0.jpg", code))
    assert read_record(tmp_path / "entry.json", LeftOut).cause == code


@pytest.mark.parametrize(
    ("sentence", "code"),
    [
        ("it would join photos that are on different sides", "bridge"),
        (
            "the teacher has seen it, a copy of it or its group, so it cannot be a test photo",
            "taught",
        ),
        ("an exact copy is kept", "repeat"),
    ],
)
def test_a_sentence_that_an_earlier_release_stored_gives_its_code(sentence, code, tmp_path):
    file = tmp_path / "entry.json"
    file.write_text(json.dumps({"sha256": "0", "path": "cat/0.jpg", "reason": sentence}))
    entry = read_record(file, LeftOut)
    assert (entry.cause, entry.reason) == (code, sentence)
