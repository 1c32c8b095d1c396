"""Unpack a zip of photos into the cache, unless an intact copy is there."""

import hashlib
import lzma
import shutil
import zipfile
import zlib
from functools import partial
from pathlib import Path, PureWindowsPath

from edgecnn.caching.entries import cache_folder
from edgecnn.caching.files import cached_dataset
from edgecnn.data.readers.listing import is_hidden
from edgecnn.progress import working
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.text import counted, file_size
from edgecnn.text_files import as_text

MAX_BYTES = 20 * 10**9
MAX_FILES = 1_000_000
# Photos hardly compress, and even a bitmap of a drawing seldom does this well.
MAX_GROWTH = 200
_BYTES_AT_ANY_GROWTH = 10**8
_UTF8_FLAG = 0x800

_Members = dict[tuple[str, ...], zipfile.ZipInfo]  # by the parts of each one's path


def unpacked(path: Path) -> Path:
    """Return the cache's folder with this zip's files. Zip bombs and escaping paths are refused."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _unpack(path, archive)
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
        UnicodeError,
    ) as error:
        cause = "it needs a password" if "password" in str(error) else str(error).rstrip(".")
        raise InputError(
            f"Cannot unpack {path}: {cause or 'it is truncated'}. "
            "Copy it again, or unpack it yourself and give the folder."
        ) from error


def _unpack(path: Path, archive: zipfile.ZipFile) -> Path:
    members = _members(path, archive)
    listing = repr([(parts, info.CRC, info.file_size) for parts, info in members.items()])
    name = f"zip-{hashlib.sha256(listing.encode()).hexdigest()[:16]}"
    return cached_dataset(name, partial(_extract, path, archive, members), source=path)


def _extract(path: Path, archive: zipfile.ZipFile, members: _Members, folder: Path) -> None:
    # zipfile reads no further than a member's stated size, so these sizes can be trusted.
    size = sum(info.file_size for info in members.values())
    allowed = min(MAX_BYTES, max(_BYTES_AT_ANY_GROWTH, MAX_GROWTH * path.stat().st_size))
    if size > allowed or len(members) > MAX_FILES:
        raise InputError(
            f"{path} unpacks to {file_size(size)} in {counted(len(members), 'file')}, past the "
            f"limit of {file_size(MAX_BYTES)}, {MAX_GROWTH} times its own size or {MAX_FILES:,} "
            "files. If that is right, unpack it yourself and give the folder."
        )
    if size > shutil.disk_usage(cache_folder()).free:
        raise MachineError(
            f"{path} unpacks to {file_size(size)}, which {cache_folder()} has no room for. "
            "Free some space, or set XDG_CACHE_HOME to another disk."
        )
    with working(f"Unpacking {path.name}", len(members)) as advance:
        for parts, info in members.items():
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            # A link becomes a plain file.
            with archive.open(info) as source, target.open("xb") as sink:
                shutil.copyfileobj(source, sink)
            advance(1)


def _name_of(info: zipfile.ZipInfo) -> str:
    """Without its flag, a name is in UTF-8 if macOS wrote it, and in a code page if Windows did."""
    if info.flag_bits & _UTF8_FLAG:
        return info.filename
    return as_text(info.orig_filename.encode("cp437"), "cp850").partition("\0")[0]


def _members(path: Path, archive: zipfile.ZipFile) -> _Members:
    members = {}
    for info in archive.infolist():
        name = PureWindowsPath(_name_of(info))  # it takes either slash
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"{path} holds {info.filename[:200]!r}, which points outside its folder. "
                "Nothing was unpacked; zip the photos again."
            )
        if name.parts and not (info.filename[-1] in "/\\" or any(map(is_hidden, name.parts))):
            members[name.parts] = info
    if clash := members.keys() & {parts[:n] for parts in members for n in range(len(parts))}:
        raise InputError(
            f"{path} holds {'/'.join(min(clash))!r} as a file and as a folder. "
            "Nothing was unpacked; zip the photos again."
        )
    if not members:
        raise InputError(f"{path} is empty. Zip the folder that holds the classes.")
    return members
