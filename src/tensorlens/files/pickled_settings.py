"""Stand-ins for the objects in which a training script saves its options and its logs.

They make only dicts and text, so no class that the file names is ever imported or called.
"""

from __future__ import annotations

from pathlib import PurePosixPath, PureWindowsPath
from typing import NoReturn

from tensorlens.files.base import FileError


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
