"""ONNX, TensorRT, TFLite Micro and MediaPipe."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

from edgecnn.child import Child
from edgecnn.devices import connection
from edgecnn.exporters.mcu.c_source import c_files
from edgecnn.runs.folder import C_FILE, FLOAT_FILE, HEADER_FILE, INT8_FILE, Run
from edgecnn.runtime import Classifier
from edgecnn.runtime.agent.tensorrt import precision_flags, tensorrt_version
from edgecnn.runtime.card import ModelCard, Preprocessing
from edgecnn.runtime.machine import Machine
from edgecnn.settings import ExportSettings
from edgecnn.tflite.checks import op_names
from edgecnn.tflite.flatbuffer import pack, unpack, without_card
from edgecnn.workflows.bench import bench
from edgecnn.workflows.export import export
from tests.support import CORNERS, absent, corner_picture, edgecnn, outside


@pytest.fixture(scope="module")
def everything(exported, tmp_path_factory):
    run = Run(shutil.copytree(exported.path, tmp_path_factory.mktemp("extra_formats") / "run"))
    home = tmp_path_factory.mktemp("home")
    env = {key: x for key, x in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    edgecnn("export", run.path, "--onnx", "--mcu", env=env | {"HOME": str(home)})
    assert not list(home.rglob("Microsoft"))  # where ONNX Runtime's telemetry keeps its identity
    return run


def test_the_onnx_files_are_symmetric_and_answer_as_tflite_does(everything):
    float_file, int8_file = everything.onnx_files()
    model = onnx.load(int8_file)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    zeros = [constants[n.input[2]] for n in model.graph.node if n.op_type == "QuantizeLinear"]
    assert len(zeros) == 2 * everything.shipped_export().onnx[1].int8_convolutions == 18
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    card = json.loads(model.metadata_props[0].value)
    assert card["labels"] == sorted(CORNERS)
    seen = Classifier(everything.path / FLOAT_FILE).card.provenance["seen"]
    assert card["provenance"]["seen"] == seen
    assert sys.prefix.encode() not in int8_file.read_bytes()

    tflite, rng = Classifier(everything.path / FLOAT_FILE), np.random.default_rng(1)
    for path, tolerance in ((float_file, 0.01), (int8_file, 0.1)):
        session = onnxruntime.InferenceSession(path)
        for frame in (corner_picture(label, rng) for label in CORNERS):
            [probabilities] = session.run(
                ["probabilities"], {"image": frame[None].astype(np.float32)}
            )
            assert probabilities[0] == pytest.approx(tflite.model.run(frame)[0], abs=tolerance)


def test_a_jetson_builds_engines_and_scores_their_real_outputs(everything, fake_board, monkeypatch):
    stand_in = shlex.join([sys.executable, str(Path(__file__).with_name("fake_trtexec.py"))])
    home = fake_board("jetson", {"trtexec": f'exec {stand_in} "$@"'})
    monkeypatch.setattr(connection, "Machine", lambda **f: replace(Machine(**f), board="jetson"))
    results = bench([everything.path], device="jetson", limit=6).results
    assert [(r.precision, r.processor, r.accuracy) for r in results] == [
        ("float32", "CPU", 1), ("int8", "CPU", 1), ("float16", "GPU", 1), ("int8", "GPU", 1),
    ]  # fmt: skip
    assert (results[-1].runtime, results[-1].latency_ms.p50) == ("TensorRT 10.3.0", 1.25)
    assert "on the CPU and TensorRT 10.3.0 on the GPU" in everything.report_file.read_text()
    assert not list((home / "tmp").iterdir())


def test_trtexecs_flags_follow_its_version():
    assert tensorrt_version("&&&& PASSED TensorRT.trtexec [TensorRT v8201] # trtexec") == "8.2.1"
    assert precision_flags("10.16.1", int8=True)[0] == ["--int8", "--fp16"]
    assert precision_flags("11.1.0", int8=True)[:2] == ([], ["--includeDataTransfers"])


def test_tflite_micro_runs_it_and_vela_estimates(everything):
    micro = everything.shipped_export().mcu
    assert micro.verdict.candidate.accuracy > 0.95
    assert 20_000 < micro.arena_bytes < 60_000
    card_name = ",0x".join(f"{byte:02x}" for byte in b"edgecnn.json")
    assert card_name not in "".join((everything.path / C_FILE).read_text().split())
    assert micro.ethos_u.cycles > 10_000
    assert f"ARENA_BYTES {micro.arena_bytes}\n" in (everything.path / HEADER_FILE).read_text()


def test_every_op_that_tflite_micro_lacks_is_named(exported):
    model = unpack(without_card((exported.path / INT8_FILE).read_bytes()))
    changes = {"MEAN": "REDUCE_PROD", "ADD": "POW"}
    for code in model.operatorCodes:
        for old, new in changes.items():
            if code.builtinCode == getattr(schema.BuiltinOperator, old):
                code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, new)
    with Child("edgecnn.exporters.mcu.process", "TFLite Micro") as child:
        positions, arena, _ = child.ask("load", pack(model))
    assert ({op_names(pack(model))[position] for position in positions}, arena) == (
        {*changes.values()},
        None,
    )


@pytest.mark.parametrize("standard", ["c11", "c++11"])
def test_the_c_files_compile_to_the_model_and_its_labels(standard, tmp_path):
    compiler = shutil.which("gcc" if standard == "c11" else "g++") or absent("gcc and g++")
    labels, content = ('"; */ #error \\', "żółw1??/\n%s", "猫"), bytes(range(256)) + b"end"
    card = ModelCard(labels, Preprocessing(8, 8))
    for name, text in c_files(content, card, 100, ["ADD"], 2).items():
        Path(name).write_bytes(text)
    Path("main.c").write_text(
        f'#include <stdio.h>\n#include "{HEADER_FILE}"\nint main(void) {{'
        "for (int i = 0; i < EDGECNN_CLASS_COUNT; i++) puts(edgecnn_labels[i]);"
        "fwrite(edgecnn_model, 1, sizeof edgecnn_model, stdout);"
        "return (int)((size_t)edgecnn_model % 16); }\n"
    )
    flags = f"-std={standard}", "-Wall", "-Werror", "-pedantic"
    subprocess.run([compiler, *flags, "main.c", C_FILE, "-o", "main"], check=True)
    assert subprocess.check_output(["./main"]) == "\n".join([*labels, ""]).encode() + content


def test_a_new_model_takes_the_old_ones_extra_formats_away(everything, tmp_path):
    run = Run(shutil.copytree(everything.path, tmp_path / "copy"))
    export(run.path, ExportSettings(calibration_photos=8))
    assert not run.onnx_files()
    assert [path.parent.name for path in run.path.rglob(C_FILE)] == ["int8-onnx-mcu"]


@pytest.mark.parametrize("name", [INT8_FILE, FLOAT_FILE])
def test_mediapipe_gives_the_same_labels(name, exported):
    frames = [corner_picture(label, np.random.default_rng(2)) for label in CORNERS]
    np.save("frames.npy", frames)
    code = """
import json, sys, numpy, mediapipe as mp
options = mp.tasks.vision.ImageClassifierOptions(
    mp.tasks.BaseOptions(sys.argv[1]), category_denylist=["no such class"]
)
classifier = mp.tasks.vision.ImageClassifier.create_from_options(options)
for frame in numpy.load("frames.npy"):
    head = classifier.classify(mp.Image(mp.ImageFormat.SRGB, frame)).classifications[0]
    best = head.categories[0]
    print(json.dumps([best.category_name, best.score]))
classifier.close()
"""
    # In a network namespace of its own, since the package reports on its use.
    offline = "unshare", "--map-root-user", "--net", outside("EDGECNN_MEDIAPIPE_PYTHON")
    lines = subprocess.check_output([*offline, "-c", code, exported.path / name]).splitlines()
    ours = map(Classifier(exported.path / name).predict, frames)
    assert list(map(json.loads, lines)) == [
        [p.label, pytest.approx(p.score, abs=0.01)] for p in ours
    ]
