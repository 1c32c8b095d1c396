"""Each tool's export must give what the plainest format gives: as a folder, a zip or its file."""

import io
import json
import shutil
import zipfile
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest

from edgecnn.api.display import make_console
from edgecnn.cli.tables import print_table
from edgecnn.data.readers.formats import holds_boxes, read_boxes, read_classes
from edgecnn.data.readers.sources import locate
from edgecnn.runtime.errors import InputError
from edgecnn.text_files import read_text
from tests.shapes import NAMES, SIZE, shapes, write_coco, write_voc, write_yolo, yolo_line
from tests.support import save, write_noise

COUNTS = {"train": 4, "val": 2, "test": 2}
# The split, the number and the boxes of each photo that `write_yolo` writes.
PHOTOS = [
    (split, number, *shapes([place, number]))
    for place, (split, count) in enumerate(COUNTS.items())
    for number in range(count)
]


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a", encoding=encoding) as stream:
        stream.write(text)


def save_photos(pattern):
    for split, number, pixels, _ in PHOTOS:
        save(Path(pattern.format(split=split, number=number)), pixels)


def boxes_of(source):
    return {
        photo.sha256: (
            photo.split,
            [(b.label, *np.round(np.multiply(b.edges, 2 * photo.size))) for b in photo.boxes],
        )
        for photo in read_boxes(locate(source)).photos
    }


def yolo_with_names():
    save_photos("set/images/{split}/{number}.png")
    save(Path("set/previews/0.png"), shapes(99)[0])
    for split, number, _, boxes in PHOTOS:
        write(f"set/labels/{split}/{number}.txt", "".join(map(yolo_line, boxes)))
    write("set/classes.txt", "\r\n".join(NAMES) + "\r\n", "utf-16")
    return "YOLO", "set/classes.txt"


def yolo_from_another_machine():
    save_photos("set/inner/{split}/images/{number}.png")
    for split, number, _, boxes in PHOTOS:
        write(f"set/inner/{split}/labels/{number}.txt", "".join(map(yolo_line, boxes)))
    write("set/README.md", "about")
    lines = "train: /content/ds-2/train/images", r"val: C:\me\ds\val\images", "test: /x/test/images"
    write("set/inner/data.yaml", "\n".join([*lines, f"names: {NAMES}"]))
    return "YOLO", "set/inner/data.yaml"


def csv_of_corners():
    save_photos("set/{split}/{number}.png")
    for split in COUNTS:
        write(f"set/{split}/_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n")
    for split, number, _, boxes in PHOTOS:
        for kind, edges in boxes:  # labelled at twice the size
            cells = f"{number}.png", 192, 144, NAMES[kind], *np.multiply(edges, 2)
            write(f"set/{split}/_annotations.csv", ",".join(map(str, cells)) + "\n")
    return "CSV of boxes", "set/train/_annotations.csv"


def csv_of_fractions():
    save_photos("set/images/{split}{number}.png")
    write("set/boxes.csv", "Image ID;Label;x_center;y_center;w;h;split\n")
    for split, number, _, boxes in PHOTOS:
        for box in boxes:
            numbers = yolo_line(box).replace(".", ",").split()[1:]
            write("set/boxes.csv", ";".join([f"{split}{number}", NAMES[box[0]], *numbers, split]))
            write("set/boxes.csv", "\n")
    return "CSV of boxes", "set/boxes.csv"


def cvat():
    save_photos("set/images/{split}/{number}.png")
    write("set/annotations.xml", "<annotations>\n<version>1.1</version><meta/>")
    for split, number, _, ((one, (a, b, c, d)), (other, (e, f, g, h))) in PHOTOS:
        x, y, across, down = (a + c) / 2, (b + d) / 2, (c - a) / 2, (d - b) / 2
        write(
            "set/annotations.xml",
            f'<image name="{number}.png" subset="{split}" width="96" height="72"><tag label="x"/>'
            f'<box label={quoteattr(NAMES[one])} rotation="90" xtl="{x - down}" ytl="{y - across}" '
            f'xbr="{x + down}" ybr="{y + across}"/>'
            f'<polygon label={quoteattr(NAMES[other])} points="{e},{f};{g},{f};{e},{h}"/></image>',
        )
    write("set/annotations.xml", "</annotations>")
    return "CVAT", "set/annotations.xml"


