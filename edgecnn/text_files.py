"""Read the text that users' tools save: UTF-8, UTF-16 with its byte order mark, or a code page."""

import logging
from pathlib import Path

from edgecnn.runtime.errors import reading

# It warns that it cannot decode an empty file, and a photo without objects has one.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_text(path: Path) -> str:
    """Read a file of the user's. What Excel and Notepad save as "ANSI" is cp1252."""
    with reading(path):
        return as_text(path.read_bytes())


def as_text(content: bytes, code_page: str = "cp1252") -> str:
    from bs4 import UnicodeDammit  # most commands read no text, and it is slow to import

    return UnicodeDammit(content, user_encodings=["utf-8", code_page]).unicode_markup or ""
