"""Recognise, by content alone, the pages, logs and pictures that edgecnn wrote."""

import hashlib
import io
import json
import os
import re
from functools import cache
from pathlib import Path

from PIL import Image

ANNOTATED_QUALITY = 90

_HEAD_BYTES = 2**16
# Every release's pages begin so.
_PAGE_START = re.compile(rb'<!doctype html>\s*<html lang="en">.*? \xc2\xb7 edgecnn</title>', re.S)
_HAS_CHECKSUM = b'<meta name="generator" content="edgecnn">'
_LOG_KEYS = {"frame", "time", "label", "score", "unsure", "ms"}
_LOG_START = re.compile(rb'\{"frame": \d+, "time": [\d.]+, "label": ')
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


def is_own_log(path: Path) -> bool:
    """Tell whether a file starts and ends with lines of a camera's log, or is empty."""
    with path.open("rb") as stream:
        first = stream.readline(2**8 * _HEAD_BYTES)
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 2**4 * _HEAD_BYTES))
        last = stream.read().rstrip(b"\n").rpartition(b"\n")[2]
    # A kill or a power cut can leave part of a line, or zeros.
    was_cut = b'{"frame": '.startswith(last.rstrip(b"\0")[:10]) and not last.endswith(b"}")
    return not first or (_is_log_line(first) and (was_cut or _is_log_line(last)))


def is_own_annotated_photo(path: Path) -> bool:
    """Tell whether a JPEG has the very header that `predict --save` writes.

    A camera or an editor writes other quantization tables, or tags ahead of them.
    """
    return _head(path).startswith(_annotated_header())


def _is_log_line(line: bytes) -> bool:
    try:
        fields = json.loads(line)
    except ValueError:
        return bool(_LOG_START.match(line))
    return isinstance(fields, dict) and fields.keys() >= _LOG_KEYS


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