def labelme():
    save_photos("set/{split}/{number}.png")
    for split, number, _, ((one, (a, b, c, d)), (other, (e, f, g, h))) in PHOTOS:
        drawn = [
            {"label": NAMES[one], "shape_type": "rectangle", "points": [[c, d], [a, b]]},
            {"label": NAMES[other], "group_id": 0, "points": [[e, f], [e + 2, f], [e, f + 2]]},
            {"label": NAMES[other], "group_id": 0, "points": [[g, h], [g - 2, h], [g, h - 2]]},
            {"label": "nose", "shape_type": "point", "points": [[5, 5]]},
        ]
        document = {"shapes": drawn, "imagePath": r"..\old\name.png", "imageData": None}
        write(f"set/{split}/{number}.json", json.dumps(document))
    return "LabelMe", None


def voc_with_previews():
    for split, number, pixels, boxes in PHOTOS:
        name = f"{split}{number}"
        save(Path(f"set/JPEGImages/{name}.png"), pixels)
        save(Path(f"set/AnnotationsVisualization/{name}.png"), 255 - pixels)
        write_voc(Path(f"set/Annotations/{name}.xml"), f"{name}.png", boxes)
        write(f"set/ImageSets/Main/{split}.txt", f"{name}\n")
    write("set/class_names.txt", "\n".join(["_background_", *NAMES]))
    return "Pascal VOC", "set/Annotations/train0.xml"


def coco():
    save_photos("set/{split}2017/{number}.png")
    for split in COUNTS:
        drawn = {f"{number}.png": boxes for own, number, _, boxes in PHOTOS if own == split}
        write_coco(Path(f"set/annotations/instances_{split}2017.json"), drawn)
    return "COCO", "set/annotations/instances_train2017.json"


def edge_impulse():
    folders = {"train": "training", "val": "validation", "test": "testing"}
    entries = []
    for split, number, pixels, boxes in PHOTOS:
        path = f"{folders[split]}/a.{number}.png"
        save(Path("set", path), pixels)
        drawn = [
            {"label": NAMES[kind], "x": a, "y": b, "width": c - a, "height": d - b}
            for kind, (a, b, c, d) in boxes
        ]
        label = {"type": "label", "label": "a"}
        entries.append(
            {"path": path, "category": folders[split], "label": label, "boundingBoxes": drawn}
        )
    write("set/info.labels", json.dumps({"version": 1, "files": entries}, indent=2))
    testing = {Path(e["path"]).name: e["boundingBoxes"] for e in entries[-2:]}
    write("set/testing/bounding_boxes.labels", json.dumps({"boundingBoxes": testing}))
    return "Edge Impulse", "set/info.labels"


@pytest.mark.parametrize(
    "export",
    [
        yolo_with_names, yolo_from_another_machine, csv_of_corners, csv_of_fractions, cvat,
        labelme, voc_with_previews, coco, edge_impulse,
    ],
)  # fmt: skip
def test_each_export_of_boxes_gives_the_same_boxes(export):
    expected = boxes_of(write_yolo(Path("plain/yolo"), COUNTS))
    name, file = export()
    for source in filter(None, ("set", shutil.make_archive("all", "zip", ".", "set"), file)):
        assert holds_boxes(locate(source))
        assert boxes_of(source) == expected, source
    assert read_boxes(Path("set")).format == name


CLASSES = ("café", "big dog")


def class_of(number):
    return CLASSES[number % 2]


def one_hot():
    save_photos("set/{split}/{number}.png")
    for split in COUNTS:
        write(f"set/{split}/_classes.csv", f"filename, Unlabeled, {', '.join(CLASSES)}\n")
    for split, number, *_ in PHOTOS:
        write(f"set/{split}/_classes.csv", f"{number}.png, 0, {1 - number % 2}, {number % 2}\n")
    save(Path("set/train/none.png"), shapes(99)[0])
    write("set/train/_classes.csv", "none.png, 1, 0, 0\n")
    return "one-hot CSV", "set/train/_classes.csv"


def competition():
    save_photos("set/{split}/{number}.png")
    for split in COUNTS:
        write(f"set/{split}.csv", "id,breed\n", "cp1252")
    for split, number, *_ in PHOTOS:
        label = class_of(number).replace(" ", "\n")
        write(f"set/{split}.csv", f'{number},"{label}"\n', "cp1252")
    write("set/sample_submission.csv", "id,breed\n0,cat\n")
    return "CSV", "set/train.csv"


def edge_impulse_classes():
    save_photos("set/{split}/x.{number}.png")
    categories = {"train": "training", "val": "validation", "test": "testing"}
    entries = [
        {
            "path": f"{split}/x.{number}.png",
            "category": categories[split],
            "label": {"type": "label", "label": class_of(number)},
            "boundingBoxes": [],
        }
        for split, number, *_ in PHOTOS
    ]
    write("set/info.labels", json.dumps({"version": 1, "files": entries}))
    return "Edge Impulse", "set/info.labels"


