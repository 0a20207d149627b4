"""Stand-ins for what checkpoints pickle beside tensors: numpy scores and seeds, options and logs.

They make only plain data, so no class that the file names is ever imported or called. numpy's own
functions can be made to build object arrays from raw pointers.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import PurePosixPath, PureWindowsPath
from typing import Literal, NoReturn, Self

import numpy as np

from tensorlens.files.base import FileError


class _Dtype:
    def __init__(self, code: object, *_: object) -> None:
        is_plain = isinstance(code, str) and re.fullmatch(r"[biufcSU]\d+", code)
        self.dtype = np.dtype(str(code)) if is_plain else None

    def __setstate__(self, state: tuple[int, Literal["<", ">", "|"]]) -> None:
        self.dtype = None if self.dtype is None else self.dtype.newbyteorder(state[1])


class UnreadObject:
    """Stands for an object of any other class, and only keeps what it would have been made from."""

    kind = "a numpy array that is not numbers"
    state: object = None

    def __new__(cls, *args: object) -> Self:
        found = super().__new__(cls)
        found.state = args
        return found

    def __setstate__(self, state: object) -> None:
        self.state = state


def stand_in_for(name: str, items_of: type | None = None) -> tuple[type, str]:
    """torch fills only Python's own dicts and lists, so one of those stands for a subclass."""
    members: dict[str, object] = {"kind": name.removeprefix("__main__.")}
    members |= {"__new__": lambda *_: items_of()} if items_of else {}
    return type(f"Unread<{name}>", (UnreadObject,), members), name


def _scalar(of: _Dtype, data: bytes) -> object:
    return UnreadObject() if of.dtype is None else np.frombuffer(data, of.dtype).reshape(())


class PickledArray:
    values: np.ndarray | UnreadObject

    def __setstate__(self, state: tuple[int, tuple[int, ...], _Dtype, bool, bytes]) -> None:
        _, shape, dtype, is_fortran, data = state
        order: Literal["C", "F"] = "F" if is_fortran else "C"
        self.values = UnreadObject()
        if dtype.dtype is not None:
            self.values = np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


class _Namespace(dict[str, object]):
    def __setstate__(self, state: dict[str, object]) -> None:
        self.update(state)


def _factory(*_: object) -> NoReturn:
    """A defaultdict names its factory, which is never called."""
    raise FileError("it holds a pickled call of a Python type, which is not run")


def _under(stand_in: Callable[..., object], modules: str, names: str) -> list[tuple[object, str]]:
    return [(stand_in, f"{module}.{name}") for module in modules.split() for name in names.split()]


_MULTIARRAY = "numpy.core.multiarray numpy._core.multiarray"
_PATHLIB = "pathlib pathlib._local"  # the second is Python 3.13's
STAND_INS = [
    (_Dtype, "numpy.dtype"),
    (PickledArray, "numpy.ndarray"),
    (lambda: b"", "builtins.bytes"),  # how an empty array's data is pickled
    (_Namespace, "argparse.Namespace"),
    (_Namespace, "types.SimpleNamespace"),
    (lambda _=None: {}, "collections.defaultdict"),
    *_under(_factory, "builtins", "list dict int float"),
    *_under(lambda *_: PickledArray(), _MULTIARRAY, "_reconstruct"),
    *_under(_scalar, _MULTIARRAY, "scalar"),
    *_under(lambda *parts: str(PurePosixPath(*parts)), _PATHLIB, "PosixPath PurePosixPath"),
    *_under(lambda *parts: str(PureWindowsPath(*parts)), _PATHLIB, "WindowsPath PureWindowsPath"),
]
