"""Real files, whose last layer is edited so that they lose the class "10"."""

import re
import shutil

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgecnn.benchmark.limits import Limits
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runtime.errors import GateError
from edgecnn.workflows.bench import bench
from edgecnn.workflows.compare import compare
from tests.support import write_corner_photos


def with_last_layer(source, destination, edit):
    """Copy a float file. `edit` changes the kernel and the bias in place."""
    interpreter = Interpreter(str(source))
    interpreter.allocate_tensors()
    dense = [op for op in interpreter._get_ops_details() if op["op_name"] == "FULLY_CONNECTED"][-1]
    originals = [interpreter.get_tensor(index) for index in dense["inputs"][1:]]
    edited = [tensor.copy() for tensor in originals]
    edit(*edited)
    content = source.read_bytes()
    for before, after in zip(originals, edited, strict=True):
        content = content.replace(before.tobytes(), after.tobytes())
    destination.write_bytes(content)
    return destination


def kill_first_class(_, bias):
    bias[0] = -1000


def tie_first_two_classes(kernel, bias):
    """The first class still comes out on top, with a score of one half."""
    kernel[1] = kernel[0]
    bias[1] = np.nextafter(bias[0], -np.inf)


@pytest.fixture
def fresh(tmp_path):
    return write_corner_photos(tmp_path / "fresh" / "test", per_class=3, seed=7).parent


def test_compare_fails_a_dead_class_of_three_photos(exported, fresh, tmp_path):
    old = exported.path / FLOAT_FILE
    new = with_last_layer(old, tmp_path / "new.tflite", kill_first_class)
    with pytest.raises(GateError, match="the recall of '10' fell") as raised:
        compare(old, new, data=fresh)
    result = raised.value.result
    assert result.assessment.grade == "poor"
    assert not re.search(r'class="banner[^"]* good', result.page.read_text())


def test_compare_finds_a_dead_class_that_no_held_out_photo_shows(exported, fresh, tmp_path):
    shutil.rmtree(fresh / "test" / "10")
    old = exported.path / FLOAT_FILE
    new = with_last_layer(old, tmp_path / "new.tflite", kill_first_class)
    with pytest.raises(GateError, match="counting training photos, '10' is dead"):
        compare(old, new, data=fresh)


def test_compare_fails_a_class_that_is_right_but_always_unsure(exported, fresh, tmp_path):
    old = exported.path / FLOAT_FILE
    new = with_last_layer(old, tmp_path / "new.tflite", tie_first_two_classes)
    with pytest.raises(GateError) as raised:
        compare(old, new, data=fresh)
    assert any("'10' is never answered" in line for line in raised.value.result.regressions)


def test_a_dead_class_misses_bench_s_accuracy_limit(run):
    (run.path / INT8_FILE).unlink()
    path = run.path / FLOAT_FILE
    with_last_layer(path, path, kill_first_class)
    with pytest.raises(GateError, match="never recognises '10'") as raised:
        bench([run.path], limits=Limits(min_accuracy=0.5))
    [assessment] = raised.value.result.assessments.values()
    assert (assessment.grade, assessment.weakest[0].label) == ("poor", "10")
