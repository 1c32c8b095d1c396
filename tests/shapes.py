"""Photos with boxes, in each format."""

import json
from xml.sax.saxutils import escape

import numpy as np

from tests.support import save

NAMES = ["no", "<b>żółw</b>"]  # YAML would make the first a boolean, and a page the second markup
SIZE = (96, 72)


def shapes(seed):
    """Dark noise, with a red or a blue rectangle in each half. Boxes are (class, edges)."""
    rng = np.random.default_rng(seed)
    pixels, boxes = rng.integers(0, 90, (SIZE[1], SIZE[0], 3), np.uint8), []
    for half in (0, 48):
        kind, (width, height) = int(rng.integers(2)), rng.integers(24, 42, 2).tolist()
        left, top = half + int(rng.integers(47 - width)), int(rng.integers(SIZE[1] - height))
        pixels[top : top + height, left : left + width, 2 * kind] += 160
        boxes.append((kind, (left, top, left + width, top + height)))
    return pixels, boxes


def write_yolo(root, counts):
    for place, (split, count) in enumerate(counts.items()):
        (root / "labels" / split).mkdir(parents=True)
        for number in range(count):
            pixels, boxes = shapes([place, number])
            save(root / "images" / split / f"{number}.png", pixels)
            (root / "labels" / split / f"{number}.txt").write_text("".join(map(yolo_line, boxes)))
    lines = [f"{split}: images/{split}" for split in counts]
    (root / "data.yaml").write_text("\n".join([*lines, f"names: [no, '{NAMES[1]}']"]))
    return root


def yolo_line(box):
    kind, edges = box
    first, last = np.reshape(edges, (2, 2)) / SIZE
    return " ".join(map(str, [kind, *(first + last) / 2, *(last - first)])) + "\n"


def write_voc(path, photo, boxes, size=SIZE):
    def tags(**values):
        return "".join(f"<{key}>{value}</{key}>" for key, value in values.items())

    objects = "".join(
        tags(object=tags(name=escape(NAMES[kind]), bndbox=tags(xmin=a, ymin=b, xmax=c, ymax=d)))
        for kind, (a, b, c, d) in boxes
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    head = tags(filename=photo, size=tags(width=size[0], height=size[1]))
    path.write_text(tags(annotation=head + objects))


def write_coco(path, boxes_by_photo):
    document = {
        "categories": [
            {"id": 0, "name": "all"},
            *({"id": 7 + n, "name": NAMES[n]} for n in (0, 1)),
        ],
        "images": [
            {"id": number, "file_name": name, "width": SIZE[0], "height": SIZE[1]}
            for number, name in enumerate(boxes_by_photo)
        ],
        "annotations": [
            {"image_id": number, "category_id": 7 + kind, "bbox": [a, b, c - a, d - b]}
            for number, boxes in enumerate(boxes_by_photo.values())
            for kind, (a, b, c, d) in boxes
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
