"""Measure how many bits a data set's 16-bit files use, so that all of them get one scale."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from edgecnn.data.photos import Dataset
from edgecnn.runtime.bit_depth import FULL_DEPTH, is_high_bit_depth, read_high_bit_depth
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.decoding import UnreadableImageError, decoding, open_image

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 128
# Frames of this many bits fewer than the deepest would keep 16 grey levels at most.
_CRUSHING_BITS = 4
_MIN_FRAMES_OF_A_CAMERA = 5
_NEARLY_WHITE = 7 / 8
_MAX_STRAYS = 0.25  # as a share of any one class


class _Frame(NamedTuple):
    label: str
    depth: int
    brightest: int


def with_bit_depth(preprocessing: Preprocessing, dataset: Dataset) -> Preprocessing:
    """Return the preprocessing with the bit depth of a sample of these photos.

    The depth is that of the brightest frame, so that a dark frame stays darker than the others.
    """
    frames = []
    # Photos are in hash order, so the first ones are a fair sample.
    for photo in [photo for photo in dataset.photos if photo.split != "test"][:_SAMPLE_SIZE]:
        if measured := _depth_and_brightest(photo.path):
            frames.append(_Frame(photo.label, *measured))
    brightest_by_depth = defaultdict(list)
    for frame in _without_strays(frames):
        brightest_by_depth[frame.depth].append(frame.brightest)
    deepest = max(brightest_by_depth, default=None)
    if deepest is None:
        return replace(preprocessing, bit_depth=None)
    for depth, brightest in brightest_by_depth.items():
        if depth <= deepest - _CRUSHING_BITS and _are_from_a_shallower_camera(depth, brightest):
            logger.warning(
                f"{dataset.root} mixes {depth}-bit and {deepest}-bit frames, so each 16-bit file "
                "is scaled by its own values. Save all at one depth if brightness tells the "
                "classes apart."
            )
            return replace(preprocessing, bit_depth=None)
    if deepest < FULL_DEPTH:
        logger.info(f"The 16-bit files hold {deepest}-bit values, so {2**deepest - 1} is white.")
    return replace(preprocessing, bit_depth=deepest)


def _depth_and_brightest(path: Path) -> tuple[int, int] | None:
    """Measure a 16-bit file. Return None for an unreadable one or an 8-bit one."""
    with suppress(UnreadableImageError), open_image(path) as image, decoding(path, image):
        if is_high_bit_depth(image):
            pixels = read_high_bit_depth(image)
            return pixels.depth, int(pixels.colours.max())
    return None


def _without_strays(frames: list[_Frame]) -> list[_Frame]:
    """Drop a few deep frames, such as those with a hot pixel, that would turn the rest black."""
    deepest = max((frame.depth for frame in frames), default=FULL_DEPTH)
    crushed = [frame for frame in frames if frame.depth <= deepest - _CRUSHING_BITS]
    totals = Counter(frame.label for frame in frames)
    deep_counts = totals - Counter(frame.label for frame in crushed)
    are_strays = all(count < _MAX_STRAYS * totals[label] for label, count in deep_counts.items())
    return _without_strays(crushed) if crushed and are_strays else frames


def _are_from_a_shallower_camera(depth: int, brightest: list[int]) -> bool:
    """A shallower camera's frames mostly reach its white. Frames that are merely dark do not."""
    nearly_white = sum(value >= _NEARLY_WHITE * 2**depth for value in brightest)
    return nearly_white >= max(_MIN_FRAMES_OF_A_CAMERA, len(brightest) / 2)
