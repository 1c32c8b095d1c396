"""Scale the pixels of 16-bit files to 8 bits.

Cameras often store 10, 12 or 14 bits in a 16-bit PNG or TIFF without scaling them. The high byte
of such a frame, which is all that Pillow and most viewers keep, is nearly black.
"""

from __future__ import annotations

import io
import struct
import sys
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

FULL_DEPTH = 16
DEPTHS = (8, 10, 12, 14, FULL_DEPTH)

# Glints and hot pixels may pass a camera's usual white. Past this fraction, it is another camera.
_MAX_CLIPPED_FRACTION = 0.25
_BITS_PER_SAMPLE_TAG = 258
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_PNG_SIGNATURE_BYTES = 8
_PNG_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class HighBitPixels:
    """The values of a 16-bit file, before any scaling."""

    colours: NDArray[Any]  # (height, width) for grey, or (height, width, 3)
    alpha: NDArray[Any] | None
    stated_depth: int | None  # where the file itself settles it

    @property
    def depth(self) -> int:
        """The bits that this file uses. A dark frame can use fewer than its camera has."""
        return self.stated_depth or depth_that_holds(int(self.colours.max()))

    def as_8_bit(self, bit_depth: int | None) -> Image.Image:
        """Scale so that the largest value of `bit_depth` bits is white. None means `depth`."""
        if bit_depth is None or np.mean(self.colours >= 1 << bit_depth) > _MAX_CLIPPED_FRACTION:
            bit_depth = self.depth
        image = Image.fromarray(_top_byte(self.colours, bit_depth))
        if self.alpha is not None:
            # An opaque alpha channel may be 65535 beside 10-bit colours, or 1023 like them.
            alpha_depth = max(bit_depth, depth_that_holds(int(self.alpha.max())))
            image.putalpha(Image.fromarray(_top_byte(self.alpha, alpha_depth)))
        return image


def depth_that_holds(value: int) -> int:
    """Return the smallest usual bit depth that can hold this value."""
    return next(depth for depth in DEPTHS if value < 1 << depth)


def is_high_bit_depth(image: Image.Image) -> bool:
    """Tell whether an image has more than 8 bits in each channel.

    Ask before it is loaded, because loading a colour image discards the low bits.
    """
    return image.mode.startswith("I") or _colour_layout(image) is not None


def read_high_bit_depth(image: Image.Image) -> HighBitPixels:
    """Load all the bits of an image for which `is_high_bit_depth` is true."""
    significant_bits = _significant_bits(image)
    is_packed = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE_TAG) == (12,)
    if layout := _colour_layout(image):
        values = _colour_values(image, layout)
        colours = values[..., :3]
        alpha = values[..., 3] if image.mode == "RGBA" else None
    else:
        colours = np.asarray(image).clip(0, 65535).astype(np.uint16)
        alpha = None
    if "transparency" in image.info:
        is_clear = np.atleast_3d(colours == image.info["transparency"]).all(axis=2)
        alpha = np.where(is_clear, 0, 65535).astype(np.uint16) if is_clear.any() else None
    stated_depth = 12 if is_packed else _stated_depth(colours, significant_bits)
    return HighBitPixels(colours, alpha, stated_depth)


def _top_byte(values: NDArray[Any], depth: int) -> NDArray[np.uint8]:
    return np.asarray(np.minimum(values >> (depth - 8), 255), np.uint8)


def _colour_layout(image: Image.Image) -> str | None:
    """Return Pillow's raw mode for an unloaded 16-bit colour file, such as RGB;16B."""
    tiles = getattr(image, "tile", None)
    if image.format not in ("PNG", "TIFF") or not tiles:
        return None
    arguments = tiles[0][3]
    layout = str(arguments if isinstance(arguments, str) else arguments[0])
    return layout if layout[:-1] in ("RGB;16", "RGBA;16", "RGBX;16", "LA;16") else None


def _colour_values(image: Any, layout: str) -> NDArray[Any]:
    """Read all 16 bits. Pillow keeps the high bytes, or in the other byte order the low ones."""
    image.fp.seek(0)
    swapped: Any = Image.open(io.BytesIO(image.fp.read()), formats=[image.format])
    swapped.seek(image.tell())
    # Grey with alpha has no opposite layout, but its four bytes can be read as four channels.
    is_grey = layout.startswith("LA")
    opposite = "RGBA" if is_grey else layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]]
    swapped.tile = [_with_layout(tile, opposite) for tile in swapped.tile]
    low_bytes = np.asarray(swapped)[..., [1, 1, 1, 3]] if is_grey else np.asarray(swapped)
    return np.asarray(np.asarray(image).astype(np.uint16) << 8 | low_bytes)


def _with_layout(tile: Any, layout: str) -> Any:
    arguments = layout if isinstance(tile[3], str) else (layout, *tile[3][1:])
    # A tile is a plain tuple before Pillow 11, and must be its named tuple since.
    return getattr(tile, "_make", tuple)((*tile[:3], arguments))


def _significant_bits(image: Any) -> int | None:
    """Return the camera's bit depth, if a PNG's sBIT chunk gives it."""
    if image.format != "PNG" or not image.fp:
        return None
    bits = _png_chunk(image.fp, b"sBIT")[: 3 if image.mode == "RGB" else 1]
    return max(bits) if bits and 8 <= max(bits) <= FULL_DEPTH else None


def _png_chunk(stream: IO[bytes], name: bytes) -> bytes:
    """Return the start of a chunk that comes before the pixels, or b'' if there is none."""
    stream.seek(_PNG_SIGNATURE_BYTES)
    while True:
        length, kind = struct.unpack(">I4s", stream.read(8))
        if kind in (name, b"IDAT"):
            return stream.read(min(length, 4)) if kind == name else b""
        stream.seek(length + _PNG_CHECKSUM_BYTES, io.SEEK_CUR)


def _stated_depth(colours: NDArray[Any], significant_bits: int | None) -> int | None:
    """PNG asks that values be scaled up to 16 bits whatever sBIT says. Not all cameras obey."""
    if significant_bits is None or colours.max() <= 1:  # a black frame could be either
        return None
    # Scaling leaves the low bits of a dark value at zero, or at one after rounding.
    low_bits = colours & ((1 << (FULL_DEPTH - significant_bits)) - 1)
    is_scaled = colours.max() >= 1 << significant_bits or low_bits.max() <= 1
    return FULL_DEPTH if is_scaled else significant_bits
