"""Zip archives, which both `.npz` and torch's files are."""

from __future__ import annotations

import struct
import zipfile

from tensorlens.files.base import FileError, OpenFile, quoted, truncated

MAGICS = (b"PK\3\4", b"PK\5\6")  # a first member, or the end of an archive without any
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1


def open_archive(source: OpenFile) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(source.stream)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        raise FileError(
            "truncated or damaged: it starts as a zip archive, but has no valid index at its end"
        ) from None
    if any(member.flag_bits & _ENCRYPTED for member in archive.infolist()):
        raise FileError("it is an encrypted zip archive")
    return archive


def is_stored(member: zipfile.ZipInfo) -> bool:
    return member.compress_type == zipfile.ZIP_STORED


def start_of(member: zipfile.ZipInfo, source: OpenFile) -> int:
    """Return where a stored member's bytes begin, having checked that they are all there."""
    at, name = member.header_offset, quoted(member.filename)
    header = source.data[max(at, 0) : at + _LOCAL_HEADER.size]
    if len(header) != _LOCAL_HEADER.size or not header.startswith(MAGICS[0]):
        raise FileError(f"damaged: {name} is not where the archive's index says")
    _, name_length, extra_length = _LOCAL_HEADER.unpack(header)
    start: int = at + _LOCAL_HEADER.size + name_length + extra_length
    if member.file_size > (held := max(len(source.data) - start, 0)):
        raise truncated(name, member.file_size, held)
    return start
