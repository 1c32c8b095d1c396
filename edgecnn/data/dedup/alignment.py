"""Geometric verification: whether one photo is a cropped, turned or captioned copy of another.

Matching keypoints give the affine transform between the two. The pictures are then laid over each
other and their fine detail is compared, which tells a copy from a photo that is merely alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.data.dedup.keypoints import MIRROR_SIGNS, Floats, gaussian_blur, log_intensity

# (2, 3): from (x, y, 1) in one photo to (x, y) in the other, all as fractions of the photo.
Affine: TypeAlias = NDArray[np.float64]

_MAX_MATCHES = 48
_MIN_INLIERS = 6
_TOLERANCES = (0.06, 0.03, 0.015)  # of each refit, as fractions of the photo
_MAX_ZOOM = 2.5

_DETAIL_SIGMAS = (0.8, 2.5)  # the band that is compared, in pixels
_WINDOW_SIGMA = 3.0
_MIN_DETAIL = 0.006  # in log intensity. Under this, a place is plain and says nothing
_MIN_CORRELATION = 0.7
_CAPTION_CONTRAST = 2  # a place may be covered if its contrast is this many times the other's
# What two copies may differ by in one place: this much, in log intensity, and these many times
# their typical difference and the detail around that place.
_ALWAYS_ALLOWED = 0.04
_PEAK_OVER_NOISE = 5
_DETAIL_ALLOWED = 0.7


@dataclass(frozen=True)
class Overlay:
    """How two aligned pictures compare. Areas are shares of the wider view."""

    overlap: float  # the area that both show
    shared_detail: float  # the area whose detail is the same in both
    agreement: float  # that, over the detailed area of the plainer one: a caption adds detail
    # These two cost as much as the rest, and most pairs are refused without them.
    uncovered_agreement: Callable[[], float]  # the same, without places that a caption may cover
    has_local_difference: Callable[[], bool]  # one has an object or a mark that the other lacks


def estimate_affine(
    first: NDArray[np.void], second: NDArray[np.void], *, mirrored: bool
) -> Affine | None:
    """Fit the transform from the `first` photo's keypoints to the `second`'s, if there is one.

    This is RANSAC with every match tried, since one match gives a shift, a turn and a zoom.
    """
    if min(len(first), len(second)) < _MIN_INLIERS:
        return None
    descriptors = first["descriptor"] * MIRROR_SIGNS if mirrored else first["descriptor"]
    similarity = descriptors.astype(np.float32) @ second["descriptor"].astype(np.float32).T
    partners = similarity.argmax(axis=1)
    mutual = np.flatnonzero(similarity.argmax(axis=0)[partners] == np.arange(len(first)))
    mutual = mutual[np.argsort(-similarity[mutual, partners[mutual]])[:_MAX_MATCHES]]
    sources = first[mutual]
    targets = second[partners[mutual]]

    handed = np.conj if mirrored else np.asarray
    turns = targets["frame"] / handed(sources["frame"])  # complex, so with the zoom
    source_steps = handed(sources["position"] - sources["position"][:, np.newaxis])
    target_steps = targets["position"] - targets["position"][:, np.newaxis]
    errors = np.abs(turns[:, np.newaxis] * source_steps - target_steps)
    alike = np.abs(turns / turns[:, np.newaxis] - 1) < 0.45
    consensus = alike & (errors < 0.02 + 0.25 * np.abs(target_steps))
    inliers = consensus[consensus.sum(axis=1).argmax()]

    points = np.column_stack([_coordinates(sources), np.ones(len(sources))])
    wanted = _coordinates(targets)
    for tolerance in _TOLERANCES:
        if inliers.sum() < _MIN_INLIERS:
            return None
        affine = np.linalg.lstsq(points[inliers], wanted[inliers], rcond=None)[0].T
        inliers = np.linalg.norm(points @ affine.T - wanted, axis=1) < tolerance
    zooms = np.linalg.svd(affine[:, :2], compute_uv=False)
    if inliers.sum() < _MIN_INLIERS or zooms[0] > _MAX_ZOOM or zooms[1] < 1 / _MAX_ZOOM:
        return None
    return np.asarray(affine)


def compose(*steps: Affine) -> Affine:
    """Return the transform that applies each of these in turn."""
    result = np.eye(3)
    for step in steps:
        result[:2] = step @ result
    return result[:2]


def inverse(affine: Affine) -> Affine:
    """Return the transform that undoes this one."""
    return np.linalg.inv(np.vstack([affine, [0, 0, 1]]))[:2]


def overlay(first: NDArray[np.uint8], second: NDArray[np.uint8], affine: Affine) -> Overlay:
    """Compare two square grey pictures by local normalised cross-correlation."""
    if abs(np.linalg.det(affine[:, :2])) < 0.999:  # the wider view has less detail, so work in that
        return overlay(second, first, inverse(affine))
    size_px = len(first)
    warped = warp(log_intensity(second), affine * [1, 1, size_px])
    shown = ~np.isnan(warped)
    if not shown.any():
        return Overlay(0, 0, 0, lambda: 0, has_local_difference=lambda: True)

    def blurred(pictures: Floats, sigma: float) -> Floats:
        """Only what both show takes part."""
        sums = gaussian_blur(np.concatenate([pictures * shown, shown[np.newaxis]]), sigma)
        return np.asarray(sums[:-1] / (sums[-1] + 1e-6))

    both = np.stack([log_intensity(first), np.nan_to_num(warped)])
    one, other = blurred(both, _DETAIL_SIGMAS[0]) - blurred(both, _DETAIL_SIGMAS[1])
    moments = blurred(np.stack([one * one, other * other, one * other]), _WINDOW_SIGMA)
    amplitudes = np.sqrt(moments[:2])
    detailed = shown & (amplitudes > _MIN_DETAIL)
    agreeing = detailed.all(axis=0) & (moments[2] > _MIN_CORRELATION * amplitudes.prod(axis=0))

    def uncovered_agreement() -> float:
        contrast = np.log((amplitudes[0] + 1e-6) / (amplitudes[1] + 1e-6))
        contrast -= np.median(contrast[agreeing]) if agreeing.any() else 0
        uncovered = agreeing | (np.abs(contrast) < np.log(_CAPTION_CONTRAST)) & detailed.any(axis=0)
        return float(agreeing.sum() / max(1, uncovered.sum()))

    def has_local_difference() -> bool:
        # The frame itself differs in a crop or a turn, so only what is well inside it counts.
        framed = np.pad(shown, 1).astype(np.float32)
        inner = gaussian_blur(framed, _DETAIL_SIGMAS[1])[1:-1, 1:-1] > 0.97
        gain = (amplitudes[0][shown].sum() + 1e-6) / (amplitudes[1][shown].sum() + 1e-6)
        difference = np.abs(one - gain * other)
        allowed = _ALWAYS_ALLOWED + _PEAK_OVER_NOISE * np.median(difference[shown])
        allowed += _DETAIL_ALLOWED * np.minimum(amplitudes[0], gain * amplitudes[1])
        return bool((inner & (difference > allowed)).any())

    return Overlay(
        overlap=float(shown.mean()),
        shared_detail=float(agreeing.mean()),
        agreement=float(agreeing.sum() / max(1, detailed.sum(axis=(1, 2)).min())),
        uncovered_agreement=uncovered_agreement,
        has_local_difference=has_local_difference,
    )


def warp(picture: Floats, affine: Affine) -> Floats:
    """Sample a picture where `affine`, here in pixels, points. What is outside it becomes NaN."""
    image = Image.fromarray(np.ascontiguousarray(picture, np.float32))
    coefficients = affine.ravel().tolist()
    return np.asarray(
        image.transform(
            image.size,
            Image.Transform.AFFINE,
            coefficients,
            Image.Resampling.BICUBIC,
            fillcolor=np.nan,
        )
    )


def _coordinates(keypoints: NDArray[np.void]) -> NDArray[np.float64]:
    return np.column_stack([keypoints["position"].real, keypoints["position"].imag]).astype(float)
