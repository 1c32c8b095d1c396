"""Another tool's .tflite is run with the labels and the normalisation in its own metadata."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.runs.folder import Run
from edgecnn.runtime import Classifier
from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.metadata import Metadata, read_metadata
from edgecnn.tflite.flatbuffer import add_tensor, make_op, pack
from edgecnn.workflows.bench import bench
from edgecnn.workflows.camera import camera
from edgecnn.workflows.compare import compare
from edgecnn.workflows.deploy import deploy
from edgecnn.workflows.import_model import import_model
from edgecnn.workflows.predict import predict
from tests.support import outside, save

# Not in sorted order. Each class is the colour channel that is brightest after normalisation.
LABELS = ("red", "green", "blue")
# Without these, every photo is brightest in red.
MEANS = (200.0, 100.0, 50.0)
STDS = (20.0, 30.0, 10.0)
SIDE = 8


def standard_metadata(means, stds):
    builder = flatbuffers.Builder()

    def table(children, bytes_by_slot=None):
        builder.StartObject(8)
        for slot, child in children.items():
            builder.PrependUOffsetTRelativeSlot(slot, child, 0)
        for slot, value in (bytes_by_slot or {}).items():
            builder.PrependUint8Slot(slot, value, 0)
        return builder.EndObject()

    def list_of(child):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(child)
        return builder.EndVector()

    vectors = dict(enumerate(builder.CreateNumpyVector(np.float32(v)) for v in (means, stds)))
    image = table({4: list_of(table({1: table(vectors)}, {0: 1}))})
    scores = table({6: list_of(table({0: builder.CreateString("names.txt")}, {2: 2}))})
    builder.Finish(table({3: list_of(table({2: list_of(image), 3: list_of(scores)}))}), b"M001")
    return bytes(builder.Output())


def flatbuffer(metadata=None):
    """The softmax of a picture's mean colour."""
    graph = schema.SubGraphT(tensors=[], operators=[])
    model = schema.ModelT(version=3, subgraphs=[graph], operatorCodes=[], buffers=[])
    axes = np.int32([1, 2]).tobytes()
    for content in (b"", axes, metadata or b""):
        model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8) if content else None))
    image = add_tensor(graph, [1, SIDE, SIDE, 3])
    axes = add_tensor(graph, [2], buffer=1, type=schema.TensorType.INT32)
    colour = add_tensor(graph, [1, 3])
    scores = add_tensor(graph, [1, 3])
    graph.inputs = [image]
    graph.outputs = [scores]
    graph.operators = [
        make_op(model, "MEAN", [image, axes], [colour], schema.ReducerOptionsT()),
        make_op(model, "SOFTMAX", [colour], [scores], schema.SoftmaxOptionsT(beta=1.0)),
    ]
    model.metadata = [schema.MetadataT("TFLITE_METADATA", 2)] if metadata else None
    return pack(model)


def write_model(name="theirs.tflite", labels=LABELS, means=MEANS, stds=STDS):
    Path(name).write_bytes(flatbuffer(standard_metadata(means, stds)))
    with zipfile.ZipFile(name, "a") as archive:
        archive.writestr("names.txt", "\r\n".join(labels))
    return Path(name)


@pytest.fixture
def colours():
    rng = np.random.default_rng(0)
    for channel, label in enumerate(LABELS):
        for number in range(20):
            pixels = MEANS + rng.uniform(-1, 1, (SIDE, SIDE, 3)) * STDS
            pixels[..., channel] += STDS[channel]
            save(Path("colours", label, f"{number}.png"), pixels.astype(np.uint8))
    return Path("colours")


def test_predict_bench_and_export_need_no_option(colours):
    model = write_model()
    answers = predict(model, [colours]).predictions
    assert [answer.label for answer in answers] == [Path(a.path).parent.name for a in answers]
    assert [result.accuracy for result in bench([model], data=colours).results] == [1]
    run = Run(import_model(model, colours))
    assert (run.record().classes, run.baseline().scores.accuracy) == (LABELS, 1)


