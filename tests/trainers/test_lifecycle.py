from dataclasses import replace
from pathlib import Path

import pytest

from edgecnn.locking import holding_locks
from edgecnn.runtime.errors import InputError
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.trainers.lifecycle import NewRun, record_for_resuming, resume_run, start_run
from tests.support import write_noise

SETTINGS = TrainSettings(model="lenet5", size=16, pretrained=False).resolve(PLACEHOLDERS)


class InterruptedTrainer:
    def __init__(self, run, record):
        self.run = run
        self.record = record

    def complete_run(self):
        raise KeyboardInterrupt


@pytest.fixture
def new():
    with holding_locks():
        yield NewRun.of(write_noise(Path("data"), {"a": 9, "b": 9}), Path("run"), force=False)


def record_of(new, model="lenet5", **fields):
    settings = SETTINGS.model_copy(update={"model": model})
    return replace(new.record(settings, new.dataset.classes, settings.preprocessing), **fields)


@pytest.mark.parametrize(
    ("fields", "kind", "family"),
    [
        ({}, "trained", "keras"),
        ({"model": "yolov8n-cls"}, "trained", "ultralytics"),
        ({"searched": True}, "searched", "keras"),
        ({"encoder": True}, "encoder", "keras"),
        ({"model": "imported", "imported_from": "mine.keras"}, "imported", "keras"),
        ({"model": "imported", "imported_from": "MINE.TFLITE"}, "imported", "tflite"),
    ],
)
def test_kind_and_family_derive_from_the_stored_fields(new, fields, kind, family):
    record = record_of(new, **fields)
    assert (record.kind, record.family) == (kind, family)


def test_an_interrupted_run_resumes_only_with_the_settings_that_it_began_with(new):
    manifest, _ = new.split_photos(SETTINGS)
    with pytest.raises(KeyboardInterrupt, match="edgecnn train --resume --out run"):
        start_run(InterruptedTrainer(new.run, record_of(new)), manifest)
    with pytest.raises(InputError, match="started with size = 16, not 32"):
        record_for_resuming(new.run, TrainSettings(size=32), None)

    record = record_for_resuming(new.run, TrainSettings(size=16, tensorboard=True), None)
    assert record.settings.model_dump() == SETTINGS.model_dump() | {"tensorboard": True}
    with pytest.raises(KeyboardInterrupt, match="edgecnn train --resume --out run"):
        resume_run(InterruptedTrainer(new.run, record))


def test_an_interrupted_import_does_not_offer_to_resume(new):
    manifest, _ = new.split_photos(SETTINGS)
    trainer = InterruptedTrainer(new.run, record_of(new, imported_from="mine.keras"))
    with pytest.raises(KeyboardInterrupt) as caught:
        start_run(trainer, manifest)
    assert not caught.value.args
