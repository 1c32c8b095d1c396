"""Whether two miniatures show the same picture, pixel by pixel.

Saving again, resizing or brightening leaves small differences everywhere. Another part on the
same background leaves a large one in one place. So the test is on the largest difference, and
not on the mean.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.dedup.alignment import Affine, inverse, warp
from edgecnn.runtime.preprocessing import Pixels

_Picture: TypeAlias = NDArray[np.float32]

# In grey levels.
_ALWAYS_ALLOWED = 6
_MAX_NOISE = 7
# Besides that, this many times the typical difference, and this much of the local slope.
_PEAK_OVER_NOISE = 4
_SLOPE_ALLOWED = 0.4
_STRAY_SHARE = 0.005
_MAX_GAIN = 1.6
_MAX_OFFSET = 60
_MAX_MOVE = 0.12  # of any corner, as a share of the side
_ALIGNMENT_STEPS = 8
_MAX_UNEXPLAINED = 0.15  # of the picture's spread


def same_picture(first: Pixels, second: Pixels, *, may_move: bool) -> Affine | None:
    """Return the transform from the first to the second, if they show the same picture.

    They may differ in exposure and, if they `may_move`, by a slight shift, turn or crop.
    """
    size_px = min(len(first), len(second))
    one = _prepared(first, size_px)
    other = _prepared(second, size_px)
    is_first_brighter = one.sum() > other.sum()
    darker, brighter = (other, one) if is_first_brighter else (one, other)
    difference = _difference(darker, brighter)
    if _is_noise(difference, brighter):
        return np.eye(2, 3)
    if not may_move:
        return None
    # On a plain background, moving the frame could turn one part into another.
    if _quantile(difference, 0.9) < 1 or np.mean(_slope(_blurred(_grey(brighter))) > 0.7) < 0.35:
        return None
    affine = _align(darker, brighter)
    if affine is None:
        return None
    moved = np.stack([warp(darker[..., channel], affine) for channel in range(3)], axis=-1)
    # Two resamplings never agree on the finest detail, nor on what is next to the frame.
    still, moved, target = (_blurred(x)[2:-2, 2:-2] for x in (darker, moved, brighter))
    after = _difference(moved, target)
    # A move that lines up the part, and not its background, explains nothing.
    is_explained = np.median(after) < 0.8 * np.median(_difference(still, target))
    if not (is_explained and _is_noise(after, target)):
        return None
    in_fractions = affine / [1, 1, size_px]
    return in_fractions if is_first_brighter else inverse(in_fractions)


def _prepared(miniature: Pixels, size_px: int) -> _Picture:
    factor = len(miniature) // size_px
    picture = miniature.astype(np.float32)
    if factor > 1:
        picture = picture.reshape(size_px, factor, size_px, factor, 3).mean(axis=(1, 3))
    # The smaller miniatures are of tiny pictures, whose JPEG noise no resize has averaged.
    return _blurred(picture) if size_px < 64 else picture


def _blurred(picture: _Picture) -> _Picture:
    for _ in range(2):
        edged = np.concatenate([picture[:1], picture, picture[-1:]])
        picture = ((edged[:-2] + 2 * picture + edged[2:]) / 4).swapaxes(0, 1)
    return picture


def _difference(picture: _Picture, target: _Picture) -> _Picture:
    """At each place, once the exposure matches. Colours are not matched: they may be the class."""
    x = _grey(picture)
    y = _grey(target)
    unclipped = (y > 5) & (_brightest(target) < 250) & ~np.isnan(x)
    x, y = (values[unclipped if unclipped.mean() > 0.1 else ~np.isnan(x)] for values in (x, y))
    # On an even picture, the constant keeps the gain near 1.
    gain = np.clip((y.std() + 0.5) / (x.std() + 0.5), 1 / _MAX_GAIN, _MAX_GAIN)
    offset = np.clip(y.mean() - gain * x.mean(), -_MAX_OFFSET, _MAX_OFFSET)
    error = np.nan_to_num((gain * picture + offset).clip(0, 255) - target)
    # JPEG keeps colour far more coarsely than brightness.
    brightness = error @ np.array([0.3, 0.59, 0.11], np.float32)
    colour = _brightest(np.abs(error - brightness[..., np.newaxis]))
    return np.asarray(np.maximum(np.abs(brightness), colour / 3), np.float32)


def _brightest(picture: _Picture) -> _Picture:
    return np.asarray(np.maximum(np.maximum(picture[..., 0], picture[..., 1]), picture[..., 2]))


def _is_noise(difference: _Picture, picture: _Picture) -> bool:
    noise = _quantile(difference, 0.75)
    if noise > _MAX_NOISE or noise > 1 + 0.1 * picture.std():
        return False
    allowed = _ALWAYS_ALLOWED + _PEAK_OVER_NOISE * noise + _SLOPE_ALLOWED * _slope(_grey(picture))
    # Aliasing and clipped highlights put a few places a little past that.
    few = np.mean(difference > allowed) <= _STRAY_SHARE * min(1, noise / 2) ** 2
    return bool(few and (difference <= 2.5 * allowed).all())


def _quantile(values: _Picture, share: float) -> float:
    """Take a quantile faster than np.quantile, whose checks dominate at this size."""
    place = int(share * values.size)
    return float(np.partition(values.ravel(), place)[place])


def _slope(grey: _Picture) -> _Picture:
    return np.asarray(np.hypot(*np.gradient(grey)))


def _grey(picture: _Picture) -> _Picture:
    return np.asarray(picture @ np.full(3, 1 / 3, np.float32))


def _align(picture: _Picture, target: _Picture) -> Affine | None:
    """Lucas and Kanade's method. The transform is in pixels, from the target to the picture."""
    size_px = len(target)
    rows, columns = np.indices((size_px, size_px), np.float32) + 0.5
    source, wanted = (_blurred(_blurred(_grey(x))) for x in (picture, target))
    down, across = np.gradient(wanted)
    motions = [slope * place for slope in (across, down) for place in (columns, rows, 1)]
    basis = np.stack([*motions, wanted, np.ones_like(wanted)]).reshape(8, -1).astype(np.float64)
    corners = np.array([[0, 0, size_px, size_px], [0, size_px, 0, size_px], [1, 1, 1, 1]])
    affine = np.eye(2, 3)
    unexplained = np.inf
    for number in range(_ALIGNMENT_STEPS):
        error = (wanted - (warp(source, affine) if number else source)).ravel()
        known = ~np.isnan(error)
        seen = basis * known
        error = np.where(known, error, 0)
        step = np.linalg.solve(seen @ seen.T + 1e-3 * np.eye(8), seen @ error)
        # What neither a move nor the exposure explains. In a copy it soon falls.
        before = unexplained
        unexplained = np.sqrt(np.mean((error - step @ seen) ** 2))
        if unexplained > max(0.93 * before, _MAX_UNEXPLAINED * (wanted.std() + 3)):
            return None
        change = step[:6].reshape(2, 3)
        affine += change
        if np.abs((affine - np.eye(2, 3)) @ corners).max() > _MAX_MOVE * size_px:
            return None
        if np.abs(change @ corners).max() < 0.05:
            break
    return affine
