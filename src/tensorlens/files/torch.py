"""What `torch.save` writes, as a zip archive or in the older format, read with `weights_only`."""

from __future__ import annotations

import importlib
import pickle
import re
import warnings
import zipfile
from types import ModuleType

from tensorlens.arrays import is_array_like, named_leaves, type_name
from tensorlens.files.archives import is_stored, start_of
from tensorlens.files.base import Contents, FileError, OpenFile
from tensorlens.files.mapping import unpacked_float4
from tensorlens.files.pickles import STAND_INS, PickledArray

# The older format begins with this number, pickled.
LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
# Before this, a crafted file could run code in spite of weights_only (CVE-2025-32434).
_FIRST_SAFE = (2, 6)


def is_archive(archive: zipfile.ZipFile) -> bool:
    return bool(_records(archive) & {"data.pkl", "constants.pkl"})


def read(source: OpenFile, archive: zipfile.ZipFile | None = None) -> Contents:
    if archive and "constants.pkl" in _records(archive):
        raise FileError("it is a TorchScript archive, which holds code. Save its state_dict()")
    members = archive.infolist() if archive else []
    for member in filter(is_stored, members):
        start_of(member, source)
    torch = _import_torch()
    # torch would map a compressed record as if it were stored, and it trusts this one suffix.
    is_mappable = bool(members) and all(map(is_stored, members))
    mapped = is_mappable and bool(source.path and not source.path.endswith(".safetensors"))
    value = _flattened(_load(source, torch, mapped=mapped))
    # Nor does it check a mapped record's size: a short one would run into its neighbour.
    if mapped and _storage_sizes(value, torch) != _record_sizes(members):
        value = _flattened(_load(source, torch, mapped=False))
    if isinstance(value, dict):
        return Contents("torch", {path: _plain(x, torch) for path, x in value.items()})
    return Contents("torch", _plain(value, torch))


def _load(source: OpenFile, torch: ModuleType, *, mapped: bool) -> object:
    source.stream.seek(0)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.serialization.safe_globals(STAND_INS),
            torch.sparse.check_sparse_tensor_invariants(),
        ):
            file = source.path if mapped else source.stream
            return torch.load(file, map_location="cpu", weights_only=True, mmap=mapped)
    except (FileError, MemoryError):
        raise
    except Exception as error:
        is_legacy = source.data[:1] == pickle.PROTO
        if is_legacy and source.stream.tell() >= len(source.data):
            raise FileError("truncated: it ends before torch has read all of it") from None
        raise FileError(_cause(error)) from None


def _flattened(loaded: object) -> object:
    is_empty = isinstance(loaded, list | tuple) and not loaded
    if isinstance(loaded, PickledArray) or (is_array_like(loaded) and not is_empty):
        return loaded
    if not isinstance(loaded, dict | list | tuple):
        raise FileError(f"it holds one {type_name(loaded)} and no arrays")
    return named_leaves(loaded)


def _storage_sizes(value: object, torch: ModuleType) -> list[int]:
    storages = [
        x.untyped_storage()
        for x in (value.values() if isinstance(value, dict) else [value])
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_meta
    ]
    return sorted(size for _, size in {(s.data_ptr(), s.nbytes()) for s in storages} if size)


def _record_sizes(members: list[zipfile.ZipInfo]) -> list[int]:
    records = (m for m in members if m.filename.partition("/")[2].startswith("data/"))
    return sorted(record.file_size for record in records if record.file_size)


def _records(archive: zipfile.ZipFile) -> set[str]:
    return {name.partition("/")[2] for name in archive.namelist()}


def _import_torch() -> ModuleType:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        state = "is not installed" if error.name == "torch" else f"fails to import ({error})"
        raise FileError(f"reading it needs torch 2.6 or later, which {state}") from None
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _FIRST_SAFE:
        raise FileError(
            f"torch {torch.__version__} cannot load it safely, even with weights_only. "
            "Install torch 2.6 or later"
        )
    return torch


def _cause(error: Exception) -> str:
    """Shorten torch's paragraphs, which advise turning the protection off."""
    message = str(error)
    if isinstance(error, pickle.UnpicklingError):
        if named := re.search(r"GLOBAL (\S+)", message):
            return (
                f"it holds a pickled Python object ({named[1][:100]}), and loading that could run "
                "code. Save only tensors and plain values, such as a state_dict()"
            )
        detail = re.search(r"WeightsUnpickler error:\s*(.*)", message)
        reason = detail[1][:100] if detail else "unsupported contents"
        return (
            f"torch's weights_only loader refuses its pickle ({reason}): it is damaged, holds "
            "other objects, or was not saved with the default pickle_protocol"
        )
    reason = re.split(r"\n|\. ", message)[0][:150] or type(error).__name__
    return f"truncated or damaged: torch cannot load it ({reason})"


def _plain(x: object, torch: ModuleType) -> object:
    """Return a leaf in a form that a comparison does not skip."""
    if isinstance(x, PickledArray):
        return x.values
    if isinstance(x, torch.dtype | torch.device | torch.layout | torch.qscheme):
        return str(x)
    if isinstance(x, set):
        return f"{{{', '.join(sorted(map(repr, x)))}}}" if all(map(_is_literal, x)) else x
    if isinstance(x, bytearray):
        return bytes(x)
    if isinstance(x, torch.Tensor) and str(x.dtype) == "torch.float4_e2m1fn_x2" and not x.is_meta:
        *outer, last = x.shape or (1,)
        return unpacked_float4(x.detach().view(torch.uint8).numpy(), (*outer, 2 * last))
    return x


def _is_literal(x: object) -> bool:
    """Whether x's repr has all of it, which a tensor's has not."""
    return x is None or isinstance(x, str | bytes | int | float | complex)
