"""A split that the user made is honoured, or refused with its cause. It is never replaced."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.data.readers.formats import holds_boxes, read_boxes, read_classes
from edgecnn.data.readers.unlabelled import read_unlabelled
from edgecnn.data.readers.user_splits.names import splits_among
from edgecnn.data.split.groups import with_groups
from edgecnn.runtime.errors import InputError
from edgecnn.workflows.audit import audit
from tests.shapes import shapes, write_coco, write_voc, write_yolo, yolo_line
from tests.support import save, write_noise

# A photo's number says which split the user gave it.
GIVEN_SPLITS = ["train", "train", "train", "val", "test", "test"]
PHOTOS = [
    {"label": label, "split": split, "number": number, "name": f"Img {label[0]}.{number}"}
    for label in ("cat", "dog")
    for number, split in enumerate(GIVEN_SPLITS)
]
ALL_THREE = {(photo["label"], photo["number"], photo["split"]) for photo in PHOTOS}
NO_SPLIT = {(label, number, "train") for label, number, _ in ALL_THREE}
NO_VALIDATION = {(c, n, "test" if split == "test" else "train") for c, n, split in ALL_THREE}
PLAIN = "data/{label}/{name}.png"


def spelled(photo, spellings):
    return photo | {
        "split": dict(zip(("train", "val", "test"), spellings, strict=True))[photo["split"]]
    }


def write_photos(pattern, spellings=("train", "val", "test")):
    for seed, photo in enumerate(PHOTOS):
        pixels = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
        save(Path(pattern.format(**spelled(photo, spellings))), pixels)


def append(path, line):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a") as file:
        file.write(f"{line}\r\n")


def write_lists(path, line, spellings=("train", "val", "test"), titles=None):
    for row, photo in enumerate(PHOTOS):
        fields = spelled(photo, spellings) | {"row": row, "upper": photo["name"].upper()}
        if titles and not Path(path.format(**fields)).exists():
            append(path.format(**fields), titles)
        append(path.format(**fields), line.format(**fields))


def read_splits(source="data", read=read_classes):
    photos = read(Path(source)).photos
    return {(p.label, int(p.path.stem[-1]), p.split or "train") for p in photos}


@pytest.mark.parametrize(
    "spellings",
    [
        ("Training", "Validation", "TESTING"),
        ("train2017", "val2017", "test-dev2017"),
        ("seg_train", "seg_val", "seg_test"),
        ("train_set", "ValidSet", "testset"),
        ("01 train", "02 dev", "03 hold-out"),
        ("train", "eval", "test"),
        ("train", "dev", "eval"),
        ("train", "val", "external test"),
        ("entraînement", "validación", "测试集"),
    ],
)
def test_a_split_in_any_spelling_and_any_place(spellings):
    write_photos("above/{split}/{label}/{name}.png", spellings)
    write_photos("below/{label}/{split}/{name}.png", spellings)
    write_photos("deeper/{label}/site/{split}/{name}.png", spellings)
    write_photos("listed/{label}/{name}.png")
    write_lists("listed/{split}.txt", "{label}/{name}.png", spellings)
    write_lists("paths.csv", "above/{split}/{label}/{name}.png,{label}", spellings)
    write_photos(PLAIN)
    write_lists("data/all.csv", "{label}/{name}.png,{label},{split}", spellings, "path,label,use")
    for source in ("above", "below", "deeper", "listed", "paths.csv", "data/all.csv", "data"):
        assert read_splits(source) == ALL_THREE, source
    for source in ("above", "below", "listed"):
        assert read_splits(source, read_unlabelled) == {("", n, split) for _, n, split in ALL_THREE}


def test_audit_counts_the_test_folders_inside_the_classes():
    counts = {"cat/train": 20, "cat/test": 3, "dog/train": 20, "dog/test": 4}
    result = audit(write_noise(Path("data"), counts))
    assert [count.sides["test"] for count in result.classes] == [3, 4]


def test_a_split_folder_is_no_group():
    write_photos("data/{label}/{split}/site {number}/{name}.png")
    photos = with_groups(read_classes(Path("data")), "subfolder")[0].photos
    assert all(photo.group == f"site {photo.path.stem[-1]}" for photo in photos)


def test_the_names_of_the_files_can_be_the_split():
    write_photos("data/{label}/{split}_{number}.png")
    assert read_splits() == ALL_THREE
    write_photos("some/{label}/{split}{number}.png", ("", "", "test_"))
    assert read_splits("some") == NO_VALIDATION
    write_photos("stray/{label}/{split}{number}.png", ("", "test", ""))
    assert read_splits("stray") == NO_SPLIT


@pytest.mark.parametrize(
    "folders",
    [
        ["train", "car", "bullet_train", "test_tube"],
        ["valid", "invalid"],
        ["valid_id", "invalid_id"],
        ["passport/valid", "passport/invalid", "visa/valid", "visa/invalid"],
        ["cat/test1", "cat/test2", "dog/test1", "dog/test2"],
        ["vehicle/train", "vehicle/car", "glass/test_tube", "glass/cup"],
        ["playlist", "split", "labels"],
    ],
)
def test_classes_and_subfolders_that_only_sound_like_splits(folders):
    dataset = read_classes(write_noise(Path("data"), dict.fromkeys(folders, 2)))
    assert {*dataset.classes} == {folder.split("/")[0] for folder in folders}
    assert len(dataset.in_split("val") + dataset.in_split("test")) == 0


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cat_train", "cat_test", "dog_train", "dog_test"], "'cat_test', 'cat_train' .* splits"),
        (["cat", "test cat", "dog"], "look like splits"),
        (["train", "test", "extra"], "hold no class folders"),
        (["cat", "dog", "unseen/cat", "unseen/dog"], "unseen could be a split or a class"),
        (["cat", "dog", "test_set/cat"], "test_set could be a split or a class"),
        (["cat/day", "cat/test", "dog/day"], "test could be a split or an ordinary subfolder"),
    ],
)
def test_folders_that_could_be_read_two_ways_are_refused(folders, message):
    with pytest.raises(InputError, match=message):
        read_classes(write_noise(Path("data"), dict.fromkeys(folders, 2)))


@pytest.mark.parametrize(
    ("path", "line", "titles"),
    [
        ("data/{split}.txt", "{name}", None),
        ("data/{split}.TXT", ".\\{label}\\{upper}.JPG", None),
        ("data/{split}_list.txt", "/home/ann/old/{label}/{name}.png {number}", None),
        ("data/{split}list01.txt", "C:\\set\\{label}\\{name}.png", None),
        ("data/{split}.lst", "{row}\t0\t{label}/{name}.png", None),
        ("data/{split}.csv", '{row};"{name}";{label}', ";id;class"),
        ("data/splits/pets-{split}.txt", "{label}/{name}", None),
        ("data/ImageSets/Main/{split}.txt", "{name}  1", None),
        ("data/{label}/{split}.txt", "{name}.png", None),
        ("data/split.txt", "{label}/{name}.png\t{split}", None),
        ("{split}.txt", "data/{label}/{name}.png", None),
        ("data/{split}.index", "{label}/img_{label[0]}_00{number}.png", None),
        ("data/{split}.txt", "Img%20{label[0]}.{number}.png", None),
        ("data/{split}.yaml", "- {label}/{name}.png", None),
        ("data/sets.txt", "{label}/{name}.png,{split}", None),
        ("data/metadata.jsonl", '{{"file_name": "{name}.png", "split": "{split}"}}', None),
        ("meta/{split}.txt", "{label}/{name}", None),
    ],
)
def test_lists_as_people_write_them(path, line, titles):
    write_photos(PLAIN)
    write_lists(path, line, titles=titles)
    assert read_splits() == ALL_THREE
    assert read_classes(Path("data")).classes == ("cat", "dog")


def test_lists_in_json_and_lists_beside_a_csv():
    write_photos(PLAIN)
    write_lists("data/labels.csv", "{label}/{name}.png,{label}")
    names = {split: [p["name"] for p in PHOTOS if p["split"] == split] for split in GIVEN_SPLITS}
    Path("data/splits.json").write_text(json.dumps(names))
    assert read_splits() == read_splits("data/labels.csv") == ALL_THREE


@pytest.mark.parametrize("write", [", ".join, " ".join, "\t".join, str])
def test_names_that_share_a_line(write):
    write_photos("data/{label}/{label}{number}.png")
    names = [f"{label}{number}.png" for label in ("cat", "dog") for number in (4, 5)]
    Path("data/test.txt").write_text(write(names))
    assert read_splits() == NO_VALIDATION


@pytest.mark.parametrize(
    "content",
    [
        {photo["name"]: photo["split"] for photo in PHOTOS},
        {"images": [{"id": photo["name"], "set": photo["split"]} for photo in PHOTOS]},
        [
            {"split": split, "ids": [p["name"] for p in PHOTOS if p["split"] == split]}
            for split in GIVEN_SPLITS
        ],
    ],
)
def test_a_json_file_that_describes_the_data(content):
    write_photos(PLAIN)
    Path("data/dataset.json").write_text(json.dumps(content))
    assert read_splits() == ALL_THREE


def test_a_name_that_each_class_has_needs_its_class():
    write_photos("data/{label}/{number}.png")
    write_lists("data/{split}.txt", "{number}.png,{label}")
    assert read_splits() == ALL_THREE
    Path("data/test.txt").write_text("cat/4.png\ndog/4.png\ndog/5.png\n")
    Path("data/dog/5.png").unlink()
    assert ("cat", 5, "train") in read_splits()
    Path("data/test.txt").write_text("4.png\n")
    with pytest.raises(InputError, match=r"'4\.png', which could be .*cat.* or .*dog"):
        read_splits()


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"test.txt": b"17\n18\n"}, "names none of the photos"),
        ({"test_list.mat": b"MATLAB"}, "cannot be read as one"),
        ({"train_test_split.txt": b"1 0\n2 1\n"}, "cannot be read as one"),
        ({"list_eval_partition.txt": b"Img c.0 0\nImg c.4 2\n"}, "cannot be read as one"),
        ({"train.txt": b"Img c.0\nImg d.0\n"}, "leaves out 10 photos"),
        (
            {"train1.txt": b"Img c.0", "test1.txt": b"Img c.1", "test2.txt": b"Img c.0\nImg c.2"},
            "more than one test split",
        ),
    ],
)
def test_a_list_that_cannot_be_followed_is_refused(lists, message):
    write_photos(PLAIN)
    for name, content in lists.items():
        Path("data", name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_splits()


def test_a_table_of_classes_is_no_split_though_one_is_called_test():
    write_photos("data/{split}/{name}.png", ("control", "control", "test"))
    write_lists("data/labels.csv", "{name}.png,{split}", ("control", "control", "test"))
    assert {split for _, _, split in read_splits()} == {"train"}


def test_notes_and_the_lists_of_other_data_are_no_split():
    write_photos(PLAIN)
    append("data/test notes.txt", "The lamp was changed on day 2.")
    append("data/test.yaml", "epochs: 3")
    append("data/labels.txt", "cat\ndog")
    append("data/info.json", json.dumps({"subject": "train", "split": "test"}))
    append("data/sizes.csv", "name,bytes\nImg c.0,200")
    append("test.txt", "Img c.0\nother 1\nother 2\nother 3")
    write_lists(
        "another task.csv", "data/{label}/{name}.png,{label},{split}", titles="path,label,set"
    )
    assert read_splits() == NO_SPLIT


@pytest.mark.parametrize(
    ("title", "values", "expected"),
    [
        *((title, "train val test", ALL_THREE) for title in ("set", "Fold", "group", "Teil", "")),
        ("Usage", "Training Validation PrivateTest", ALL_THREE),
        ("partition", "tr va te", ALL_THREE),
        ("note", "- - test", NO_VALIDATION),
        ("is_valid", "False False True", NO_VALIDATION),
        ("istest", "0 0 1", NO_VALIDATION),
        ("is_train", "1 1 0", NO_VALIDATION),
        ("isVal,isTest", "no,no yes,no no,yes", ALL_THREE),
        ("status", "valid valid invalid", NO_SPLIT),
        ("is_valid", "1 1 1", NO_SPLIT),
        ("set", "kitchen garden hall", NO_SPLIT),
        ("transport", "car train car", NO_SPLIT),
        ("width,height,x", "8,8,1 8,8,2 8,8,3", NO_SPLIT),
    ],
)
def test_a_column_is_known_by_its_title_or_its_values(title, values, expected):
    write_photos(PLAIN)
    write_lists("all.csv", PLAIN + ",{label},{split}", values.split(), f"path,label,{title}")
    assert read_splits("all.csv") == expected
    assert with_groups(read_classes(Path("all.csv")), None)[1] is None


@pytest.mark.parametrize(
    ("title", "values", "message"),
    [
        ("kfold", "0 1 2", "split in its column 'kfold'"),
        ("set", "A A B", "split in its column 'set'"),
        ("set", "seen seen unseen", "split in its column 'set'"),
        ("train_test", "1 1 0", "split in its column 'train_test'"),
        ("stage", "fit fit test", "line 2: 'fit' is not a split"),
        ("use", "train train unseen", "line 6: 'unseen' is not a split"),
        ("split", "0 1 2", "line 2: '0' is not a split"),
        ("role", "train trian test", "line 5: 'trian' is not a split"),
        ("is_valid", "1 1 0", "either the validation photos or the usable ones"),
        ("set,stage", "train,train val,test test,val", "'set', 'stage' give different splits"),
    ],
)
def test_a_column_that_does_not_say_which_split_is_refused(title, values, message):
    write_photos(PLAIN)
    write_lists("all.csv", PLAIN + ",{label},{split}", values.split(), f"path,label,{title}")
    with pytest.raises(InputError, match=message):
        read_splits("all.csv")


def test_a_training_csv_brings_its_held_out_ones():
    write_photos(PLAIN)
    write_lists("pets_{split}.csv", PLAIN + ",{label}", titles="path,label")
    assert read_splits("pets_train.csv") == ALL_THREE
    assert len(read_splits("pets_test.csv")) == 4


def test_a_competitions_test_photos_without_labels_are_no_split():
    write_photos("data/{split}/{name}.png")
    write_lists("data/{split}.csv", "{split}/{name}.png,{label}", titles="path,label")
    Path("data/val.csv").unlink()
    Path("data/test.csv").write_text("id\nImg c.4\nImg d.4\n")
    assert {split for _, _, split in read_splits("data/train.csv")} == {"train"}


@given(
    st.sampled_from(["{}", "my_{}", "{}2020", "{} images", "Cars-{}"]),
    st.permutations(GIVEN_SPLITS),
)
def test_what_split_names_share_changes_no_split(pattern, order):
    for case in (str.lower, str.upper, str.title):
        names = {case(pattern.format(split)): split for split in order}
        assert splits_among(names) == names


def box_splits(source):
    assert holds_boxes(Path(source))
    return [p.split for p in sorted(read_boxes(Path(source)).photos, key=lambda p: p.path.stem[-1])]


@pytest.mark.parametrize(
    ("photo", "annotation", "list_file", "line"),
    [
        ("seg_{split}/{n}.png", "seg_{split}/{n}.xml", None, None),
        ("images/{n}.png", "annotations/{split} set/{n}.xml", None, None),
        ("images/{n}.png", "annotations/train_wheels_{split}.json", None, None),
        ("images/{n}.png", "annotations/{split}/instances.json", None, None),
        ("JPEGImages/a{n}.png", "Annotations/a{n}.xml", "ImageSets/Main/{split}.txt", "A{n}.JPG"),
        ("JPEGImages/a{n}.png", "Annotations/a{n}.xml", "imagesets/{split}.txt", "x\\a{n}.xml"),
        ("JPEGImages/a{n}.png", "Annotations/a{n}.xml", "{split}_list.txt", "{photo} {annotation}"),
        ("images/{n}.png", "all.json", "{split}.txt", "{n}"),
        ("images/{n}.png", "labels/{n}.txt", "autosplit_{split}.txt", "./{photo}"),
        ("images/{split}/{n}.png", "labels/{split}/{n}.txt", None, None),
    ],
)
@pytest.mark.parametrize("spellings", [("train", "val", "test"), ("Training", "eval", "holdout")])
def test_a_detectors_split_in_any_spelling(photo, annotation, list_file, line, spellings):
    root = Path("set")
    coco_files = {}
    for n, split in enumerate(GIVEN_SPLITS):
        fields = spelled({"n": n, "split": split}, spellings)
        fields |= {"photo": photo.format(**fields), "annotation": annotation.format(**fields)}
        pixels, boxes = shapes(n)
        name = save(root / fields["photo"], pixels).name
        path = root / fields["annotation"]
        if path.suffix == ".xml":
            write_voc(path, name, boxes)
        elif path.suffix == ".json":
            coco_files.setdefault(path, {})[name] = boxes
            write_coco(path, coco_files[path])
        else:
            append(path, "".join(map(yolo_line, boxes)))
            (root / "data.yaml").write_text("train: images\nval: images\nnc: 2")
        if list_file:
            append(root / list_file.format(**fields), line.format(**fields))
    assert box_splits(root) == GIVEN_SPLITS


def test_a_lone_coco_file_is_no_split_whatever_its_name():
    boxes_by_name = {}
    for n in range(3):
        pixels, boxes = shapes(n)
        boxes_by_name[save(Path(f"set/images/{n}.png"), pixels).name] = boxes
    write_coco(Path("set/my_test_project.json"), boxes_by_name)
    assert box_splits("set") == [None] * 3


def test_vocs_lists_for_one_class_and_for_other_tasks_change_nothing():
    for n, split in enumerate(GIVEN_SPLITS):
        pixels, boxes = shapes(n)
        save(Path(f"set/JPEGImages/{n}.png"), pixels)
        write_voc(Path(f"set/Annotations/{n}.xml"), f"{n}.png", boxes)
        for name in (split, f"train_{split}", f"cat_{split}", *["trainval"] * (split != "test")):
            append(f"set/ImageSets/Main/{name}.txt", f"{n} -1" if "_" in name else n)
    append("set/ImageSets/Segmentation/val.txt", "0")
    assert box_splits("set") == box_splits("set/JPEGImages") == GIVEN_SPLITS


def test_a_data_files_splits_are_read_in_any_spelling_and_must_exist():
    root = write_yolo(Path("set"), {"train": 3, "val": 1, "test": 2})
    file = root / "data.yaml"
    start = "nc: 2\nval_split: 0.2\ntrain: images/train\n"
    file.write_text(f"{start}dev: images/val\nHoldout: images/test")
    assert sorted(box_splits(file)) == sorted(GIVEN_SPLITS)
    (root / "names.txt").write_text("0\n1\n")
    for line, message in (("test: images/tset", "does not exist"), ("val: names.txt", "No photo")):
        file.write_text(start + line)
        with pytest.raises(InputError, match=message):
            read_boxes(file)