def classes_of(source):
    return {(p.sha256, p.label, p.split or "train") for p in read_classes(locate(source)).photos}


@pytest.mark.parametrize("export", [one_hot, competition, edge_impulse_classes])
def test_each_export_of_classes_gives_the_same_classes(export):
    for split, number, pixels, _ in PHOTOS:
        save(Path("plain", split, class_of(number), f"{number}.png"), pixels)
    name, file = export()
    for source in ("set", shutil.make_archive("all", "zip", "set"), file):
        assert classes_of(source) == classes_of("plain"), source
    assert read_classes(Path("set")).format == name


def test_a_competitions_unlabelled_test_photos_are_left_alone():
    write_noise(Path("set"), {"train": 4, "test": 4})
    for folder in ("train", "test"):
        for number, path in enumerate(sorted(Path("set", folder).iterdir())):
            path.rename(path.with_name(f"{number}.bmp"))
    write("set/train.csv", "id,has_cactus\n0,0\n1,1\n2,0\n3,1\n")
    write("set/test.csv", "id\n0\n1\n2\n3\n")
    photos = read_classes(Path("set")).photos
    assert {(p.path.parent.name, p.split or "train") for p in photos} == {("train", "train")}
    assert len(photos) == 4


@pytest.mark.parametrize("pattern", ["{}.{}.png", "{}_{}.png", "{} ({}).png", "{}{}.png"])
def test_classes_are_read_from_names_unless_a_camera_gave_those(pattern):
    for folder, names in (("pets", ("cat", "great_dane")), ("card", ("IMG", "DSC"))):
        for number in range(10):
            save(Path(folder, pattern.format(names[number % 2], number)), shapes(number)[0])
    assert read_classes(Path("pets")).classes == ("cat", "great_dane")
    with pytest.raises(InputError, match="no class folders"):
        read_classes(Path("card"))


@pytest.mark.parametrize(
    "text",
    [
        "filename,a,b\n0-0.bmp,1,0\n0-1.bmp,1,1\n0-2.bmp,0,1\n",
        "path,label\n0-0.bmp,a\n0-1.bmp,a\n0-1.bmp,b\n",
        "path,labels\n0-0.bmp,a\n0-1.bmp,a b\n0-2.bmp,b\n",
    ],
)
def test_a_photo_with_several_labels_is_refused_by_name(text):
    write_noise(Path(), {"set": 3})
    write("set/labels.csv", text)
    with pytest.raises(InputError, match=r"1 photo several labels: '0-1\.bmp'.*'a', 'b'"):
        read_classes(Path("set"))


def test_two_formats_or_none_are_explained():
    labelme()
    write_voc(Path("set/train/0.xml"), "0.png", PHOTOS[0][3], SIZE)
    with pytest.raises(InputError, match=r"two sets of labels: LabelMe in .* Pascal VOC in"):
        holds_boxes(Path("set"))
    write_noise(Path("masked"), {"images": 5, "labels": 5})
    with pytest.raises(InputError, match="has 'images', 'labels', and no labels in a format"):
        read_classes(Path("masked"))


def test_a_coco_name_of_null_is_no_class():
    coco()
    for path in Path("set/annotations").iterdir():
        path.write_text(path.read_text().replace('"no"', "null"))
    dataset = read_boxes(Path("set"))
    assert dataset.classes == (NAMES[1],)
    assert {fault.kind for fault in dataset.faults} == {"unknown_classes"}


def test_a_zip_that_windows_made_keeps_its_accents():
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("cafX/1.jpg", "1")
        archive.writestr("tea/2.jpg", "2")
    Path("photos.zip").write_bytes(Path("photos.zip").read_bytes().replace(b"cafX", b"caf\x82"))
    assert read_classes(locate("photos.zip")).classes == ("café", "tea")


def test_control_characters_in_a_name_do_not_reach_the_terminal():
    name, stream = "a\x1b]0;b\x07\x9b2J", io.StringIO()
    console = make_console(stream)
    console.print(name)
    console.out(name)
    print_table(console, [[name], [name]])
    assert stream.getvalue().count(r"a\x1b]0;b\x07\x9b2J") == 4


def test_an_empty_label_file_is_read_without_a_warning(caplog):
    write("empty.txt", "")
    assert read_text(Path("empty.txt")) == ""
    assert not caplog.records
