"""HDF5, alone or as the weights in a `.keras` archive, read with h5py."""

from __future__ import annotations

import io
import mmap
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorlens.core.dtypes import numpy_dtype
from tensorlens.files.archives import is_stored, start_of
from tensorlens.files.base import Contents, FileError, OpenFile, library, quoted, unread_notes
from tensorlens.files.mapping import CHUNK, array_at, decoded, spooled

MAGIC = b"\x89HDF\r\n\x1a\n"
_WEIGHTS = "model.weights.h5"
_DEEPEST = 64


class _Window(io.RawIOBase):
    """A part of a mapping, as a file."""

    def __init__(self, data: mmap.mmap, start: int, size: int) -> None:
        self._view, self._at = memoryview(data)[start : start + size], 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, len(self._view))[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        part = self._view[self._at : self._at + len(buffer)]
        memoryview(buffer)[: len(part)] = part
        self._at += len(part)
        return len(part)


def is_keras(archive: zipfile.ZipFile) -> bool:
    return _WEIGHTS in archive.namelist()


def read(source: OpenFile, archive: zipfile.ZipFile | None = None) -> Contents:
    data, start, size = source.data, 0, len(source.data)
    if archive:
        member = archive.getinfo(_WEIGHTS)
        size = member.file_size
        if is_stored(member):
            start = start_of(member, source)
        else:
            with archive.open(member) as stream:
                data = spooled(iter(lambda: stream.read(CHUNK), b""), size)
    h5py = library("h5py", "hdf5")
    items: dict[str, object] = {}
    seen: dict[object, object] = {}  # a dataset with two names is one array
    unread: dict[str, str] = {}
    try:
        with h5py.File(_Window(data, start, size), "r") as file:
            for name, found in _members(file, h5py, ()):
                if isinstance(found, str) or (why := _obstacle(found, h5py)):
                    unread[name] = found if isinstance(found, str) else why
                    continue
                if found.id not in seen:
                    seen[found.id] = _values(found, data, start, quoted(name))
                items[name] = seen[found.id]
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise FileError(f"truncated or damaged: h5py cannot read it ({str(error)[:150]})") from None
    return Contents("Keras" if archive else "HDF5", items, unread_notes(unread))


def _members(group: Any, h5py: Any, above: tuple[object, ...]) -> Iterator[tuple[str, Any]]:
    """Yield each dataset, or why a link is not followed: it could lead to any other file."""
    for key in group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            yield key, "a link"
        elif isinstance(member := group[key], h5py.Dataset):
            yield key, member
        elif isinstance(member, h5py.Group) and member.id not in above and len(above) < _DEEPEST:
            inner = _members(member, h5py, (*above, group.id))
            yield from ((f"{key}.{name}", each) for name, each in inner)


def _obstacle(dataset: Any, h5py: Any) -> str:
    if dataset.external or dataset.is_virtual:
        return "stored in another file"
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if dataset.shape is None or (dataset.dtype.hasobject and not (is_text and not dataset.shape)):
        return "not numbers"
    return ""


def _values(dataset: Any, data: mmap.mmap, start: int, what: str) -> object:
    dtype, shape = dataset.dtype, dataset.shape
    if dtype.hasobject:
        return dataset[()].decode(errors="replace")
    if dtype.kind == "V" and dataset.attrs.get("dtype") == "bfloat16":  # as Keras marks it
        dtype = numpy_dtype("bfloat16")
    # HDF5 has floats and integers of any layout, which only the library can convert.
    is_plain = dataset.id.get_type() == library("h5py", "hdf5").h5t.py_create(dataset.dtype)
    is_plain &= dataset.id.get_storage_size() == dataset.nbytes  # or it was never written
    if is_plain and (offset := dataset.id.get_offset()) is not None:
        return array_at(data, start + offset, len(data), shape, dtype, what)
    rows = max(CHUNK // max(dataset.nbytes // max(len(dataset), 1), 1), 1) if shape else 0
    cuts = (slice(at, at + rows) for at in range(0, len(dataset), rows)) if shape else [()]
    return decoded((np.asarray(dataset[cut]).tobytes() for cut in cuts), shape, dtype)
