"""Drawn data sets whose labels some common augmentation would change."""

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128
_ARROW = np.array([(-1, -0.2), (0.2, -0.2), (0.2, -0.6), (1, 0), (0.2, 0.6), (0.2, 0.2), (-1, 0.2)])
_TURNS = {"right": 0, "down": 90, "left": 180, "up": 270}
# The strokes of a seven-segment display, and those that each digit lights.
_SEGMENTS = {
    "a": (-1, -2, 1, -2), "b": (1, -2, 1, 0), "c": (1, 0, 1, 2), "d": (-1, 2, 1, 2),
    "e": (-1, 0, -1, 2), "f": (-1, -2, -1, 0), "g": (-1, 0, 1, 0),
}  # fmt: skip
_DIGITS = {"0": "abcdef", "2": "abged", "5": "afgcd", "6": "afgedc", "7": "abc", "9": "abcdfg"}
_COLOURS = {"orange": (230, 130, 30), "brown": (175, 99, 23), "red": (220, 40, 30)}


def _arrow(draw, label, rng):
    turn = np.radians(_TURNS[label] + rng.uniform(-15, 15))
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    points = _ARROW @ rotation * rng.uniform(22, 40) + rng.uniform(48, 80, 2)
    draw.polygon(points.ravel().tolist(), tuple(rng.integers(170, 256, 3)))


def _digit(draw, label, rng):
    scale, centre = rng.uniform(11, 19), np.tile(rng.uniform(48, 80, 2), 2)
    colour = tuple(rng.integers(170, 256, 3))
    for segment in _DIGITS[label]:
        draw.line((np.array(_SEGMENTS[segment]) * scale + centre).tolist(), colour, 6)


def _part(draw, label, rng):
    colour = np.array(_COLOURS.get(label, (190, 190, 200))) * rng.uniform(0.95, 1.05)
    draw.regular_polygon(
        (*rng.uniform(48, 80, 2), rng.uniform(20, 36)),
        6,
        rng.uniform(0, 60),
        tuple(map(int, colour)),
    )


def _edge_mark(draw, label, rng):
    _part(draw, label, rng)
    if label == "marked":
        x, y = rng.permutation([rng.choice([4, SIDE - 5]), rng.uniform(8, SIDE - 8)])
        draw.ellipse((x - 4, y - 4, x + 4, y + 4), (255, 40, 40))


def _side_mark(draw, label, rng):
    x, y = rng.uniform(30, 55) + 43 * (label == "right"), rng.uniform(30, 98)
    draw.ellipse((x - 6, y - 6, x + 6, y + 6), (255, 255, 255))


KINDS = {
    "arrows": (_arrow, ("left", "right")),
    "compass": (_arrow, tuple(_TURNS)),
    "digits": (_digit, tuple(_DIGITS)),
    "colours": (_part, tuple(_COLOURS)),
    "edge-mark": (_edge_mark, ("marked", "clean")),
    "side": (_side_mark, ("left", "right")),
}


def write_fragile(kind, root, per_class):
    draw_object, labels = KINDS[kind]
    rng = np.random.default_rng(0)
    for label in labels:
        (root / label).mkdir(parents=True)
        for number in range(per_class):
            background = Image.fromarray(rng.integers(20, 120, (8, 8, 3), np.uint8))
            picture = background.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
            draw_object(ImageDraw.Draw(picture), label, rng)
            picture.save(root / label / f"{number}.png")
    return root
