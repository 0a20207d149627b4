"""scipy's sparse arrays and matrices, in every storage format, and its pure calls."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorlens.arrays import Array, Block, Description, Entries
from tensorlens.arrays.backend import Backend, Dialect
from tensorlens.arrays.host import region_of
from tensorlens.arrays.registry import is_a
from tensorlens.arrays.sparse import SparseArray, compressed_rows
from tensorlens.operations.entry import UNKNOWN, Operation, Trait

_PARTS = ("data", "indices", "indptr", "offsets")
_IMPURE_MODULES = re.compile(r"scipy\.(io|datasets|odr|__config__|.*_backend|.*_testutils).*")
_ITERATIVE = re.compile(r"scipy\.(optimize|integrate\._(ivp|ode|quadpack)|.*\._isolve|.*arpack).*")
_TRANSFORM = replace(UNKNOWN, traits=(Trait.SPECTRUM,))
_SOLVERS = frozenset("solve inv det lstsq pinv pinvh cholesky".split())
# The `fmin` functions print unless they are told not to.
_IMPURE = re.compile(r"(save|load|set_|seterr|errstate|show|fmin|dendrogram|LowLevel).*|.*plot_2d")


class ScipyArray(SparseArray):
    def describe(self) -> Description:
        x = self.raw
        parts = {name: getattr(x, name, None) for name in _PARTS}
        if x.format == "coo":
            parts |= {f"coords[{axis}]": along for axis, along in enumerate(_coords(x))}
        held = tuple(region_of(a, name) for name, a in parts.items() if isinstance(a, np.ndarray))
        shape, stored = tuple(map(int, x.shape)), int(x.nnz)
        return Description.of("scipy", shape, x.dtype, regions=held, sparse=x.format, stored=stored)

    def _of_rows(self, rows: range) -> Entries:
        x = self.raw
        if x.format == "csr" and x.ndim == 2:
            return compressed_rows(rows, x.indptr, x.indices, x.data)
        return super()._of_rows(rows)

    def entries(self) -> Entries:
        x = self.raw
        if x.format == "dia":
            return _diagonals(x)
        # Unlike tocsr and count_nonzero, tocoo neither sums duplicates nor touches the original.
        coo = x.tocoo(copy=False)
        coords = np.array(_coords(coo), np.int64)
        return Entries(coords, np.asarray(coo.data), getattr(x, "blocksize", None))


def _coords(coo: Block) -> list[np.ndarray]:
    return list(coo.coords) if hasattr(coo, "coords") else [coo.row, coo.col]


def _diagonals(x: Block) -> Entries:
    """List a DIA array's entries here, since its tocoo drops the stored zeros."""
    columns = np.broadcast_to(np.arange(x.data.shape[1]), x.data.shape)
    rows = columns - x.offsets[:, None]
    inside = (rows >= 0) & (rows < x.shape[0]) & (columns < x.shape[1])
    return Entries(np.array([rows[inside], columns[inside]], np.int64), x.data[inside])


class ScipyBackend(Backend):
    dialect = Dialect(
        {"np": "numpy", "special": "scipy.special"},
        {"erfc(x)": "special.erfc(x)", "lgamma(x)": "special.gammaln(x)"},
    )
    packages = ("scipy",)
    is_checked_whole = True

    def is_pure(self, module: str, name: str) -> bool:
        return not (_IMPURE_MODULES.fullmatch(module) or _IMPURE.fullmatch(name))

    def iterates(self, module: str) -> bool:
        return bool(_ITERATIVE.fullmatch(module))

    def operation_of(self, module: str, name: str) -> Operation:
        return _TRANSFORM if module.startswith(("scipy.fft", "scipy.signal._spectral")) else UNKNOWN

    def matrix_of(self, run: partial[Any]) -> object:
        is_dense = str(getattr(run.func, "__module__", "")).startswith("scipy.linalg")
        return run.args[0] if is_dense and run.args and run.func.__name__ in _SOLVERS else None

    def columns(self, x: Any) -> list[tuple[str, np.ndarray]] | None:
        return [("", x.data)] if self.adapt(x) and x.format not in ("lil", "dok") else None

    def adapt(self, x: object) -> Array | None:
        sparse = sys.modules.get("scipy.sparse")
        bases = tuple(getattr(sparse, x) for x in ("sparray", "spmatrix") if hasattr(sparse, x))
        return ScipyArray(x) if is_a(x, bases) else None


BACKEND = ScipyBackend()
