"""What `torch.save` writes, as a zip archive or in the older format, read with `weights_only`."""

from __future__ import annotations

import importlib
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice, starmap
from types import ModuleType

import numpy as np

from tensorlens.arrays import is_array_like, named_leaves, type_name
from tensorlens.core.trees import Items, stored_members, walk
from tensorlens.files.archives import is_stored, start_of
from tensorlens.files.base import Contents, FileError, OpenFile, unread_notes
from tensorlens.files.mapping import unpacked_float4
from tensorlens.files.pickles import STAND_INS, PickledArray, UnreadObject, stand_in_for

# The older format begins with this number, pickled.
LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
# Before this, a crafted file could run code in spite of weights_only (CVE-2025-32434).
_FIRST_SAFE = (2, 6)
_MOST_CLASSES, _MOST_OBJECTS = 200, 1_000_000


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
    others: dict[str, type | None] = {}
    value = _flattened(_load(source, torch, others, mapped=mapped), torch)
    # Nor does it check a mapped record's size: a short one would run into its neighbour.
    if mapped and _storage_sizes(value, torch) != _record_sizes(members):
        value = _flattened(_load(source, torch, others, mapped=False), torch)
    if _has_short_record(_storage_sizes(value, torch), _record_sizes(members)):
        raise FileError("damaged: a tensor needs more bytes than its record has")
    if not isinstance(value, dict):
        return Contents("torch", _plain(value, torch))
    unread = {path: x.kind for path, x in value.items() if isinstance(x, UnreadObject)}
    if unread and not any(map(is_array_like, value.values())):
        kind = next(iter(unread.values()))[:100]
        raise FileError(f"it holds no array, only Python objects ({kind}), which are not loaded")
    items = {path: _plain(x, torch) for path, x in value.items() if path not in unread}
    return Contents("torch", items, unread_notes(unread))


def _load(
    source: OpenFile, torch: ModuleType, others: dict[str, type | None], *, mapped: bool
) -> object:
    """torch stops at each name that it does not trust. That gets an inert stand-in, in `others`."""
    while True:
        source.stream.seek(0)
        stand_ins = [*STAND_INS, *starmap(stand_in_for, others.items())]
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                torch.serialization.safe_globals(stand_ins),
                torch.sparse.check_sparse_tensor_invariants(),
            ):
                file = source.path if mapped else source.stream
                return torch.load(file, map_location="cpu", weights_only=True, mmap=mapped)
        except (FileError, MemoryError):
            raise
        except Exception as error:
            known = others.copy()
            others |= _wanted(str(error)) if len(others) < _MOST_CLASSES else {}
            if others != known:
                continue
            is_legacy = source.data[:1] == pickle.PROTO
            if is_legacy and source.stream.tell() >= len(source.data):
                raise FileError("truncated: it ends before torch has read all of it") from None
            raise FileError(_cause(error)) from None


def _wanted(message: str) -> dict[str, type | None]:
    if named := re.search(r"GLOBAL (\S+) was not an allowed", message):
        return {named[1] if "." in named[1] else f"builtins.{named[1]}": None}
    filled = re.search(r"Can only (append|extend|SETITEM).*Unread<(\S+?)>", message)
    return {filled[2]: OrderedDict if filled[1] == "SETITEM" else list} if filled else {}


def _flattened(loaded: object, torch: ModuleType) -> object:
    loaded = loaded.values if isinstance(loaded, PickledArray) else loaded
    is_empty = isinstance(loaded, list | tuple) and not loaded
    if not isinstance(loaded, UnreadObject) and is_array_like(loaded) and not is_empty:
        return loaded
    if not isinstance(loaded, dict | list | tuple | UnreadObject):
        raise FileError(f"it holds one {type_name(loaded)} and no arrays")
    found: dict[str, object] = {}
    leaves = {"": loaded} if isinstance(loaded, UnreadObject) else named_leaves(loaded)
    for path, leaf in leaves.items():
        leaf = leaf.values if isinstance(leaf, PickledArray) else leaf
        found[path or "the object itself"] = leaf
        for name, array in _arrays_in(leaf, torch) if isinstance(leaf, UnreadObject) else ():
            found.setdefault(f"{path}.{name}".lstrip("."), array)
    return found


def _arrays_in(holder: UnreadObject, torch: ModuleType) -> Iterator[tuple[str, object]]:
    """Yield the arrays within an object. Those of a model get the names of its `state_dict()`."""

    def members(x: object) -> Items | None:
        if isinstance(x, UnreadObject):
            return members(x.state) if isinstance(x.state, dict | tuple) else [("state", x.state)]
        return None if isinstance(x, torch.Tensor) else stored_members(x)

    for node in islice(walk([("", holder)], members), _MOST_OBJECTS):
        leaf = node.value.values if isinstance(node.value, PickledArray) else node.value
        if isinstance(leaf, torch.Tensor | np.ndarray):
            yield re.sub(r"\b_(modules|parameters|buffers)\.", "", node.path), leaf


def _storage_sizes(value: object, torch: ModuleType) -> list[int]:
    storages = [
        x.untyped_storage()
        for x in (value.values() if isinstance(value, dict) else [value])
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_meta
    ]
    return sorted(size for _, size in {(s.data_ptr(), s.nbytes()) for s in storages} if size)


def _has_short_record(storages: list[int], records: list[int]) -> bool:
    """An older torch reads past its end. Both lists are sorted, and each storage needs a record."""
    pairs = zip(reversed(storages), reversed(records), strict=False)
    return len(storages) <= len(records) and any(needed > held for needed, held in pairs)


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
