"""The public function that compares two results."""

from __future__ import annotations

from tensorlens.analysis.compare.containers import examine_all
from tensorlens.analysis.compare.findings import examine
from tensorlens.arrays import Array, adapt, is_container, type_name
from tensorlens.results.comparison.items import ContainerComparison
from tensorlens.results.comparison.result import ArrayComparison, Comparison


def compare(a: object, b: object, /, *, reference: object = None) -> Comparison:
    """Say how two arrays differ and what explains it, with no tolerance to choose.

    a and b may differ in library, dtype and device, and may be two dicts, lists or models of
    arrays. With a `reference`, the result also says which of them is closer to it.
    """
    named = {"a": a, "b": b} | ({} if reference is None else {"the reference": reference})
    containers = [name for name, x in named.items() if is_container(x)]
    recipe = (_again, tuple(named.values()))
    if len(containers) == len(named):
        return ContainerComparison(examine_all(a, b, reference), recipe)
    arrays = {name: _adapted(name, x) for name, x in named.items() if name not in containers}
    if containers:
        name, other = containers[0], next(iter(arrays))
        raise TypeError(
            f"cannot compare a container with an array: {name} is a {type_name(named[name])} of "
            f"arrays and {other} is one array. Pick an item of {name}, or stack its items."
        )
    return ArrayComparison(examine(*arrays.values()), list(arrays.values()), recipe)


def _again(a: object, b: object, reference: object = None) -> Comparison:
    return compare(a, b, reference=reference)


def _adapted(name: str, x: object) -> Array:
    try:
        return adapt(x)
    except TypeError as error:
        hint = " To compare two functions, use tl.compare_runs." if callable(x) else ""
        raise TypeError(f"cannot compare {name}: {error}{hint}") from error
