"""`import edgecnn` does whatever the command line does."""

import inspect
import json
import os
import pkgutil
import pydoc
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer.main

import edgecnn
from edgecnn.api import values
from edgecnn.api.arguments import recipe_with
from edgecnn.cli.app import app
from edgecnn.devices.zipapp import build_zipapp
from tests.support import outside, write_corner_photos

FUNCTIONS_NAMED_OTHERWISE = {
    "models": "list_models",
    "device add": "add_device",
    "device check": "check_device",
    "device list": "list_devices",
    "device remove": "remove_device",
    "device setup": "setup_device",
}


def cli_commands():
    for name, command in typer.main.get_command(app).commands.items():
        for word, subcommand in getattr(command, "commands", {"": command}).items():
            yield f"{name} {word}".strip(), subcommand


def in_python(code, *arguments, python=sys.executable, **options):
    done = subprocess.run(
        [python, "-c", code, *arguments], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("name", dict(cli_commands()))
def test_every_command_and_option_has_its_python_counterpart(name):
    function = getattr(edgecnn, FUNCTIONS_NAMED_OTHERWISE.get(name, name))
    parameters = dict(cli_commands())[name].params
    arguments = [p.name for p in parameters if p.param_type_name == "argument"]
    assert list(inspect.signature(function).parameters)[: len(arguments)] == arguments

    flags = {p.opts[0] for p in parameters if p.param_type_name == "option"}
    keywords = {flag[2:].replace("-", "_"): None for flag in flags - {"--json", "--verbose"}}
    # Names are checked in order and before any work, so only the last may be refused.
    with pytest.raises(edgecnn.InputError, match=r"^'zzz' is not a setting"):
        function(**keywords, zzz=None)


def test_importing_loads_no_library():
    code = "import sys, edgecnn; dir(edgecnn); print(*sys.modules)"
    assert not {"numpy", "pydantic", "rich", "typer"} & set(in_python(code).stdout.split())


def test_the_public_names_are_visible_and_no_module_can_replace_one():
    assert set(edgecnn.__all__) <= set(dir(edgecnn))
    assert not {module.name for module in pkgutil.iter_modules(edgecnn.__path__)} & {*dir(edgecnn)}
    manual = pydoc.plain(pydoc.render_doc(edgecnn))
    for name in edgecnn.__all__:
        assert f"{name}(" in manual


@pytest.mark.slow
def test_a_board_has_the_classifier_and_is_told_that_it_cannot_train():
    Path("edgecnn.pyz").write_bytes(build_zipapp())
    code = (
        "import sys; sys.path.insert(0, 'edgecnn.pyz'); import edgecnn;"
        "print(edgecnn.Classifier.__name__, hasattr(edgecnn, 'train'))"
    )
    python = outside("EDGECNN_OLDEST_PYTHON")
    assert in_python(code, python=python, env={}).stdout == "Classifier False\n"


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("train", {"epoks": 3}, "'epoks' is not a setting of train. Did you mean 'epochs'"),
        ("train", {"lr": 0.1}, "Did you mean 'learning_rate'"),
        ("train", {"resum": True}, "Did you mean 'resume'"),
        ("train", {"flip": True}, "Did you mean augment={'flip'"),
        ("train", {"augment": {"rotation": 3}}, "Did you mean 'augment.rotate'"),
        ("train", {"max_drop": 1}, "a setting of export and run"),
        ("train", {"verbose": False}, "set_verbosity"),
        ("train", {"epochs": -1}, "epochs cannot be -1"),
        ("train", {"force": "no"}, "force cannot be 'no'"),
        ("train", {"data": np.zeros((99, 99))}, "data cannot be array"),
        ("run", {"max_drop": 200}, "max_drop cannot be 200"),
        ("run", {"threads": 0}, "threads cannot be 0"),
        ("run", {"latency": -3}, "latency cannot be -3"),
        ("export", {"method": "QAT"}, "method cannot be 'QAT'"),
        ("export", {"pixel_range": (1, 0)}, "two rising numbers"),
        ("bench", {"max_size": "big"}, "max_size cannot be 'big'"),
        ("bench", {"min_accuracy": 101}, "min_accuracy cannot be 101"),
        ("bench", {"threads": []}, "threads cannot be"),
        ("bench", {"device": []}, "device cannot be"),
        ("cache", {"action": "purge"}, "'show', 'trim' or 'clear'"),
        ("sweep", {"sweep": {"trails": 3}}, "Did you mean 'sweep.trials'"),
    ],
)
def test_mistakes_are_named_before_any_work(function, options, message):
    with pytest.raises(edgecnn.InputError, match=message):
        getattr(edgecnn, function)(**options)
    assert not list(Path().iterdir())


