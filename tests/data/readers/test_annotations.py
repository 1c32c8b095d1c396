import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import holds_boxes, read_boxes
from edgecnn.data.readers.sources import locate
from edgecnn.data.samples import Samples
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.workflows.audit import audit
from tests.shapes import NAMES, SIZE, shapes, write_coco, write_voc, write_yolo
from tests.support import edgecnn, in_chromium, save, snapshot, write_noise

COUNTS = {"train": 6, "val": 2, "test": 2}


def facts(source):
    """Each photo's split and boxes, in pixels."""
    return {
        photo.sha256: (
            photo.split,
            [(b.label, *np.round(np.multiply(b.edges, 2 * photo.size))) for b in photo.boxes],
        )
        for photo in read_boxes(locate(source)).photos
    }


@pytest.fixture
def yolo(tmp_path):
    return write_yolo(tmp_path / "it's yolo", COUNTS)


@pytest.mark.parametrize(
    ("photo", "annotation", "given"),
    [
        ("set/{0}/{1}.png", "set/{0}/{1}.xml", "set"),
        ("set/images/{0}/{1}.png", "set/annotations/{0}/{1}.xml", "set"),
        ("set/{0}/images/{1}.png", "set/{0}/xmls/{1}.xml", "set"),
        ("set/images/{0}/{1}.png", "set/voc-annotations/{0}/{1}.xml", "set/images"),
        ("set/kit/{0}_images/{1}.png", "set/kit/{0}_images/{1}.xml", "set"),
        ("set/images/{0}.{1}.png", "set/annotations/{0}/{0}.{1}.xml", "set"),
        ("set/{0}/{1}.png", "set/{0}/_annotations.coco.json", "set"),
        ("set/{0}2017/{1}.png", "set/annotations/instances_{0}2017.json", "set"),
        ("set/images/{0}/{1}.png", "set/annotations/{0}.json", "set/images"),
    ],
)
def test_every_format_and_layout_gives_the_same_boxes(yolo, photo, annotation, given):
    for place, (split, count) in enumerate(COUNTS.items()):
        drawn = {f"{number}.png": shapes([place, number]) for number in range(count)}
        for name, (pixels, boxes) in drawn.items():
            save(Path(photo.format(split, name[0])), pixels)
            if annotation.endswith(".xml"):
                write_voc(Path(annotation.format(split, name[0])), "renamed since.jpg", boxes)
        if annotation.endswith(".json"):
            write_coco(
                Path(annotation.format(split)), {k: drawing[1] for k, drawing in drawn.items()}
            )
    assert holds_boxes(Path(given))
    assert facts(given) == facts(yolo)
    assert sorted(read_boxes(Path(given)).classes) == sorted(NAMES)
    expected = [(NAMES[kind], *edges) for kind, edges in shapes([2, 0])[1]]
    assert ("test", expected) in facts(yolo).values()


