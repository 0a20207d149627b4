"""A zarr array or group in a folder, which the `zarr` package reads a chunk at a time."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tensorlens.files.base import Contents, FileError, library

_MARKS = ("zarr.json", ".zgroup", ".zarray")


def is_store(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS)


def read(folder: Path) -> Contents:
    zarr = library("zarr", "zarr")
    try:
        root = zarr.open(store=zarr.storage.LocalStore(folder.resolve(), read_only=True), mode="r")
        members = [] if isinstance(root, zarr.Array) else list(root.members(max_depth=None))
    except Exception as error:  # its codecs and stores have many kinds
        raise FileError(f"damaged: zarr cannot open it ({str(error)[:150]})") from None
    found = {path.replace("/", "."): x for path, x in members if isinstance(x, zarr.Array)}
    is_one = isinstance(root, zarr.Array)
    if any(map(_is_pickled, [root] if is_one else found.values())):
        raise FileError("it holds pickles, and loading those could run code")
    return Contents("zarr", root if is_one else dict(sorted(found.items())))


def _is_pickled(array: Any) -> bool:
    described = {k: x for k, x in array.metadata.to_dict().items() if k != "attributes"}
    return "pickle" in json.dumps(described, default=repr).lower()
