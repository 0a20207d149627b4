"""The public functions. Their examples assume `import numpy as np, tensorlens as tl`.

Machinery that looking at an array does not need is imported by the function that uses it.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from tensorlens.analysis.memory.holdings import own_regions
from tensorlens.analysis.memory.overlap import Sharing, sharing
from tensorlens.arrays import adapt, find, is_container, type_name
from tensorlens.hosts import display, session
from tensorlens.results.base import BUDGET, Result
from tensorlens.results.inspection.array import Inspection
from tensorlens.results.inspection.container import ContainerInspection, open_container
from tensorlens.results.lineage.result import Lineage, Lineages
from tensorlens.results.memory import MemoryMap, map_of

if TYPE_CHECKING:
    from tensorlens.results.audit.result import Audit
    from tensorlens.results.comparison.result import Comparison
    from tensorlens.results.repair.result import Repair
    from tensorlens.results.runs.result import RunComparison
    from tensorlens.results.summation.result import SummationOrder

P = ParamSpec("P")
R = TypeVar("R")


def inspect(x: object, /, *, name: str | None = None) -> Inspection | ContainerInspection:
    """Show what an array stores, where, and how it is laid out. Looking never changes it.

    Args:
        x: An array of any library, or a dict, a list or a model of arrays.
        name: The view's title. By default, that of a variable which holds x.

    Returns:
        Its `shape`, `dtype`, `device`, `strides` in bytes and `stats`, and `text(index)` for one
        element. For a container, `items` by path, and the paths that are `tied` by shared memory.

    >>> tl.inspect(np.float32([0.1, 2.5])).text(0, notation="exact")
    '0.100000001490116119384765625'
    """
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type_name(name)}")
    return display.inspection(x, name)


def compare(
    a: object,
    b: object,
    /,
    *,
    reference: object = None,
    match: Literal["names", "values"] = "names",
) -> Comparison:
    """Say how two arrays differ and what explains it, with no tolerance to choose.

    Args:
        a, b: Two arrays of any libraries, dtypes and devices, or two dicts, lists or models.
            Two DataFrames or Series are compared by label, column by column.
        reference: The true values, if they are known, to tell which side is closer.
        match: How the items of two containers are paired: by their "names", or by their "values",
            allowing for transposition.

    Returns:
        The `verdict`, whether it is `ok`, a `summary`, the count of `mismatched` elements,
        `max_abs_diff` at `worst_index`, `max_ulps`, and with a reference the side that is
        `closer`. For containers and DataFrames, `items` by path and the `first_divergence`.

    >>> x = np.float32([1, 2, 3]) / 7
    >>> r = tl.compare(x, np.nextafter(x, 1))
    >>> print(r.verdict, r.ok, r.max_ulps)
    rounding True 1
    """
    from tensorlens.results.comparison import items

    return items.compare(a, b, reference, match=match)


def audit(
    fn: Callable[..., object], /, *args: object, kwargs: Mapping[str, object] | None = None
) -> Audit:
    """Run code once beside a high-precision twin: how many digits are right, and what lost them?

    Args:
        fn: A function or a model. It really runs, side effects included.
        args, kwargs: Its positional arguments, and a dict of its keyword arguments.

    Returns:
        The `verdict`, whether it is `ok`, a `summary`, the `value` that a plain call returns, the
        twin's `reference`, `correct_digits`, all `steps`, those that are `unchecked`, and the
        `culprit`, if any, with its `line` and `cause`.

    >>> def variance(x):
    ...     return (x * x).mean() - x.mean() ** 2
    >>> r = tl.audit(variance, np.float32([10000.1, 10000.2, 10000.4]))
    >>> print(r.verdict, r.culprit.cause)
    unstable cancellation
    """
    from tensorlens.analysis.audit.auditor import Auditor
    from tensorlens.analysis.audit.report import audit_call
    from tensorlens.hosts.tracking import auditing
    from tensorlens.results.audit.result import Audit

    options = _checked("audit", kwargs, fn=fn)
    with auditing():
        return Audit(audit_call(Auditor(), fn, args, options))


def compare_runs(
    f: Callable[..., object],
    g: Callable[..., object],
    /,
    *args: object,
    kwargs: Mapping[str, object] | None = None,
) -> RunComparison:
    """Audit two implementations on the same arguments: do they differ by rounding, or really?

    Args:
        f, g: Two functions or models. Both start from the same global random state.
        args, kwargs: Positional arguments, and a dict of keyword arguments. Each side gets a copy.

    Returns:
        The `verdict`, whether it is `ok`, a `summary`, the `gap` as run and the `reference_gap` in
        high precision, the side that is `closer`, the audits `a` and `b`, and for models the
        paired `layers` and their `first_divergence`.

    >>> x = np.linspace(0, 1, 100_000, dtype="float32")
    >>> print(tl.compare_runs(np.std, lambda x: x.std(ddof=1), x).verdict)
    different
    """
    from tensorlens.analysis.runs.trial import run_both
    from tensorlens.hosts.tracking import auditing
    from tensorlens.results.runs.result import RunComparison

    options = _checked("compare_runs", kwargs, f=f, g=g)
    with auditing():
        return RunComparison(run_both(f, g, args, options))


def summation_order(
    fn: Callable[..., object], /, *args: object, kwargs: Mapping[str, object] | None = None
) -> SummationOrder:
    """Find by experiment in which order the last sum, mean, dot or matrix product in `fn` adds.

    Args:
        fn: A function or a model. It really runs, once. Then that one kernel runs many times, on
            other arrays with the same shapes, strides, alignment and device.
        args, kwargs: Its positional arguments, and a dict of its keyword arguments.

    Returns:
        A `summary`, the distinct `orders` of the result's positions, `order_at(index)` for one, and
        whether they are `exact`: replayed on the real operands, they give the real bits. An order
        has its `additions`, its `accumulator` dtype, and the `count` of positions that use it.

    >>> r = tl.summation_order(np.sum, np.ones((4, 3)), kwargs={"axis": 0})
    >>> r.exact, r.order_at(0).additions
    (True, ((0, 1), (4, 2), (5, 3)))
    """
    from tensorlens.analysis.summation.study import study_call
    from tensorlens.hosts.tracking import auditing
    from tensorlens.results.summation.result import SummationOrder

    options = _checked("summation_order", kwargs, fn=fn)
    with auditing():
        return SummationOrder(study_call(fn, args, options))


def guard(fn: Callable[P, R], /) -> Callable[P, R]:
    """Catch the first NaN or infinity of a run as it is made, at next to no cost. Also a decorator.

    Args:
        fn: One step of training, or of any other loop.

    Returns:
        A function that does the same. A call with a NaN or an infinity in its result or in a
        gradient is stopped before an optimizer applies it, taken back, and audited. It raises
        `FloatingPointError`, with the number of that `call` and the `audit`.

    >>> step = tl.guard(lambda x: x / np.linalg.norm(x))
    >>> try:
    ...     rows = [step(x) for x in np.array([[3.0, 4.0], [0.0, 0.0]])]
    ... except FloatingPointError as error:
    ...     print(error.call, error.audit.culprit.cause)
    2 domain
    """
    from tensorlens.hosts.guarding import guarded

    if not callable(fn):
        raise TypeError(f"guard takes a function, not {type_name(fn)}: step = tl.guard(step).")
    return guarded(fn)


def repair(
    fn: Callable[..., object], /, *args: object, kwargs: Mapping[str, object] | None = None
) -> Repair:
    """Look for the smallest change that makes an audit ok, and check it by running it.

    Args:
        fn: A function or a model. It is called many times, and is left as it was.
        args, kwargs: Positional arguments, and a dict of keyword arguments. Each call gets a copy.

    Returns:
        Whether it is `ok`, a `summary`, the repaired `fn`, the `patch` to your source or the
        layers that are `widened`, and the audits `before` and `after`.

    >>> r = tl.repair(lambda x: np.log(1 + x), np.array([1e-12]))
    >>> r.ok, r.fn(1e-20)
    (True, np.float64(1e-20))
    """
    from tensorlens.analysis.repair.search import find_repair
    from tensorlens.analysis.repair.trials import CallSubject
    from tensorlens.hosts.progress import showing_progress
    from tensorlens.results.repair.result import Repair

    options = _checked("repair", kwargs, fn=fn)
    with showing_progress():
        return Repair(find_repair(CallSubject(fn, args, options)), fn, name=session.name_of(fn))


def memory(arrays: object = None, /) -> MemoryMap:
    """Map who shares which bytes with whom.

    Args:
        arrays: A name -> array mapping, or any other container. By default, the session's arrays.

    Returns:
        The `groups` of names that share bytes, and the `nbytes` held, each buffer counted once.

    >>> x = np.zeros(10)
    >>> r = tl.memory({"x": x, "head": x[:2], "copy": x.copy()})
    >>> r.groups, r.nbytes
    ([['x', 'head']], 160)
    """
    return display.session_map() if arrays is None else map_of(arrays)


def shares_memory(a: object, b: object, /) -> bool:
    """Tell exactly whether two arrays have a byte in common.

    Args:
        a, b: Two arrays of any libraries, DataFrames or Series. What can be read only by copying
            it, such as a list, is a `TypeError`.

    Returns:
        Whether they have. If strides make that too hard to settle, it warns and returns True.

    >>> x = np.zeros(10)
    >>> tl.shares_memory(x, x[::2]), tl.shares_memory(x[::2], x[1::2])
    (True, False)
    """
    regions = own_regions("a", a)
    answer = sharing(regions, own_regions("b", b))
    if answer is Sharing.MAYBE:
        message = "these arrays may share memory: their strides make it too hard to settle"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if not regions and (first := find(a)) and (second := find(b)) and first.raw is second.raw:
        # Opaque storage, such as mkldnn's: all that is known is that an array is itself.
        return first.info.size > 0 and bool(first.info.shape) and not first.info.unreadable
    return answer is not Sharing.NO


def track(fn: Callable[P, R], /) -> Callable[P, R]:
    """Record dtype history for `tl.lineage` while some code runs. Also a decorator.

    Args:
        fn: A function, a generator function, a coroutine function or a model.

    Returns:
        A function that does the same. An error in it about mixed dtypes or devices gets a note
        that says which operand is which.

    >>> y = tl.track(lambda x: x.astype("float16"))(np.ones(3))
    >>> tl.lineage(y).dtypes
    ['float64', 'float16']
    """
    from tensorlens.hosts.tracking import tracked

    return tracked(fn)


def lineage(x: object, /) -> Lineage | Lineages:
    """Tell which dtypes an array's values went through, and what each change lost.

    Args:
        x: An array made under `tl.track` or the magics, or a dict, a list or a model of them.

    Returns:
        The `dtypes`, and the `steps` between them, each with its `line` and `max_abs_loss`. If
        nothing was `recorded`, any narrower dtype that `fits` all values. For a container, `items`.

    >>> r = tl.lineage(tl.track(lambda x: x.astype("float32") * np.ones(1))(np.array([0.1])))
    >>> r.dtypes, [step.lossy for step in r.steps]
    (['float64', 'float32', 'float64'], [True, False])
    """
    if is_container(x):
        arrays, _ = open_container(x)
        return Lineages({path: Lineage(array, path) for path, array in arrays.items()})
    return Lineage(adapt(x), session.name_of(x), x)


def load(path: str | os.PathLike[str], /) -> Any:
    """Read the arrays in a file or a checkpoint's folder. No code from a file is ever run.

    Args:
        path: A file of numpy, safetensors, torch, MXNet, HDF5, Keras, GGUF or ONNX; a zarr store;
            or a folder of shards, or its index.json.

    Returns:
        One array, or a dict of them by name, mapped and read-only where that is possible. A file
        that cannot be read is a `ValueError`.

    >>> np.savez("run.npz", loss=np.ones(3))
    >>> tl.load("run.npz")["loss"].shape
    (3,)
    """
    from tensorlens.files import FileError, recognition

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load takes the name of a file or a folder, not {type_name(path)}.")
    os.stat(name := os.path.expanduser(path))
    try:
        return recognition.load(name).value
    except FileError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}.") from None


def export(path: str | os.PathLike[str], /, *results: Result, budget: float = BUDGET) -> None:
    """Write results as one HTML file that opens with no kernel and no network.

    Args:
        path: The file. If writing fails, an existing one stays as it was.
        results: One or more results of the other functions.
        budget: The bytes for whole arrays. Of the others, the page keeps the overview, the
            statistics and the extremes.

    >>> x = np.arange(6.0)
    >>> tl.export("report.html", tl.inspect(x), tl.compare(x, x / 3 * 3))
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f'export takes the file first, not {type_name(path)}: tl.export("page.html", result).'
        )
    if not results:
        raise TypeError('export needs at least one result: tl.export("page.html", tl.inspect(x)).')
    for result in results:
        if not isinstance(result, Result):
            raise TypeError(
                f"export takes results, not {type_name(result)}. "
                "Pass each on its own, and an array as tl.inspect(x)."
            )
    display.page(results, path, budget)


def _checked(caller: str, kwargs: object, **functions: object) -> dict[str, object]:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"{caller} runs code, so {name} must be callable, not {type_name(function)}. "
                f"Pass the function, then its arguments: tl.{caller}({', '.join(functions)}, x). "
                "For results that are already computed, use tl.compare."
            )
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict of keyword arguments, not {type_name(kwargs)}.")
    return dict(kwargs or {})