@pytest.mark.parametrize(
    "text",
    [
        "train: ../images/train\nval: ../images/val\ntest: ../images/test\nnc: 2\nnames: {names}",
        "path: /gone\ntrain: [images/train]\nvalid: images\\val\ntest: list.txt\nnames: {names}",
        "\ufeffpath: images\r\ntrain: train\r\nval: val\r\ntest: test\r\n"
        "names:\r\n  1: '{1}'\r\n  0: no",
    ],
)
def test_a_data_file_as_people_write_it(yolo, text):
    (yolo / "list.txt").write_text("./images/test/0.png\r\n\r\nimages/test/1.png")
    (yolo / "other.yml").write_text(text.format(*NAMES, names=NAMES))
    assert facts(yolo / "other.yml") == facts(yolo)
    assert list(read_boxes(yolo / "other.yml").classes) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/train\nnames: [a, b]\nnc: 3", "nc: 3, but 2 names"),
        ("train: images/train\nnames: {0: a, 2: b}", "without a gap"),
        ("train: images/train\nnames: [a, a]", "two classes named 'a'"),
        ("train: images/train", "does not list its classes"),
        ("train: gone\nnames: [a]\ndownload: touch ran", "gone does not exist"),
        ("train: [images", "not valid YAML"),
    ],
)
def test_a_bad_data_file_is_explained(yolo, text, message):
    (yolo / "data.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_boxes(yolo / "data.yaml")


def test_a_validation_split_that_repeats_the_training_one_is_none(yolo):
    shutil.rmtree(yolo / "images/test")
    (yolo / "data.yaml").write_text("val: images/train\ntrain: images/train\ntest: gone\nnc: 2")
    assert [split for split, _ in facts(yolo).values()] == 6 * ["train"]


def test_class_folders_stay_a_classifiers_even_with_boxes_beside_their_photos():
    root = write_noise(Path("pets"), {"train/cat": 2, "train/dog": 2})
    write_voc(root / "train/cat/0-0.xml", "0-0.bmp", [(0, (1, 1, 5, 5))], size=(8, 8))
    save(root / "preview.png", shapes(0)[0])
    assert not holds_boxes(root)
    [photo] = read_boxes(root).photos
    assert photo.path == root / "train/cat/0-0.bmp"


@pytest.mark.slow
def test_audit_names_each_fault_and_train_gets_only_what_is_sound(tmp_path):
    root = write_yolo(tmp_path / "set", {"train": 16, "val": 3, "test": 3})
    labels = {
        0: "0 0.9 0.5 0.6 0.2",
        1: "0 0.5 0.5 0 0.2\n1 0.5 0.5 0.2 0.2",
        2: "5 0.5 0.5 0.2 0.2",
        3: "0 40 30 20 20",
        4: "0 0,5 0,5 0,2 0,2",
        5: "",
        6: "1 0.1 0.2 0.6 0.2 0.3 0.7",
    }
    for number, text in labels.items():
        (root / f"labels/train/{number}.txt").write_text(text)
    (root / "labels/train/7.txt").unlink()
    before, result = snapshot(root), audit(root)
    assert {
        k: [Path(f.path).stem for f in faults] for k, faults in result.box_faults.items() if faults
    } == {
        "out_of_range": ["0"],
        "empty_boxes": ["1"],
        "unknown_classes": ["2"],
        "bad_labels": ["3", "4"],
        "missing_labels": ["7"],
    }
    boxes = {p.path.stem: [b.edges for b in p.boxes] for p in read_boxes(root).in_split("train")}
    assert not {"2", "3", "4"} & boxes.keys()
    assert (boxes["5"], boxes["7"], len(boxes["1"])) == ([], [], 1)
    assert [*boxes["0"], *boxes["6"]] == [pytest.approx((0.6, 0.4, 1, 0.6)), (0.1, 0.2, 0.6, 0.7)]
    assert "line 1 has class 5, and the last is 1" in edgecnn("audit", root).stdout
    page = in_chromium(result.page)
    assert "Unknown classes" in page
    assert NAMES[1] not in page
    assert snapshot(root) == before


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("resize", ["pad", "stretch"])
def test_every_orientation_puts_the_box_on_its_object(orientation, resize):
    """Labelled upright; and, where the size gives it away, as the pixels are stored."""
    upright = np.zeros((SIZE[1], SIZE[0], 3), np.uint8)
    upright[8:32, 12:60] = 255
    turns = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_90 TRANSVERSE ROTATE_270"
    stored, exif = Image.fromarray(upright), Image.Exif()
    if orientation > 1:
        stored = stored.transpose(Image.Transpose[turns.split()[orientation - 2]])
    exif[0x0112] = orientation
    for picture in [Image.fromarray(upright), *[stored] * (orientation > 4)]:
        write_voc(Path("set/a.xml"), "a.jpg", [(0, picture.getbbox())], picture.size)
        stored.save("set/a.jpg", exif=exif, quality=95)
        dataset, cache = read_boxes(Path("set")), PixelCache(Preprocessing(48, 48, resize))
        cache.add(dataset.photos)
        samples = Samples(dataset.photos, dataset.classes, cache)
        white = Image.fromarray(samples.pixels([0])[0, ..., 0] > 190).getbbox()
        assert samples.boxes(0)[0, 2:] == pytest.approx(white, abs=1)


def test_calibration_covers_a_class_that_one_photo_shows(tmp_path):
    root = write_yolo(tmp_path / "set", {"train": 40})
    (root / "data.yaml").write_text("train: images/train\nnames: [a, b, rare]")
    (root / "labels/train/9.txt").write_text("0 0.2 0.2 0.1 0.1\n2 0.5 0.5 0.2 0.2")
    dataset = read_boxes(root)
    sample = Samples(dataset.photos, dataset.classes, None).balanced_sample(4, seed=0)
    assert {name for photo in sample.photos for name in photo.class_names} == {"a", "b", "rare"}


def test_bccd_reads_alike_as_yolo_as_voc_and_zipped(shared_data):
    archive = shutil.make_archive("bccd", "zip", shared_data, "bccd")
    assert facts(shared_data / "bccd") == facts(shared_data / "bccd/images") == facts(archive)


def test_a_photo_never_gets_another_splits_boxes_nor_one_of_two_versions():
    for place, split in enumerate(("train", "val")):
        pixels, boxes = shapes(place)
        save(Path("set", split, "0.png"), pixels)
        write_coco(Path("set/annotations", f"{split}.json"), {"0.png": boxes})
    [(_, boxes)] = facts("set/train").values()
    assert boxes == [(NAMES[kind], *edges) for kind, edges in shapes(0)[1]]
    write_coco(Path("set/annotations/train_v2.json"), {"0.png": shapes(5)[1]})
    [fault] = read_boxes(Path("set")).faults
    assert (fault.path, fault.detail) == ("train/0.png", "two annotations give it different boxes")


def test_vocs_own_lists_give_the_splits_from_any_folder():
    root = Path("kit/VOCdevkit/VOC2007")
    (root / "ImageSets/Main").mkdir(parents=True)
    for number, split in enumerate(COUNTS):
        pixels, boxes = shapes(number)
        save(root / f"JPEGImages/{number}.jpg", pixels)
        save(root / f"SegmentationClass/{number}.png", pixels // 128)
        write_voc(root / f"Annotations/{number}.xml", f"{number}.jpg", boxes)
        (root / f"ImageSets/Main/{split}.txt").write_text(f"{number}\n")
    for given in (Path("kit"), root / "JPEGImages"):
        assert holds_boxes(given)
        splits = {photo.path.name: photo.split for photo in read_boxes(given).photos}
        assert splits == {"0.jpg": "train", "1.jpg": "val", "2.jpg": "test"}


def test_keypoints_are_not_taken_for_an_outline(yolo):
    expected = facts(yolo)
    for path in yolo.glob("labels/*/*.txt"):
        path.write_text(path.read_text().replace("\n", " 0.4 0.4 2 0.5 0.5 2\n"))
    (yolo / "data.yaml").write_text((yolo / "data.yaml").read_text() + "\nkpt_shape: [2, 3]")
    assert facts(yolo) == expected
