from pathlib import Path

import pytest

from edgecnn.recipes import load_recipe
from edgecnn.runtime.errors import InputError
from tests.support import ROOT


def recipe(text, **options):
    path = Path("recipes/r.toml")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return load_recipe(path, **options)


def test_options_override_the_recipe():
    loaded = recipe(
        "epochs = 3\nseed = 4\n[augment]\nflip = true\n[export]\nmax-drop = 2",
        epochs=9,
        seed=None,
        export={"max_drop": None},
    )
    assert loaded.train.given() == {"epochs": 9, "seed": 4, "augment": {"flip": True}}
    assert loaded.export.max_drop == 2


def test_a_recipe_as_notepad_saves_it():
    assert recipe('\ufeffmodel = "lenet5"\r\nsize = 32\r\n').train.given() == {
        "model": "lenet5",
        "size": 32,
    }


def test_paths_are_relative_to_the_recipe():
    loaded = recipe('data = "../photos"\nweights = "w.safetensors"')
    assert (loaded.data, loaded.weights) == ("recipes/../photos", Path("recipes/w.safetensors"))
    assert recipe('data = "digits"').data == "digits"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoks = 3", "'epoks' is not a setting. Did you mean 'epochs'"),
        ("lr = 0.1", "Did you mean 'learning_rate'"),
        ("flip = true", "Did you mean 'augment.flip'"),
        ("[augment]\nrotation = 3", "Did you mean 'augment.rotate'"),
        ("[export]\nepochs = 3", "Did you mean 'epochs'"),
        ('[export]\nmethod = "QAT"', "export.method cannot be 'QAT'"),
        ("[export]\nprune = 0.5\nint8 = false", "add int8 or float16"),
        ("epochs = true", "epochs cannot be True"),
        ("learning_rate = nan", "learning_rate cannot be nan"),
        ('resize = "squash"', "'stretch', 'pad' or 'crop'"),
        ("roi = [0.5, 0, 0.5, 1]", "enclose some area"),
        ("batch-size = 8\nbatch_size = 4", "batch_size twice"),
        ("model = lenet5", "not valid TOML.*line 1"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        recipe(text)


def test_the_shipped_recipes_load():
    paths = [*ROOT.glob("train/*.toml"), *ROOT.glob("quantize/*.toml")]
    assert paths
    assert all(load_recipe(path).given() for path in paths)
