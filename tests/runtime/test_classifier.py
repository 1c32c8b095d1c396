import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgecnn.devices.zipapp import build_zipapp
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime import Classifier, card
from edgecnn.runtime.card import ModelCard, Preprocessing, attach_card, read_card
from edgecnn.runtime.errors import InputError
from edgecnn.workflows.predict import predict
from tests.support import CORNERS, corner_picture, edgecnn_json, error_of, outside


def test_the_file_works_when_copied_alone(exported, tmp_path):
    classifier = Classifier(shutil.copy(exported.path / INT8_FILE, tmp_path))
    rng = np.random.default_rng(99)
    for label in CORNERS:
        frame = corner_picture(label, rng)
        prediction = classifier.predict(frame)
        assert prediction.label == label
        assert sum(score for _, score in prediction.top) == pytest.approx(1, abs=1e-5)
        assert classifier.predict(Image.fromarray(frame)) == prediction


def test_a_run_stands_for_the_int8_file_that_it_ships(run):
    shipped = read_card((run.path / INT8_FILE).read_bytes(), "file")
    for folder in (run.path, str(run.path)):
        classifier = Classifier(folder)
        assert (classifier.card, classifier.model.model.precision) == (shipped, "int8")

    (run.path / INT8_FILE).unlink()  # the float file is still there, and must not stand in
    with pytest.raises(InputError, match=r"no int8 model that passed.*edgecnn export .* --int8"):
        Classifier(run.path)
    with pytest.raises(InputError, match="not a run"):
        Classifier(run.path.parent)


def test_a_grey_frame_is_classified(exported):
    classifier = Classifier(exported.path)
    grey = corner_picture("2", np.random.default_rng(0)).max(axis=2)
    expected = classifier.predict(Image.fromarray(grey))
    assert classifier.predict(grey) == classifier.predict(grey[..., np.newaxis]) == expected


def test_the_standard_library_reads_the_labels(exported):
    with zipfile.ZipFile(exported.path / INT8_FILE) as archive:
        assert json.loads(archive.read("edgecnn.json"))["labels"] == sorted(CORNERS)


@given(st.lists(st.text(), min_size=2, max_size=5), st.binary(max_size=64))
def test_any_labels_survive_the_card(labels, flatbuffer):
    written = ModelCard(tuple(labels), Preprocessing(8, 9, "pad", (0, 0.5, 1, 1)))
    content = attach_card(flatbuffer, written)
    assert content.startswith(flatbuffer)
    assert read_card(content, "file") == written


def test_a_newer_card_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(card, "CARD_FORMAT", card.CARD_FORMAT + 1)
        content = attach_card(b"", ModelCard(("a", "b"), Preprocessing(8, 8, block_samples=4)))
    with pytest.raises(InputError, match="newer edgecnn"):
        read_card(content, "file")


@pytest.mark.parametrize("keep", [0, 5, 1000, 50_000, -100, -1])
def test_a_truncated_file_is_refused(exported, tmp_path, keep):
    path = tmp_path / "cut.tflite"
    path.write_bytes((exported.path / INT8_FILE).read_bytes()[:keep])
    with pytest.raises(InputError, match=r"truncated|not a TFLite model"):
        Classifier(path)


def test_predict_takes_files_and_folders_and_names_what_it_skips(exported, photos, tmp_path):
    (tmp_path / "notes.txt").write_text("no photo")
    printed = edgecnn_json("predict", exported.path / INT8_FILE, photos / "2", "notes.txt")
    assert [p["label"] for p in printed["predictions"]] == 60 * ["2"]
    assert [file["path"] for file in printed["skipped"]] == ["notes.txt"]
    assert "not an image" in error_of("predict", exported.path, "notes.txt", code=2)
    assert "does not exist" in error_of("predict", exported.path, "nowhere.jpg", code=2)


def test_the_zipapp_predicts_on_the_oldest_runtime(exported, photos, tmp_path):
    python = outside("EDGECNN_OLDEST_PYTHON")
    (tmp_path / "edgecnn.pyz").write_bytes(build_zipapp())
    code = (
        "import sys; sys.path.insert(0, 'edgecnn.pyz'); from edgecnn.runtime import Classifier;"
        "print(Classifier(sys.argv[1]).predict(sys.argv[2]).label)"
    )
    for model in exported.model_files():
        command = [python, "-c", code, model, photos / "10" / "0-0.bmp"]
        assert subprocess.check_output(command, text=True) == "10\n"


@pytest.mark.parametrize("command", ["--help", "models", "predict", "bench"])
def test_light_commands_import_no_framework(command, run, photos, tmp_path):
    arguments = [run.path, photos / "2"] if command == "predict" else []
    code = (
        "import atexit, pathlib, sys; from edgecnn.cli.app import main;"
        "atexit.register(lambda: pathlib.Path('modules').write_text(' '.join(sys.modules)));"
        "main()"
    )
    subprocess.run([sys.executable, "-c", code, command, *arguments], check=True)
    heavy = {"tensorflow", "keras", "sklearn", "scipy"}
    if command == "--help":
        heavy |= {"numpy", "PIL", "matplotlib"}
    assert not heavy & set((tmp_path / "modules").read_text().split())


def test_the_commands_load_without_litert_as_on_a_32_bit_pi():
    code = "import sys; sys.modules['ai_edge_litert'] = None; import edgecnn.cli.summaries"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_many_photos_keep_their_order_and_their_own_answers(exported, photos):
    Path("broken.jpg").write_bytes(b"no picture")
    paths = sorted(photos.glob("*/*"), key=lambda path: path.name)
    result = predict(exported.path, [*paths[:99], "broken.jpg", *paths[99:]])
    alone = Classifier(exported.path)
    assert [(p.path, p.top) for p in result.predictions] == [
        (str(path), alone.predict(path).top) for path in paths
    ]
    assert [file.path for file in result.skipped] == ["broken.jpg"]
