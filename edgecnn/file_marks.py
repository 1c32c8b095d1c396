"""Recognise, by content alone, the pages and pictures that edgecnn wrote."""

import hashlib
import io
import re
from functools import cache
from pathlib import Path

from PIL import Image

ANNOTATED_QUALITY = 90

_HEAD_BYTES = 2**16
# Every release's pages begin so.
_PAGE_START = re.compile(rb'<!doctype html>\s*<html lang="en">.*? \xc2\xb7 edgecnn</title>', re.S)
_HAS_CHECKSUM = b'<meta name="generator" content="edgecnn">'
_JPEG_FRAME_MARKER = b"\xff\xc0"


def signed_page(page: bytes) -> bytes:
    """End a page with its checksum, by which a later edit shows."""
    return page + f"\n<!-- sha256 {hashlib.sha256(page).hexdigest()} -->\n".encode()


def began_as_own_page(path: Path) -> bool:
    """Tell whether this is one of edgecnn's pages, even an edited or a truncated one."""
    return bool(_PAGE_START.match(_head(path)))


def is_own_page(path: Path) -> bool:
    """Tell whether this is one of edgecnn's pages, as it was written."""
    if not began_as_own_page(path):
        return False
    content = path.read_bytes()
    if _HAS_CHECKSUM in content:
        return signed_page(content.rpartition(b"\n<!-- sha256 ")[0]) == content
    return content.rstrip().endswith(b"</main>\n</body>\n</html>")  # up to 0.4


def is_own_annotated_photo(path: Path) -> bool:
    """Tell whether a JPEG has the very header that `predict --save` writes.

    A camera or an editor writes other quantization tables, or tags ahead of them.
    """
    return _head(path).startswith(_annotated_header())


@cache
def _annotated_header() -> bytes:
    stream = io.BytesIO()
    Image.new("RGB", (1, 1)).save(stream, "JPEG", quality=ANNOTATED_QUALITY)
    return stream.getvalue().partition(_JPEG_FRAME_MARKER)[0]


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(_HEAD_BYTES)
