"""numpy's `.npz`. Stored members are mapped in place, and compressed ones from a temporary file."""

from __future__ import annotations

import itertools
import mmap
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tensorlens.core.work import progress, stage
from tensorlens.files import npy
from tensorlens.files.archives import is_stored, start_of
from tensorlens.files.base import Contents, FileError, OpenFile, quoted, truncated
from tensorlens.files.mapping import CHUNK, array_at, spooled

_ALIGNMENT = 64


def read(source: OpenFile, archive: zipfile.ZipFile) -> Contents:
    files = (member for member in archive.infolist() if not member.filename.endswith("/"))
    members = [member for member in files if not member.filename.startswith("__MACOSX/")]
    if members and not any(member.filename.endswith(".npy") for member in members):
        raise FileError("unknown format: a zip archive, but neither an npz nor a torch file")
    for name, count in Counter(map(_name, members)).most_common(1):
        if count > 1:
            raise FileError(f"damaged: it has {count} members named {quoted(name)}")

    places = {m: (source.data, start_of(m, source)) for m in members if is_stored(m)}
    with stage(total=sum(member.file_size for member in members)):
        if packed := [member for member in members if member not in places]:
            *starts, size = itertools.accumulate(map(_room, packed), initial=0)
            scratch = spooled(_inflated(archive, packed), size)
            places |= {m: (scratch, start) for m, start in zip(packed, starts, strict=True)}
        arrays = {_name(member): _array(member, *places[member]) for member in members}
        for member in filter(is_stored, members):
            _check(member, *places[member])
        progress().advance(0)
    return Contents("npz", arrays, npy.raw_bytes_notes(arrays.values()))


def _name(member: zipfile.ZipInfo) -> str:
    return member.filename.removesuffix(".npy")


def _room(member: zipfile.ZipInfo) -> int:
    return (member.file_size // _ALIGNMENT + 1) * _ALIGNMENT


def _array(member: zipfile.ZipInfo, data: mmap.mmap, start: int) -> np.ndarray:
    stop, what = start + member.file_size, quoted(_name(member))
    if data[start : min(start + len(npy.MAGIC), stop)] == npy.MAGIC:
        array, end = npy.array_within(data, start, stop, what)
        if end < stop:
            raise FileError(f"damaged: {stop - end:,} bytes follow the array {what}")
        return array
    if member.filename.endswith(".npy"):
        raise FileError(f"damaged: its member {what} does not start as an npy file does")
    # np.load gives any other member as its bytes.
    return array_at(data, start, stop, (member.file_size,), np.dtype("uint8"), what)


def _inflated(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo]) -> Iterator[bytes]:
    for member in members:
        size, what = 0, quoted(_name(member))
        try:
            with archive.open(member) as stream:
                while chunk := stream.read(CHUNK):
                    size += len(chunk)
                    progress().advance(len(chunk))
                    yield chunk
        except Exception as error:  # each method of compression has its own
            raise FileError(f"damaged: {what} cannot be unpacked ({error})") from None
        if size < member.file_size:
            raise truncated(what, member.file_size, size)
        yield bytes(_room(member) - size)


def _check(member: zipfile.ZipInfo, data: mmap.mmap, start: int) -> None:
    """Mapping goes around zipfile's check, and damage must not pass for a difference."""
    view, checksum = memoryview(data)[start : start + member.file_size], 0
    for at in range(0, len(view), CHUNK):
        checksum = zlib.crc32(chunk := view[at : at + CHUNK], checksum)
        progress().advance(len(chunk))
    if checksum != member.CRC:
        raise FileError(f"damaged: the checksum of {quoted(_name(member))} is wrong")