@pytest.mark.slow
def test_options_for_a_bare_file_leave_the_one_beside_it_alone(colours):
    Path("bare.tflite").write_bytes(flatbuffer())
    Path("labels.txt").write_text("blue\nred\ngreen")
    options = {"data": colours, "labels": Path("labels.txt"), "pixel_range": (0, 255)}
    result = compare(Path("bare.tflite"), write_model(), **options)
    # Without normalisation, the bare file gives every photo its first class.
    assert (result.old.accuracy, result.new.accuracy) == (pytest.approx(1 / 3), 1)


def test_the_board_uses_them_too(colours, fake_board):
    home = fake_board()
    model = write_model()
    assert camera(model, source=str(colours / "blue"), device="pi").labels == {"blue": 20}
    deploy(model, "pi")
    command = [sys.executable, "-I", home / HOME / "current/edgecnn.pyz", "predict"]
    line = subprocess.check_output([*command, colours / "green/0.png"])
    assert json.loads(line)["label"] == "green"


def test_options_may_rename_the_classes_but_not_contradict_the_file(colours):
    model = write_model(means=[127.5], stds=[127.5])
    renamed = Classifier(model, labels=["rot", "grün", "blau"], pixel_range=(-1, 1))
    assert renamed.predict(colours / "red/0.png").label == "rot"
    with pytest.raises(InputError, match="takes -1,1 for black and white, not 0,255"):
        Classifier(model, pixel_range=(0, 255))
    with pytest.raises(InputError, match="calls output 0 'blue'"):
        Classifier(model, labels=sorted(LABELS))
    with pytest.raises(InputError, match="3 classes, but 2 names"):
        Classifier(write_model(labels=LABELS[:2]))


def test_metadata_that_mediapipes_schema_wrote():
    program = f"""
import sys, flatbuffers
from mediapipe.tasks.metadata import metadata_schema_py_generated as s
def table(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made
options = table(s.NormalizationOptionsT, mean={list(MEANS)}, std={list(STDS)})
unit = table(s.ProcessUnitT, optionsType=s.ProcessUnitOptions.NormalizationOptions, options=options)
kind = s.AssociatedFileType.TENSOR_AXIS_LABELS
files = [table(s.AssociatedFileT, name=name, type=kind) for name in ("names.txt", "de.txt")]
graph = table(
    s.SubGraphMetadataT,
    inputTensorMetadata=[table(s.TensorMetadataT, processUnits=[unit])],
    outputTensorMetadata=[table(s.TensorMetadataT, associatedFiles=files)],
)
builder = flatbuffers.Builder()
builder.Finish(table(s.ModelMetadataT, subgraphMetadata=[graph]).Pack(builder), b"M001")
sys.stdout.buffer.write(builder.Output())
"""
    # In a network namespace of its own, since the package reports on its use.
    offline = "unshare", "--map-root-user", "--net", outside("EDGECNN_MEDIAPIPE_PYTHON")
    metadata = subprocess.check_output([*offline, "-c", program])
    Path("theirs.tflite").write_bytes(flatbuffer(metadata))
    with zipfile.ZipFile("theirs.tflite", "a") as archive:
        archive.writestr("de.txt", "rot\ngrün\nblau")
        archive.writestr("names.txt", "\n".join(LABELS))
    card = Classifier("theirs.tflite").card
    assert card.labels == LABELS
    assert np.allclose(card.pixel_range, (np.array([[0], [255]]) - MEANS) / STDS)


@given(st.integers(0), st.binary(min_size=1, max_size=4))
def test_damaged_metadata_never_crashes_the_reader(place, damage):
    metadata = bytearray(standard_metadata(MEANS, STDS))
    place %= len(metadata)
    metadata[place : place + len(damage)] = damage
    assert isinstance(read_metadata(flatbuffer(bytes(metadata))), Metadata)
