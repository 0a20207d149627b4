"""Opening a file, and choosing its reader by its first bytes rather than by its name."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePath

from tensorlens.files import (
    archives,
    folders,
    gguf,
    hdf5,
    mxnet,
    npy,
    npz,
    onnx,
    safetensors,
    torch,
    zarr,
)
from tensorlens.files.base import Contents, FileError, OpenFile, quoted
from tensorlens.files.checkpoints import Checkpoint
from tensorlens.files.mapping import mapped

SUFFIXES = {
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".pt": "torch",
    ".pth": "torch",
    ".bin": "torch",
    ".ckpt": "torch",
    ".params": "MXNet params",
    ".h5": "HDF5",
    ".hdf5": "HDF5",
    ".keras": "Keras",
    ".gguf": "GGUF",
    ".onnx": "ONNX",
}
_HEAD = 512
_KNOWN = "npy, npz, safetensors, torch, MXNet params, HDF5, Keras, GGUF or ONNX"
# What is often found under a checkpoint's name.
_OTHERS = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run git lfs pull",
    rb"\x80[\x02-\x05][^\x8a]": "it is a plain pickle, and loading one could run code",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    rb".{257}ustar": "it is a tar archive. Unpack it first",
    rb"\s*<(?i:!doctype|html)": "it is a web page, as a failed download leaves",
}


def load(path: str) -> Contents:
    """Read a file or a folder, or raise a `FileError` that says in one line why not."""
    contents = _guarded(path, is_shard=False)
    if not isinstance(items := contents.value, dict):
        return contents
    found = Checkpoint(items | {name: items[kept] for name, kept in contents.ties.items()})
    found.notes = contents.notes
    found.implied = {name: items[kept] for name, kept in contents.likely_ties.items()}
    return replace(contents, value=found)


def _guarded(path: str, is_shard: bool) -> Contents:
    given, suffix = Path(path), PurePath(path).suffix.lower()
    try:
        if not is_shard and path and given.is_dir():
            return (
                zarr.read(given)
                if zarr.is_store(given)
                else _whole(folders.in_folder(given), given)
            )
        if not is_shard and suffix == ".json" and given.is_file():
            return _whole(folders.in_index(given), given.parent)
        with ExitStack() as stack:
            contents = _read(_open(path, stack), suffix)
    except FileNotFoundError:
        raise FileError("no such file") from None
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror or error}") from None
    if is_shard or not isinstance(contents.value, dict):
        return contents
    return replace(contents, likely_ties=folders.tied_by_config(given.parent, contents.value))


def _whole(shards: folders.Shards, folder: Path) -> Contents:
    parts = []
    for path in shards.paths:
        try:
            parts.append(_guarded(str(path), is_shard=True))
        except FileError as error:
            raise FileError(f"its part {quoted(path.name)}: {error}") from None
    return folders.merged(shards, parts, folder)


def _open(path: str, stack: ExitStack) -> OpenFile:
    mode = os.stat(path).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
        raise FileError("it is a folder, a device or a socket, not a file")
    stream = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    copy = None
    if stat.S_ISFIFO(mode):
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.flush()
    file = copy or stream
    if not os.fstat(file.fileno()).st_size:
        raise FileError("the file is empty")
    return OpenFile(file, mapped(file), None if copy else path)


def _read(source: OpenFile, suffix: str) -> Contents:
    contents = _by_content(source, suffix)
    # A .bin file may hold anything.
    if suffix == ".bin" or SUFFIXES.get(suffix, contents.format) == contents.format:
        return contents
    note = f"Its name ends in {suffix}, but its content is {contents.format}, and is read as that."
    return replace(contents, notes=(note, *contents.notes))


def _by_content(source: OpenFile, suffix: str) -> Contents:
    head = source.data[:_HEAD]
    if head.startswith(npy.MAGIC):
        return npy.read(source)
    if head.startswith(mxnet.MAGIC):
        return mxnet.read(source)
    if head.startswith(gguf.MAGIC):
        return gguf.read(source)
    # Before pickles and archives: a header's length can begin with the same bytes.
    if safetensors.starts_like(head, by_name=False):
        return safetensors.read(source)
    if head.startswith(archives.MAGICS):
        with archives.open_archive(source) as archive:
            if hdf5.is_keras(archive):
                return hdf5.read(source, archive)
            return (torch.read if torch.is_archive(archive) else npz.read)(source, archive)
    if head.startswith(b"\x80") and torch.LEGACY_MAGIC in head[:32]:
        return torch.read(source)
    if safetensors.starts_like(head, by_name=suffix == ".safetensors"):
        return safetensors.read(source)
    # HDF5 may follow a block of the user's own, as in MATLAB's files.
    if any(source.data[at : at + len(hdf5.MAGIC)] == hdf5.MAGIC for at in (0, 512, 1024, 2048)):
        return hdf5.read(source)
    if onnx.starts_like(head):
        return onnx.read(source)
    for pattern, cause in _OTHERS.items():
        if re.match(pattern, head, re.DOTALL):
            raise FileError(cause)
    if len(head) < len(mxnet.MAGIC):
        raise FileError(f"truncated, or of an unknown format: it has only {len(head)} bytes")
    raise FileError(f"unknown format: its content is not {_KNOWN}")
