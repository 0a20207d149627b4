"""Opening a file, and choosing its reader by its first bytes rather than by its name."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import PurePath

from tensorlens.files import archives, mxnet, npy, npz, safetensors, torch
from tensorlens.files.base import Contents, FileError, OpenFile
from tensorlens.files.mapping import mapped

SUFFIXES = {
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".pt": "torch",
    ".pth": "torch",
    ".bin": "torch",
    ".params": "MXNet params",
}
_HEAD = 512
_KNOWN = "npy, npz, safetensors, torch or MXNet params"
# What is often found under a checkpoint's name.
_OTHERS = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run git lfs pull",
    rb"\x80[\x02-\x05][^\x8a]": "it is a plain pickle, and loading one could run code",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    rb".{257}ustar": "it is a tar archive. Unpack it first",
    rb"\x89HDF": f"it is an HDF5 file, not {_KNOWN}",
    rb"GGUF": f"it is a GGUF file, not {_KNOWN}",
    rb"\s*<(?i:!doctype|html)": "it is a web page, as a failed download leaves",
}


def load(path: str) -> Contents:
    """Read a file, or raise a `FileError` that says in one line why not."""
    try:
        with ExitStack() as stack:
            return _read(_open(path, stack), PurePath(path).suffix.lower())
    except FileNotFoundError:
        raise FileError("no such file") from None
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror or error}") from None


def _open(path: str, stack: ExitStack) -> OpenFile:
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise FileError("it is a directory. Name a file in it")
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
        raise FileError("it is a device or a socket, not a file")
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
    # Before pickles and archives: a header's length can begin with the same bytes.
    if safetensors.starts_like(head, by_name=False):
        return safetensors.read(source)
    if head.startswith(archives.MAGICS):
        with archives.open_archive(source) as archive:
            return (torch.read if torch.is_archive(archive) else npz.read)(source, archive)
    if head.startswith(b"\x80") and torch.LEGACY_MAGIC in head[:32]:
        return torch.read(source)
    if safetensors.starts_like(head, by_name=suffix == ".safetensors"):
        return safetensors.read(source)
    for pattern, cause in _OTHERS.items():
        if re.match(pattern, head, re.DOTALL):
            raise FileError(cause)
    if len(head) < len(mxnet.MAGIC):
        raise FileError(f"truncated, or of an unknown format: it has only {len(head)} bytes")
    raise FileError(f"unknown format: its content is not {_KNOWN}")
