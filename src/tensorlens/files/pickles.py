"""Stand-ins for what checkpoints pickle beside tensors: numpy scores and seeds, options and logs.

They make only plain data, so no class that the file names is ever imported or called. numpy's own
functions can be made to build object arrays from raw pointers.
"""

from __future__ import annotations

import re
from pathlib import PurePosixPath, PureWindowsPath
from typing import Literal, NoReturn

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


class _Namespace(dict[str, object]):
    def __setstate__(self, state: dict[str, object]) -> None:
        self.update(state)


def _defaultdict(_: object = None) -> dict[object, object]:
    return {}


def _factory(*_: object) -> NoReturn:
    """A defaultdict names its factory, which is never called."""
    raise FileError("it holds a pickled call of a Python type, which is not run")


def _posix_path(*parts: str) -> str:
    return str(PurePosixPath(*parts))


def _windows_path(*parts: str) -> str:
    return str(PureWindowsPath(*parts))


STAND_INS = [
    (_Dtype, "numpy.dtype"),
    (PickledArray, "numpy.ndarray"),
    (_no_bytes, "builtins.bytes"),  # how an empty array's data is pickled
    *((_reconstruct, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    (_Namespace, "argparse.Namespace"),
    (_Namespace, "types.SimpleNamespace"),
    (_defaultdict, "collections.defaultdict"),
    *((_factory, f"builtins.{name}") for name in ("list", "dict", "int", "float")),
    *(
        (stand_in, f"{module}.{purity}{name}")
        for stand_in, name in ((_posix_path, "PosixPath"), (_windows_path, "WindowsPath"))
        for module in ("pathlib", "pathlib._local")  # the second is Python 3.13's
        for purity in ("", "Pure")
    ),
]
