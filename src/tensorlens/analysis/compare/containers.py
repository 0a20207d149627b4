"""Two containers, paired by path."""

from __future__ import annotations

from dataclasses import dataclass

from tensorlens.analysis.compare.findings import Findings, examine
from tensorlens.analysis.compare.judge import Diagnosis, Reason
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays import Array, adapt, find, is_array_like, named_leaves, type_name
from tensorlens.core.work import stage

# Besides arrays, these are compared: a checkpoint's version or a config's name can differ too.
PLAIN = (str, bytes, type(None))


@dataclass(frozen=True)
class ItemFindings:
    items: dict[str, Findings]  # in a's order, and then what only b has
    arrays: dict[str, list[Array]]  # a, b and any reference, for each path that has them
    skipped: tuple[str, ...]  # neither arrays nor plain values
    unreferenced: tuple[str, ...]  # arrays that the reference lacks


def examine_all(a: object, b: object, reference: object = None) -> ItemFindings:
    left, right = named_leaves(a), named_leaves(b)
    truths = {} if reference is None else named_leaves(reference)
    items, arrays, skipped, unreferenced = {}, {}, [], []
    sizes = {path: _size(x) for path, x in left.items() if path in right}
    done, total = 0, sum(sizes.values())
    for path in left | right:
        if path not in left or path not in right:
            items[path] = _missing(left.get(path), right.get(path), "a" if path in right else "b")
            continue
        x, y = left[path], right[path]
        start, done = done / total, done + sizes[path]
        if is_array_like(x) and is_array_like(y):
            truth = truths.get(path)
            if reference is not None and truth is None:
                unreferenced.append(path)
            try:
                arrays[path] = [adapt(item) for item in (x, y, truth) if item is not None]
                with stage(f"comparing {path}", 1, start, sizes[path] / total):
                    items[path] = examine(*arrays[path])
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"at {path!r}: {error}") from error
        elif any(type(item) in PLAIN or is_array_like(item) for item in (x, y)):
            if type(x) is not type(y) or x != y:
                detail = f"Here a has {_described(x)} and b has {_described(y)}."
                diagnosis = Diagnosis(Verdict.DIFFERENT, Reason.NOT_ARRAYS, detail=detail)
                items[path] = Findings(diagnosis)
        else:
            skipped.append(path)
    return ItemFindings(items, arrays, tuple(skipped), tuple(unreferenced))


def _size(x: object) -> int:
    return max(array.info.size, 1) if (array := find(x)) else 1


def _missing(x: object, y: object, side: str) -> Findings:
    a, b = (adapt(item).info if is_array_like(item) else None for item in (x, y))
    return Findings(Diagnosis(Verdict.DIFFERENT, Reason.MISSING, detail=side), a, b)


def _described(item: object) -> str:
    if type(item) in PLAIN:
        return repr(item[:80] if isinstance(item, str | bytes) else item)
    return "an array" if is_array_like(item) else f"a {type_name(item)}"
