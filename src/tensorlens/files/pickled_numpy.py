"""Stand-ins for numpy's unpickling functions, since checkpoints often hold a numpy score or seed.

numpy's own can be made to build object arrays from raw pointers. These make only plain data.
"""

from __future__ import annotations

import re
from typing import Literal

import numpy as np

from tensorlens.files.base import FileError, quoted


class _Dtype:
    def __init__(self, code: object, *_: object) -> None:
        if not (isinstance(code, str) and re.fullmatch(r"[biufcSU]\d+", code)):
            raise FileError(f"it holds a pickled numpy array of dtype {quoted(code)}, not numbers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[int, Literal["<", ">", "|"]]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PickledArray:
    values: np.ndarray

    def __setstate__(self, state: tuple[int, tuple[int, ...], _Dtype, bool, bytes]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.values = _values(dtype, data).reshape(shape, order="F" if is_fortran else "C")


def _values(dtype: _Dtype, data: bytes) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype)


def _reconstruct(*_: object) -> PickledArray:
    return PickledArray()


def _scalar(dtype: _Dtype, data: bytes) -> np.ndarray:
    return _values(dtype, data).reshape(())


def _no_bytes() -> bytes:
    return b""


STAND_INS = [
    (_Dtype, "numpy.dtype"),
    (PickledArray, "numpy.ndarray"),
    (_no_bytes, "builtins.bytes"),  # how an empty array's data is pickled
    *((_reconstruct, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]