def test_values_are_read_from_numbers_and_from_text():
    assert {values.read_fraction("", x) for x in (0.9, 90, "90%", ".9")} == {0.9}
    assert (values.read_fraction("", "1%"), values.read_fraction("", 1e-5)) == (0.01, 1e-5)
    assert {values.read_bytes("", x) for x in (10**6, 1e6, "1MB", "1000 kb")} == {10**6}
    assert values.read_bytes("", "1MiB") == 2**20
    assert (values.read_milliseconds("", "1.5ms"), values.read_minutes("", "20min")) == (1.5, 20)
    assert values.read_thread_counts([1, "2-4", "8,9"]) == [1, 2, 3, 4, 8, 9]
    assert values.read_pixel_range("-1,1") == values.read_pixel_range([-1, 1]) == (-1, 1)


def test_keywords_override_the_recipe_in_each_of_its_tables():
    Path("r.toml").write_text("epochs = 3\nseed = 4\n[export]\nmax_drop = 2\neffort = 3")
    keywords = {"epochs": 9, "seed": None, "max_drop": 5, "target_precision": "90%"}
    asked = recipe_with("r.toml", keywords, out="~/run")
    assert asked.train.given() == {"epochs": 9, "seed": 4}
    assert asked.export.given() == {"max_drop": 5, "effort": 3, "target_precision": 0.9}
    assert asked.out == Path.home() / "run"


_EXAMPLE = """
import json, logging, edgecnn
run = edgecnn.train("photos", epochs=2, out="run", model="simple-cnn")
exported = edgecnn.export("run", int8=True, max_drop=100)
benched = edgecnn.bench(run)
answer = edgecnn.Classifier(exported).predict("photos/2/0-0.bmp")
assert not logging.getLogger().handlers
print(json.dumps({
    "reprs": [repr(result) for result in (run, exported, benched)],
    "files": [row.name for row in benched.results],
    "accuracies": [benched.results[-1].accuracy, exported.assessment.accuracy],
    "labels": [answer.label, edgecnn.predict(run, "photos/2/0-0.bmp").predictions[0].label],
}))
"""


@pytest.mark.slow
def test_a_script_trains_exports_and_benchmarks_with_nothing_on_stderr():
    write_corner_photos(Path("photos"), per_class=20)
    quiet_switches = ("TF_CPP_MIN_LOG_LEVEL", "GLOG_minloglevel")
    done = in_python(_EXAMPLE, env={k: v for k, v in os.environ.items() if k not in quiet_switches})
    assert done.stderr == ""
    assert "Epoch 2/2" in done.stdout
    printed = json.loads(done.stdout.splitlines()[-1])
    assert printed["reprs"][0].startswith("<TrainResult run='run', model='simple-cnn', ")
    assert max(map(len, printed["reprs"])) < 300
    assert printed["files"][-1] == "model-int8.tflite"
    assert len({*printed["accuracies"]}) == len({*printed["labels"]}) == 1


def test_a_keras_file_is_exported_and_a_missed_limit_carries_its_figures(exported, photos):
    shutil.copy(exported.keras_file, "model.keras")
    imported = edgecnn.export("model.keras", data=photos, out="imported")
    assert Path(imported) == Path("imported")
    with pytest.raises(edgecnn.GateError, match="over --max-size 1,000") as caught:
        edgecnn.bench(imported, max_size="1kB", limit=np.int64(8))
    assert caught.value.result.results[-1].images == 8
