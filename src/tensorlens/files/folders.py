"""Which files make up the one checkpoint in a folder, or behind an index."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from tensorlens.files.base import Contents, FileError, quoted

# A folder often has the same weights in several formats. The first of these is read.
_SUFFIXES = ".safetensors .bin .pt .pth .ckpt .gguf .keras .h5 .onnx .params .npz .npy".split()
# What libraries call a model's weights, as against a variant, an optimizer or a trainer's options.
_STEMS = ("model", "pytorch_model", "diffusion_pytorch_model", "adapter_model")
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(\.\w+)")
_INDEX = ".index.json"
_LONGEST_JSON = 1 << 27
_HEAD, _EMBEDDINGS = "lm_head.weight", r"(.*\.)?(shared|embed_tokens|wte|word_embeddings)\.weight"


class Shards(NamedTuple):
    paths: list[Path]
    left_out: Sequence[str] = ()
    promised: Mapping[str, str] = {}  # by an index: the file of each name


def in_index(index: Path) -> Shards:
    weights = _json(index).get("weight_map")
    if not isinstance(weights, dict) or not all(type(x) is str for x in weights.values()):
        raise FileError("it is JSON, but no index of shards: it has no valid weight_map")
    names = sorted(set(weights.values()))
    for name in names:
        if PurePath(name).is_absolute() or ".." in PurePath(name).parts:
            raise FileError(f"it names the shard {quoted(name)}, which is outside its folder")
    return Shards([index.parent / name for name in names], promised=weights)


def in_folder(folder: Path) -> Shards:
    groups: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir(), key=lambda each: each.name):
        whole = re.sub(r"\.index(\.\w+)?\.json$", r"", _SHARD.sub(r"\1\4", path.name))
        if PurePath(whole).suffix in _SUFFIXES and path.name[0] != "." and not path.is_dir():
            variant = re.search(r"\.index(\.\w+)\.json$", path.name)
            groups.setdefault(whole + variant[1] if variant else whole, []).append(path)
    if (folder / "index.json").is_file():
        return in_index(folder / "index.json")
    if not groups:
        inner = [f"{each.name}/" for each in sorted(folder.iterdir()) if each.is_dir()][:5]
        hint = f". Name one of its folders, such as {', '.join(inner)}" * bool(inner)
        raise FileError(f"it is a folder with no array file{hint}")
    usual = [stem + suffix for suffix in _SUFFIXES for stem in _STEMS]
    suffix = next((x for x in _SUFFIXES if any(name.endswith(x) for name in groups)), "")
    chosen = [x for x in usual if x in groups][:1] or [x for x in groups if x.endswith(suffix)]
    paths = [path for name in chosen for path in groups[name]]
    left_out = [name for name in groups if name not in chosen]
    if indices := [path for path in paths if path.name.endswith(_INDEX)]:
        found = [in_index(each) for each in indices]
        promised = {name: file for each in found for name, file in each.promised.items()}
        return Shards([path for each in found for path in each.paths], left_out, promised)
    return Shards([x for name in chosen for x in _complete(groups[name])], left_out)


def _complete(paths: list[Path]) -> list[Path]:
    """With no index, the names say how many shards there are."""
    found = list(filter(None, (_SHARD.fullmatch(path.name) for path in paths)))
    counts = {int(each[3]) for each in found}
    if found and (len(counts) > 1 or len(found) < len(paths)):
        raise FileError(f"it has {quoted(found[0][1])} saved in several ways, and no index")
    if found and len(found) != (count := counts.pop()):
        raise FileError(f"it has {len(found)} of the {count} shards of {quoted(found[0][1])}")
    return paths


def merged(shards: Shards, parts: Sequence[Contents], folder: Path) -> Contents:
    items: dict[str, object] = {}
    homes: dict[str, str] = {}
    for path, part in zip(shards.paths, parts, strict=True):
        named = part.value if isinstance(part.value, dict) else {path.stem: part.value}
        for name in sorted(named.keys() & homes.keys()):
            both = f"{quoted(homes[name])} and {quoted(path.name)}"
            raise FileError(f"{both} both have {quoted(name)}. Name one of them")
        items, homes = items | named, homes | dict.fromkeys(named, path.name)
    for name in sorted(shards.promised.keys() - items.keys())[:1]:
        file = quoted(shards.promised[name])
        raise FileError(f"its index has {quoted(name)} in {file}, and no shard holds it")
    notes = [note for part in parts for note in part.notes]
    if shards.left_out:
        notes.append(f"Of the folder, these were not read: {', '.join(shards.left_out[:8])}.")
    metadata = {key: x for part in parts for key, x in part.metadata.items()}
    ties = {key: x for part in parts for key, x in part.ties.items()}
    kind = parts[0].format if parts else "empty"
    facts = tuple(dict.fromkeys(notes)), metadata, ties, tied_by_config(folder, items)
    return Contents(kind, items, *facts, files=len(parts))


def tied_by_config(folder: Path, items: Mapping[str, object]) -> dict[str, str]:
    """transformers leaves out the output layer of a model whose config ties it."""
    try:
        is_tied = _json(folder / "config.json").get("tie_word_embeddings") is True
    except (OSError, FileError):
        return {}
    names = sorted((x for x in items if re.fullmatch(_EMBEDDINGS, x)), key=len)
    return {_HEAD: names[0]} if is_tied and names and _HEAD not in items else {}


def _json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LONGEST_JSON:
        raise FileError(f"{quoted(path.name)} is too large for an index")
    try:
        found = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileError(f"damaged: {quoted(path.name)} is not valid JSON ({error})") from None
    return found if isinstance(found, dict) else {}
