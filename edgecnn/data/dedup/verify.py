"""Decide whether two photos that the search has paired are near-duplicates.

Photos that are labelled alike only need to share most of their detail. Photos whose labels or boxes
differ, or that come from a fixed camera, may differ in nothing but one small object. They must also
match everywhere when they are decoded again at a higher resolution.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.data.dedup.alignment import Affine, Overlay, compose, estimate_affine, inverse, overlay
from edgecnn.data.dedup.fingerprints import Fingerprint, Fingerprints, squeezed
from edgecnn.data.dedup.pixels import same_picture
from edgecnn.data.photos import Box, Photo
from edgecnn.runtime.boxes import box_iou
from edgecnn.runtime.decoding import UnreadableImageError, read_picture
from edgecnn.runtime.preprocessing import Pixels

_MIN_OVERLAP = 0.3  # a crop of a fifth from each side leaves 0.36
_MIN_SHARED_DETAIL = 0.1  # a small part on a plain background has less
_MIN_AGREEMENT = 0.72
_CAPTIONED_AGREEMENT = 0.45  # is enough, if it is this high away from the caption:
_UNCOVERED_AGREEMENT = 0.7
_SAME_FRAMING = 0.03  # as the largest change to an entry of the matrix
_STRICT_AGREEMENT = 0.95
_MAX_TURN = 0.15  # between classes, as the largest change to an entry of the matrix

_SMALL_SET = 8
_FULL_SIZE_PX = 320
# Decoding is slow, and every photo from a fixed camera may look like all the others in miniature.
_MAX_FAILED_DECODINGS = 2

_SAME_BOX_IOU = 0.4  # a turn enlarges a box
_VISIBLE_SHARE = 0.7  # of a box, below which a crop may have dropped it


class Comparison(NamedTuple):
    """The outcome of comparing two photos that keypoints have aligned."""

    is_duplicate: bool
    # The same view, but for one place: a caption, or another object before a fixed camera.
    is_same_scene: bool = False


class Verifier:
    """Checks candidate pairs, and remembers which photos keep failing the slowest check."""

    def __init__(self, store: Fingerprints, fingerprints: Mapping[str, Fingerprint]) -> None:
        self._store = store
        self._fingerprints = fingerprints
        self._failures = Counter[str]()

    def same_pixels(self, first: Photo, second: Photo, view: Affine, *, set_size: int) -> bool:
        """Whether the second is the first saved again, once that is turned or cropped by `view`.

        `set_size` is how many photos the two would join together.
        """
        if not _may_be_turned(first, second, view):
            return False
        one = _viewed(self._store.miniature(first.sha256), view)
        # Larger photos that have moved are found, at less cost, by their keypoints.
        is_tiny = any(self._fingerprints[photo.sha256].is_tiny for photo in (first, second))
        move = same_picture(one, self._store.miniature(second.sha256), may_move=is_tiny)
        if move is None:
            return False
        affine = compose(view, move)
        if is_tiny:
            # There is no more detail to go by.
            return np.allclose(affine, np.eye(2, 3)) or _labelled_alike(first, second, affine)
        # A false match costs little if it leaves no photo out and makes no large set.
        is_harmless = first.split == second.split and set_size <= _SMALL_SET
        if is_harmless and _labelled_alike(first, second, affine):
            return True
        return self._match_in_full(first, second, affine)

    def compare_edited(
        self,
        first: Photo,
        second: Photo,
        keypoints: Sequence[NDArray[np.void]],
        *,
        mirrored: bool,
        fixed_camera: bool,
    ) -> Comparison:
        """Whether one is the other after a crop, a turn, a caption or another exposure."""
        affine = estimate_affine(*keypoints, mirrored=mirrored)
        if affine is None or not _may_be_turned(first, second, affine):
            return Comparison(is_duplicate=False)
        one = self._store.grey(first.sha256)
        other = self._store.grey(second.sha256)
        match = overlay(one, other, affine)
        if not _shares_most_detail(match):
            return Comparison(is_duplicate=False)
        same_framing = np.abs(affine - np.eye(2, 3)).max() < _SAME_FRAMING
        if not same_framing:
            # A regular background, such as a grid, also matches itself one step along.
            unmoved = overlay(one, other, np.eye(2, 3))
            if unmoved.agreement >= _MIN_AGREEMENT:
                match = unmoved
                affine = np.eye(2, 3)
                same_framing = True
        is_duplicate = (_labelled_alike(first, second, affine) and not fixed_camera) or (
            match.agreement >= _STRICT_AGREEMENT
            and not match.has_local_difference()
            and self._match_in_full(first, second, affine)
        )
        return Comparison(is_duplicate, is_same_scene=same_framing and match.has_local_difference())

    def _match_in_full(self, first: Photo, second: Photo, affine: Affine) -> bool:
        """Decode both again, and look for a local difference in any colour channel."""
        hashes = first.sha256, second.sha256
        if any(self._failures[sha256] >= _MAX_FAILED_DECODINGS for sha256 in hashes):
            return False
        sizes = [self._fingerprints[sha256] for sha256 in hashes]
        size_px = min(_FULL_SIZE_PX, *(max(size.width, size.height) for size in sizes))
        try:
            one, other = (squeezed(read_picture(p.path, size_px), size_px) for p in (first, second))
        except UnreadableImageError:
            return True  # an earlier run's photo may be gone, and its miniature did match
        is_grey = all((picture == picture[..., :1]).all() for picture in (one, other))
        differs = any(
            overlay(one[..., channel], other[..., channel], affine).has_local_difference()
            for channel in range(1 if is_grey else 3)
        )
        if differs:
            self._failures.update(hashes)
        return not differs


def _shares_most_detail(match: Overlay) -> bool:
    if match.overlap < _MIN_OVERLAP or match.shared_detail < _MIN_SHARED_DETAIL:
        return False
    return match.agreement >= _MIN_AGREEMENT or (
        match.agreement >= _CAPTIONED_AGREEMENT
        and match.uncovered_agreement() >= _UNCOVERED_AGREEMENT
    )


def _may_be_turned(first: Photo, second: Photo, affine: Affine) -> bool:
    """A mirror or a turn counts only within a class, since left and right may be the classes."""
    return first.label == second.label or np.abs(affine[:, :2] - np.eye(2)).max() < _MAX_TURN


def _viewed(miniature: Pixels, view: Affine) -> Pixels:
    if np.array_equal(view, np.eye(2, 3)):
        return miniature
    size_px = len(miniature)
    coefficients = (inverse(view) * [1, 1, size_px]).ravel().tolist()
    return np.asarray(
        Image.fromarray(miniature).transform(
            (size_px, size_px), Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC
        )
    )


def _labelled_alike(first: Photo, second: Photo, affine: Affine) -> bool:
    if first.boxes is None or second.boxes is None:
        return first.label == second.label
    return _boxes_carry_over(first.boxes, second.boxes, affine) and _boxes_carry_over(
        second.boxes, first.boxes, inverse(affine)
    )


def _boxes_carry_over(boxes: Sequence[Box], others: Sequence[Box], affine: Affine) -> bool:
    """Whether each box that the other photo shows has a box of its class there."""
    for box in boxes:
        left, top, right, bottom = box.edges
        corners = affine @ [[left, right, left, right], [top, top, bottom, bottom], [1] * 4]
        moved = np.array([corners.min(axis=1), corners.max(axis=1)])
        visible = moved.clip(0, 1)
        if np.ptp(visible, axis=0).prod() < _VISIBLE_SHARE * np.ptp(moved, axis=0).prod():
            continue
        partners = np.reshape(
            [other.edges for other in others if other.label == box.label], (-1, 4)
        )
        if not (box_iou(visible.ravel(), partners) >= _SAME_BOX_IOU).any():
            return False
    return True
