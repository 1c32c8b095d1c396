"""Local features, which survive cropping, turning, captions and changes of exposure.

Keypoints are the maxima of the determinant of the Hessian in scale space (Lindeberg). Each is
described by the circular harmonics of the rings around it, turned to its orientation.
OpenCV's SIFT would serve, but a board's install has no OpenCV.
"""

import math
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

_MAX_KEYPOINTS = 96
_SCALES = (1.0 * 1.26 ** np.arange(7)).astype(np.float32)  # Gaussian sigmas, in pixels
_MIN_RESPONSE = 1e-6
_GRID = 4  # cells a side, which take turns to give keypoints

_KERNEL_SIGMAS = 4  # where a Gaussian is cut off
_BAND_ROWS = 48

_RINGS = np.array([1.5, 3, 4.5, 6], np.float32)  # radii, in sigmas
_SPOKES = 16
_HARMONICS = 4
DESCRIPTOR_LENGTH = len(_RINGS) * (1 + 2 * _HARMONICS)
DESCRIPTOR_NORM = 127

KEYPOINT = np.dtype(
    [
        ("position", np.complex64),  # x + iy, as fractions of the picture
        ("frame", np.complex64),  # its scale and its orientation, in the same units
        ("descriptor", np.int8, DESCRIPTOR_LENGTH),
    ]
)
# A mirror changes the sign of the harmonics' imaginary parts, which come last.
MIRROR_SIGNS = np.repeat(
    np.array([1, -1], np.int8), [len(_RINGS) * (1 + _HARMONICS), len(_RINGS) * _HARMONICS]
)


def find_keypoints(grey: NDArray[np.uint8]) -> NDArray[np.void]:
    """Detect and describe the keypoints of a square picture. Gives an array of `KEYPOINT`."""
    size_px = len(grey)
    blurs = np.stack([_gaussian_matrix(size_px, float(sigma)) for sigma in _SCALES])
    scale_space = blurs @ log_intensity(grey) @ blurs.transpose(0, 2, 1)
    levels, positions, sigmas = _detect(scale_space)
    orientations, descriptors = _describe(scale_space, levels, positions, sigmas)
    keypoints = np.empty(len(levels), KEYPOINT)
    keypoints["position"] = (positions + 0.5 + 0.5j) / size_px
    keypoints["frame"] = sigmas * orientations / size_px
    keypoints["descriptor"] = _stored(descriptors)
    return keypoints


def whitening_matrix(keypoints: NDArray[np.void]) -> Floats:
    """Fit ZCA whitening, which plays down what all descriptors share."""
    descriptors = keypoints["descriptor"].astype(np.float32)
    moments = descriptors.T @ descriptors / len(descriptors)
    # As if each mirror image were there too, so that MIRROR_SIGNS still applies afterwards.
    moments *= np.equal.outer(MIRROR_SIGNS, MIRROR_SIGNS)
    variances, axes = np.linalg.eigh(moments)
    return np.asarray(axes / np.sqrt(variances + 0.1 * variances.mean()) @ axes.T, np.float32)


def whitened(keypoints: NDArray[np.void], whitening: Floats) -> NDArray[np.void]:
    """Return the same keypoints with whitened descriptors."""
    result = keypoints.copy()
    result["descriptor"] = _stored(keypoints["descriptor"] @ whitening)
    return result


def log_intensity(grey: NDArray[np.uint8]) -> Floats:
    """Take the log, so that a change of exposure is a constant. The offset damps dark noise."""
    return np.asarray(np.log(grey + np.float32(24)))


def gaussian_blur(pictures: Floats, sigma: float) -> Floats:
    """Blur square pictures, of shape (..., size, size)."""
    size_px = pictures.shape[-1]
    matrix = _gaussian_matrix(size_px, sigma)
    reach = math.ceil(_KERNEL_SIGMAS * sigma)
    for _axis in range(2):
        blurred = np.empty(pictures.shape, np.float32)
        # The matrix is zero away from its diagonal, so each band of rows needs only those near it.
        for start in range(0, size_px, _BAND_ROWS):
            band = slice(start, start + _BAND_ROWS)
            near = slice(max(0, start - reach), start + _BAND_ROWS + reach)
            np.matmul(matrix[band, near], pictures[..., near, :], out=blurred[..., band, :])
        pictures = blurred.swapaxes(-1, -2)
    return pictures


