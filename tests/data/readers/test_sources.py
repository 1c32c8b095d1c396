import pickle
import shutil
import stat
import unicodedata
import zipfile
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from edgecnn.caching.entries import cache_folder
from edgecnn.data.readers import archives
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.readers.sources import locate
from edgecnn.data.split.groups import with_groups
from edgecnn.runtime.decoding import read_picture
from edgecnn.runtime.errors import InputError, MachineError
from tests.support import write_noise


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def read(data):
    dataset = with_groups(read_classes(locate(data)), None)[0]
    return {(dataset.name_of(p.path), p.label, p.split, p.group) for p in dataset.photos}


def zipped(members):
    with zipfile.ZipFile("photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "photos.zip"


def test_wrappers_and_zips_give_what_the_plain_folder_does():
    root = write_noise(Path("a/b"), {"Train/café/day 1": 2, "Train/猫": 2, "VALID/café": 1})
    Path("a/README.txt").write_text("about")
    expected = read(root)
    assert Counter(row[1:3] for row in expected) == {
        ("café", "train"): 2, ("猫", "train"): 2, ("café", "test"): 1,
    }  # fmt: skip
    assert read("a") == read(shutil.make_archive("all", "zip", "a")) == expected
    from_windows = {str(p).replace("/", "\\"): p.read_bytes() for p in root.rglob("*.bmp")}
    assert read(zipped(from_windows | {"__MACOSX/a/._b": ""})) == expected


def test_a_mac_zip_keeps_its_accents():
    name = unicodedata.normalize("NFD", "café").encode()
    stand_in = "x" * len(name)
    path = Path(zipped({f"{stand_in}/1.jpg": "1", "tea/2.jpg": "2"}))
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    assert read_classes(locate(path)).classes == ("café", "tea")


@pytest.mark.parametrize(
    "name", ["../out.jpg", "a/../../out.jpg", "/out.jpg", "C:\\out.jpg", "..\\x"]
)
def test_a_zip_cannot_write_outside_its_folder(name):
    with pytest.raises(InputError, match="points outside"):
        locate(zipped({"a/1.jpg": "1", name: "x"}))
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["photos.zip"]


def test_a_link_in_a_zip_is_not_followed(tmp_path):
    link = zipfile.ZipInfo("a/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(InputError, match="as a file and as a folder"):
        locate(zipped({link: str(tmp_path), "a/link/planted.jpg": "x"}))
    assert not list(tmp_path.rglob("planted.jpg"))


def test_a_zip_past_the_limits_or_damaged_leaves_nothing(monkeypatch):
    monkeypatch.setattr(archives, "_BYTES_AT_ANY_GROWTH", 10**6)
    with pytest.raises(InputError, match=r"unpacks to 5\.0 MB.*past the limit"):
        locate(zipped({"a/1.bmp": bytes(5 * 10**6)}))
    path = Path(zipped({"a/1.bmp": "fine", "a/2.bmp": np.random.default_rng(0).bytes(999)}))
    whole = path.read_bytes()
    for content in (whole[:300] + b"wrong" + whole[305:], whole[:500]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="Cannot unpack"):
            locate(path)
    assert not list(cache_folder().glob("datasets/*"))


CLEAN = "path,label,split,group\nin/0-0.bmp,big cat,train,s1\nin/0-1.bmp,żółw,test,s2\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";").replace("/", "\\"),
        "My photos, 2026;;;\n\n" + CLEAN.replace(",", ";") + ";;;\n",
        "sep=\t\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("train", "TRAINING"),
        CLEAN.partition("\n")[2],
        ',Class,notes,File Name,Group,Split\n0,"big cat","a, b",in/0-0.bmp,S1,train\n'
        "1,żółw,,./in/0-1.bmp,s2,Valid\n",
        CLEAN + CLEAN + ",dog\n",
        CLEAN + "in/gone.bmp,dog,train,s1\nTotal,2\n",
    ],
)
def test_a_csv_as_people_save_it(text):
    write_noise(Path("data"), {"in": 2})
    Path("data/labels.CSV").write_bytes(text.encode())
    assert read("data/labels.CSV") == {
        ("in/0-0.bmp", "big cat", "train", "s1"),
        ("in/0-1.bmp", "żółw", "test", "s2"),
    }
    dataset = read_classes(Path("data/labels.CSV"))
    assert (dataset.classes, len(dataset.photos)) == (("big cat", "żółw"), 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "It is empty"),
        (b"nr,kind\n1,cat\n", "needs columns titled path and label.*'nr', 'kind'"),
        (b"file,image,label\na,b,c\n", "'file', 'image' could each be the path"),
        (CLEAN.replace("test", "spare").encode(), "line 3: 'spare' is not a split"),
        (CLEAN.replace("big cat", "cat, big").encode(), "line 2 has more cells"),
        (CLEAN.replace("big cat", '"big cat').encode(), "quote above line 3"),
        (CLEAN.replace("in/", "out/").encode(), "No file that .* lists exists"),
    ],
)
def test_a_csv_that_cannot_be_understood_says_why(content, message):
    write_noise(Path(), {"in": 2})
    Path("labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read("labels.csv")


def test_cifar_comes_through_kerass_loader(tmp_path, monkeypatch):
    """The download is replaced by a small one of the same layout."""
    images = np.random.default_rng(0).integers(0, 256, (3, 3 * 32 * 32), np.uint8)
    (tmp_path / "cifar-100-python").mkdir()
    for name, labels in (("train", [0, 39, 99]), ("test", [1, 1, 1])):
        batch = pickle.dumps({b"data": images, b"fine_labels": labels})
        (tmp_path / "cifar-100-python" / name).write_bytes(batch)

    def offline(**_):
        raise Exception("URL fetch failure on a host: None -- no route")

    loader = import_module("keras.src.datasets.cifar100")
    monkeypatch.setattr(loader, "get_file", offline)
    with pytest.raises(MachineError, match=r"could not download cifar100 \(no route\)"):
        locate("cifar100")
    monkeypatch.setattr(loader, "get_file", lambda **_: str(tmp_path))
    assert Counter(row[1:3] for row in read("cifar100")) == {
        ("apple", "train"): 1, ("keyboard", "train"): 1, ("worm", "train"): 1,
        ("aquarium_fish", "test"): 3,
    }  # fmt: skip
    picture = read_picture(locate("cifar100") / "train/worm/00002.bmp", 32)
    assert np.array_equal(picture, images[2].reshape(3, 32, 32).transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "{path},8,8,nut,1,1,5,5"),
        ("path,label,x1,y1,x2,y2", "{path},nut,1,1,5,5"),
        ("image;label;X;Y;W;H", "{path};nut;0,1;0,1;0,5;0,5"),
        ("file,class,Left,Top,Right,Bottom", "{path},nut,1,1,5,5"),
        ("file,class,x_center,y_center,width,height", "{path},nut,1,1,5,5"),
        ("file,class,cx,cy,bw,bh", "{path},nut,1,1,5,5"),
        ("label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name", "nut,1,1,5,5,{path}"),
        ("ImageID,LabelName,XMin,XMax,YMin,YMax", "{path},nut,1,1,5,5"),
        ("Filename,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,Class", "{path},1,1,5,5,nut"),
        ("path,label,where", '{path},nut,"[1.0, 1.0, 5.0, 5.0]"'),
        ("image,label", '{path},"[{{""x"": 1, ""y"": 1, ""width"": 5, ""height"": 5}}]"'),
        ("path,label,where", "{path},nut,.1 .1 .5 .5"),
        ("path,label,ulx,uly,lrx,lry", "{path},nut,1,1,5,5"),
        ("image,labels", "{path},0 0.5 0.5 0.2 0.2"),
        ("path,label,links,oben,rechts,unten", "{path},nut,1,1,5,5\n{path},nut,2,2,6,6"),
        ("", "{path},1,1,5,5,nut"),
        ("", "{path},nut,1 1 5 5"),
    ],
)
def test_a_csv_of_boxes_is_never_a_classifiers(titles, cells):
    write_noise(Path(), {"in": 2})
    rows = [cells.format(path=f"in/0-{number}.bmp") for number in range(2)]
    Path("boxes.csv").write_text("\n".join([titles, *rows]))
    with pytest.raises(InputError, match=r"(holds|has) boxes"):
        read("boxes.csv")


def test_corners_under_any_titles_are_told_from_other_numbers():
    write_noise(Path(), {"in": 10})
    for name, offset in (("boxes.csv", 3), ("facts.csv", 600)):
        rows = [f"in/0-{n}.bmp,nut,{n},{n},{n + offset},{n + offset}" for n in range(10)]
        Path(name).write_text("\n".join(["path,label,a,b,c,d", *rows]))
    assert len(read("facts.csv")) == 10
    with pytest.raises(InputError, match="holds boxes, in 'a', 'b', 'c', 'd'"):
        read("boxes.csv")


def test_yolos_folders_without_a_data_file_are_not_classes():
    write_noise(Path("data"), {"images": 2})
    Path("data/labels").mkdir()
    Path("data/labels/0-0.txt").write_text("0 0.5 0.5 0.4 0.4")
    with pytest.raises(InputError, match=r"put a classes\.txt beside it"):
        read("data")
