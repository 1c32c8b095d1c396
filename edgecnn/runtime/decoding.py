"""Decode an image file as a viewer shows it: upright, in sRGB, and 8 bits deep."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from edgecnn.runtime.bit_depth import is_high_bit_depth, read_high_bit_depth
from edgecnn.runtime.errors import InputError, raise_if_machine_failed

MAX_PIXELS = 150_000_000
PHOTO_SUFFIXES = (
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo", ".pgm",
    ".png", ".ppm", ".tif", ".tiff", ".webp",
)  # fmt: skip

# Photo formats only. Pillow would also hand an EPS file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION_TAG = 0x0112
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"it has more than {MAX_PIXELS // 10**6} megapixels"
# The most that a decoder needs for each pixel, and for loading its library.
_DECODER_BYTES_PER_PIXEL = 16
_DECODER_BYTES = 32_000_000
# WebP's decoder takes its memory before Pillow tells the size, so a large photo is assumed.
_WEBP_FAILURE = "could not create decoder object"
_ASSUMED_WEBP_PIXELS = 25_000_000


class UnreadableImageError(InputError):
    """A file is damaged or is not an image. `reason` says why, without the file's name."""

    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(f"Cannot read {os.fspath(path)}: {reason}.")
        self.reason = reason


@contextmanager
def decoding(path: str | os.PathLike[str], image: Image.Image | None = None) -> Iterator[None]:
    """Raise `UnreadableImageError` for a bad file, and `MachineError` if the machine failed."""
    try:
        yield
    except Exception as error:  # Pillow's parsers raise many kinds on a damaged file
        raise_if_machine_failed(error, path)
        # Several decoders report a failed allocation in the same words as a damaged file.
        pixels = _ASSUMED_WEBP_PIXELS if _WEBP_FAILURE in str(error) else 0
        _require_memory(path, image.width * image.height if image else pixels)
        raise UnreadableImageError(path, _reason(error)) from error


def open_image(path: str | os.PathLike[str]) -> Image.Image:
    """Open an image and read only its header. The content decides the format, not the suffix."""
    image: Image.Image
    with decoding(path):
        Image.init()
        try:
            image = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
        except UnidentifiedImageError:
            image = _open_heif(path)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UnreadableImageError(path, _TOO_LARGE)
    return image


def read_picture(
    path: str | os.PathLike[str],
    min_side: int | None,
    *,
    colour_managed: bool = True,
    bit_depth: int | None = None,
) -> Image.Image:
    """Decode a file to upright RGB. Its `info` holds the "stored_size" and the "upright_size".

    A JPEG is decoded at 1/2 to 1/8 scale, as long as its width and height keep `min_side` pixels.
    `bit_depth` is as in `Preprocessing`.
    """
    with open_image(path) as image, decoding(path, image):
        stored_size = image.size
        if min_side:
            image.draft(None, (min_side, min_side))
        picture = to_upright_rgb(image, colour_managed=colour_managed, bit_depth=bit_depth)
        upright_size = stored_size if picture.size == image.size else stored_size[::-1]
        # Its tags and its profile have been applied.
        picture.info = {"stored_size": stored_size, "upright_size": upright_size}
        return picture


def exif_transposition(image: Image.Image) -> Image.Transpose | None:
    """Return the flip or rotation that makes an image upright, by its EXIF orientation."""
    return _TO_UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG, 1))


def to_upright_rgb(
    image: Image.Image, *, colour_managed: bool, bit_depth: int | None
) -> Image.Image:
    """Apply an image's orientation and colour profile, and put white behind any transparency."""
    high_bit_pixels = read_high_bit_depth(image) if is_high_bit_depth(image) else None
    image.load()
    profile = image.info.get("icc_profile") if colour_managed else None
    # Not Pillow's exif_transpose, which also rewrites the other tags and fails on a mistyped one.
    transposition = exif_transposition(image)
    if high_bit_pixels:
        image = high_bit_pixels.as_8_bit(bit_depth)
    if transposition is not None:
        image = image.transpose(transposition)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it as 8- or 16-bit")
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None  # viewers, too, ignore a profile that is damaged or for other channels


def _open_heif(path: str | os.PathLike[str]) -> Image.Image:
    with Path(path).open("rb") as stream:
        header = stream.read(12)
    if header[4:8] != b"ftyp" or header[8:] not in _HEIF_BRANDS:
        raise ValueError("not an image in a supported format" if header else "the file is empty")
    try:
        import pi_heif
    except ModuleNotFoundError:
        raise ValueError("HEIC needs a plug-in; run `pip install pi-heif`") from None
    pi_heif.register_heif_opener()
    return Image.open(path, formats=["HEIF"])


def _require_memory(path: str | os.PathLike[str], pixels: int) -> None:
    """Reserve what a decoder needs. No page is touched, so this costs neither time nor memory."""
    try:
        np.empty(_DECODER_BYTES + _DECODER_BYTES_PER_PIXEL * pixels, np.uint8)
    except MemoryError as error:
        raise_if_machine_failed(error, path)


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged"
    return (getattr(error, "strerror", None) or str(error)).strip().rstrip(".")