@cache
def _gaussian_matrix(size_px: int, sigma: float) -> Floats:
    """Return the matrix for which `matrix @ picture @ matrix.T` is a Gaussian blur."""
    distances = np.subtract.outer(np.arange(size_px), np.arange(size_px)) / sigma
    weights = np.exp(-0.5 * distances**2) * (np.abs(distances) < _KERNEL_SIGMAS)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _detect(scale_space: Floats) -> tuple[NDArray[np.intp], NDArray[np.complex64], Floats]:
    """The level, the position in pixels and the sigma of each keypoint."""
    centre = 2 * scale_space[:, 1:-1, 1:-1]
    across = scale_space[:, 1:-1, 2:] + scale_space[:, 1:-1, :-2] - centre
    down = scale_space[:, 2:, 1:-1] + scale_space[:, :-2, 1:-1] - centre
    slope = scale_space[:, 2:] - scale_space[:, :-2]
    mixed = (slope[..., 2:] - slope[..., :-2]) / 4
    response = (across * down - mixed * mixed) * _SCALES[:, np.newaxis, np.newaxis] ** 4

    highest = np.maximum(np.maximum(response[:-2], response[1:-1]), response[2:])
    highest = np.maximum(np.maximum(highest[:, :-2], highest[:, 1:-1]), highest[:, 2:])
    highest = np.maximum(np.maximum(highest[..., :-2], highest[..., 1:-1]), highest[..., 2:])
    is_peak = response[1:-1, 1:-1, 1:-1] >= np.maximum(highest, _MIN_RESPONSE)
    peaks = np.array(np.unravel_index(np.flatnonzero(is_peak), is_peak.shape)) + 1

    # A parabola through each peak and its neighbours places it between the samples.
    strength = response[tuple(peaks)]
    refined = peaks.astype(np.float32)
    for axis, step in enumerate(np.eye(3, dtype=np.intp)[..., np.newaxis]):
        before = response[tuple(peaks - step)]
        after = response[tuple(peaks + step)]
        refined[axis] += (after - before) / (2 * (2 * strength - before - after) + 1e-12)
    sigmas = _SCALES[0] * (_SCALES[1] / _SCALES[0]) ** refined[0]
    corners = refined[1:] + 1  # the response is a pixel smaller than the picture on each side

    size_px = scale_space.shape[-1]
    inside = np.flatnonzero(np.minimum(corners, size_px - 1 - corners).min(axis=0) > 3 * sigmas)
    cells = [_GRID, 1] @ (corners[:, inside] * _GRID // size_px).astype(np.intp)
    chosen = inside[_spread_out(strength[inside], cells)]
    return peaks[0, chosen], corners[1, chosen] + 1j * corners[0, chosen], sigmas[chosen]


def _spread_out(strength: Floats, cells: NDArray[np.intp]) -> NDArray[np.intp]:
    """Take the strongest of each cell in turn, so that a caption cannot supply them all."""
    order = np.lexsort((-strength, cells))
    turns = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[np.lexsort((-strength[order], turns))[:_MAX_KEYPOINTS]]


def _describe(
    scale_space: Floats, levels: NDArray[np.intp], positions: NDArray[np.complex64], sigmas: Floats
) -> tuple[NDArray[np.complex64], Floats]:
    """Each keypoint's orientation, as a unit complex number, and its descriptor."""
    spokes = np.exp(2j * np.pi * np.arange(_SPOKES) / _SPOKES).astype(np.complex64)
    points = positions[:, None, None] + sigmas[:, None, None] * np.outer(_RINGS, spokes)
    rings = _bilinear(scale_space, levels[:, None, None], points)  # (keypoints, rings, spokes)

    orders = np.arange(1, _HARMONICS + 1)
    harmonics = rings @ spokes[:, np.newaxis] ** orders
    orientations = np.exp(1j * np.angle(harmonics[..., 0] @ _RINGS))
    # The higher harmonics are weaker in any photo, and say more about which photo it is.
    harmonics *= np.sqrt(orders) * orientations.conj()[:, None, None] ** orders
    harmonics = harmonics.reshape(len(rings), len(_RINGS) * _HARMONICS)
    profile = rings.sum(axis=2)
    profile -= profile.mean(axis=1, keepdims=True)
    return orientations, np.hstack([profile / 2, harmonics.real, harmonics.imag])


def _stored(descriptors: Floats) -> Floats:
    lengths = np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-9
    return np.asarray(np.rint(DESCRIPTOR_NORM * descriptors / lengths))


def _bilinear(stack: Floats, levels: NDArray[np.intp], points: NDArray[np.complex64]) -> Floats:
    size_px = stack.shape[-1]
    across, columns = np.modf(points.real.clip(0, size_px - 1.001))
    down, rows = np.modf(points.imag.clip(0, size_px - 1.001))
    first = (levels * size_px + rows.astype(np.intp)) * size_px + columns.astype(np.intp)
    values = stack.ravel()
    upper = values[first] * (1 - across) + values[first + 1] * across
    lower = values[first + size_px] * (1 - across) + values[first + size_px + 1] * across
    return np.asarray(upper * (1 - down) + lower * down)
