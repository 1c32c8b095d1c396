"""Decode an image file to the picture that a viewer shows."""

from __future__ import annotations

import io
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from edgecnn.runtime.errors import InputError

MOST_PIXELS = 150_000_000

# Photo formats only. Pillow would also hand an EPS file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION_TAG = 0x0112
_TURNS = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
_TO_UPRIGHT = {value: Image.Transpose[name] for value, name in enumerate(_TURNS.split(), 2)}
_TOO_LARGE = f"it has more than {MOST_PIXELS // 10**6} megapixels"


class UnreadableImageError(InputError):
    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(f"Cannot read {os.fspath(path)}: {reason}.")
        self.reason = reason


def open_image(path: str | os.PathLike[str]) -> Image.Image:
    """Read the header alone. The content decides the format, not the extension."""
    Image.init()
    image: Image.Image
    try:
        try:
            image = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
        except UnidentifiedImageError:
            image = _open_heif(path)
    except Exception as error:  # Pillow's parsers raise many kinds on a damaged file
        raise UnreadableImageError(path, _reason(error)) from error
    if image.width * image.height > MOST_PIXELS:
        image.close()
        raise UnreadableImageError(path, _TOO_LARGE)
    return image


def read_picture(
    path: str | os.PathLike[str], least_side: int | None, *, colour_managed: bool = True
) -> Image.Image:
    """Upright RGB. `info` has the file's own "stored_size", and its "upright_size".

    A JPEG is decoded at 1/2 to 1/8 scale, as long as both sides keep `least_side` pixels.
    """
    with open_image(path) as image:
        try:
            stored_size = image.size
            if least_side:
                image.draft(None, (least_side, least_side))
            picture = as_shown(image, colour_managed=colour_managed)
            upright_size = stored_size if picture.size == image.size else stored_size[::-1]
        except Exception as error:
            raise UnreadableImageError(path, _reason(error)) from error
        # Its tags and its profile have been applied.
        picture.info = {"stored_size": stored_size, "upright_size": upright_size}
        return picture


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """What makes its stored pixels upright."""
    return _TO_UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG, 1))


def as_shown(image: Image.Image, *, colour_managed: bool) -> Image.Image:
    """Upright RGB, with white behind what is transparent."""
    image.load()
    profile = image.info.get("icc_profile") if colour_managed else None
    # Not Pillow's exif_transpose, which also rewrites the other tags and fails on a mistyped one.
    if (turn := turn_of(image)) is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255.
        values = np.asarray(image).clip(0, 65535)
        values[values == image.info.get("transparency", -1)] = 65535
        image = Image.fromarray((values >> 8).astype(np.uint8))
    elif image.mode == "F":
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
    except ImportError:
        raise ValueError("HEIC needs a plug-in; run `pip install pi-heif`") from None
    pi_heif.register_heif_opener()
    return Image.open(path, formats=["HEIF"])


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged"
    return (getattr(error, "strerror", None) or str(error)).strip().rstrip(".")
