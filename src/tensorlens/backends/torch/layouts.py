"""Tensors that are made of several others: sparse, nested and masked."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays import HOST, Badge, Block, Description, Entries
from tensorlens.arrays.blocks import Index, shape_of
from tensorlens.arrays.host import MASKED
from tensorlens.arrays.sparse import SparseArray, compressed_rows, spread
from tensorlens.backends.torch import private
from tensorlens.backends.torch.storage import name_of, plainly, regions_of, why_no_values
from tensorlens.backends.torch.strided import StridedTensor, TorchArray, basics, to_numpy
from tensorlens.core.dtypes import numpy_dtype

_SPARSE_PARTS = {
    "coo": ("_values", "_indices"),
    "csr": ("values", "col_indices", "crow_indices"),
    "bsr": ("values", "col_indices", "crow_indices"),
    "csc": ("values", "row_indices", "ccol_indices"),
    "bsc": ("values", "row_indices", "ccol_indices"),
}


class SparseTensor(TorchArray, SparseArray):
    def describe(self) -> Description:
        with plainly():
            x = self.raw
            info = basics(x, tuple(x.shape))
            parts = () if info.unreadable else self._parts()
            regions = tuple(
                replace(region, part=name.lstrip("_"))
                for name, part in zip(_SPARSE_PARTS[self._format], parts, strict=False)
                for region in regions_of(part)
            )
            stored = parts[0].numel() if parts else 0
            return replace(info, regions=regions, sparse=self._format, stored=stored)

    @property
    def _format(self) -> str:
        return name_of(self.raw.layout).removeprefix("sparse_")

    def _parts(self) -> list[Block]:
        return [getattr(self.raw, part)().detach() for part in _SPARSE_PARTS[self._format]]

    def _of_rows(self, rows: range) -> Entries:
        if self.info.sparse != "csr" or len(self.info.shape) != 2 or self.info.device != HOST:
            return super()._of_rows(rows)
        with plainly():
            return compressed_rows(rows, *map(to_numpy, self._parts()[::-1]))

    def entries(self) -> Entries:
        with plainly():
            values, *indices = map(to_numpy, self._parts())
            rank, dense, kind = self.raw.dim(), self.raw.dense_dim(), self._format
        dense_axes = list(range(rank - dense, rank))
        if kind == "coo":
            return spread(indices[0], values, dense_axes, rank)
        plain, compressed = indices
        batch_rank = plain.ndim - 1
        values = values.reshape(plain.size, *values.shape[plain.ndim :])
        counts = np.diff(compressed)
        *batches, lines = (np.repeat(i, counts.ravel()) for i in np.indices(counts.shape))
        rows, columns = (lines, plain.ravel()) if kind[2] == "r" else (plain.ravel(), lines)
        if kind[0] == "c":
            return spread(np.array([*batches, rows, columns]), values, dense_axes, rank)
        height, width = values.shape[1:3]
        corners = np.array([*batches, rows * height, columns * width])
        entries = spread(corners, values, [batch_rank, batch_rank + 1, *dense_axes], rank)
        return replace(entries, block_shape=(height, width))


class NestedTensor(TorchArray):
    """Rows of different lengths, seen as the box that holds them all, with the rest masked."""

    @cached_property
    def _rows(self) -> list[StridedTensor]:
        with plainly(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [StridedTensor(row) for row in self.raw.unbind()]

    def describe(self) -> Description:
        with plainly():
            if why_no_values(self.raw):
                return basics(self.raw, (self.raw.size(0),))
        shapes = [row.info.shape for row in self._rows]
        lengths = [(min(along), max(along)) for along in zip(*shapes, strict=True)]
        ragged = [f"axis {i} has {a} to {b}" for i, (a, b) in enumerate(lengths, 1) if a != b]
        nested = Badge(
            "nested",
            f"The rows differ in length ({'; '.join(ragged)}), so the shape is the box that holds "
            "them all and positions past a row's end are shown as --."
            if ragged
            else "A nested tensor whose rows happen to have one shape.",
        )
        with plainly():
            info = basics(self.raw, (len(shapes), *(longest for _, longest in lengths)))
        regions = tuple(region for row in self._rows for region in row.info.regions)
        return replace(info, regions=regions, masked=True, badges=(nested, *info.badges))

    def _slice(self, index: Index) -> np.ndarray:
        piece = np.zeros(shape_of(index, self.info.shape), numpy_dtype(self.info.value_dtype))
        for place, row in self._places(index):
            piece[place] = row.read(index[1:])
        return piece

    def mask(self, index: Index) -> NDArray[np.bool_]:
        missing = np.ones(shape_of(index, self.info.shape), bool)
        for place, _ in self._places(index):
            missing[place] = False
        return missing

    def _places(self, index: Index) -> Iterator[tuple[tuple[int | slice, ...], StridedTensor]]:
        for i, row in enumerate(self._rows[index[0]]):
            yield (i, *map(slice, shape_of(index[1:], row.info.shape))), row


class MaskedTensor(TorchArray):
    @cached_property
    def _parts(self) -> tuple[StridedTensor, StridedTensor]:
        data, mask = private.masked_parts(self.raw)
        return StridedTensor(data), StridedTensor(mask)

    def describe(self) -> Description:
        data, mask = (part.info for part in self._parts)
        regions = data.regions + tuple(replace(region, part="mask") for region in mask.regions)
        return replace(data, regions=regions, masked=True, badges=(MASKED, *data.badges))

    def _slice(self, index: Index) -> np.ndarray:
        return self._parts[0].read(index)

    def mask(self, index: Index) -> NDArray[np.bool_]:
        return ~self._parts[1].read(index)
