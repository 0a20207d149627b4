"""See any array exactly, and check results against a high-precision reference."""

from __future__ import annotations

import importlib as _importlib
import sys as _sys
import typing as _typing

from tensorlens.core.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from tensorlens import testing
    from tensorlens.api import (
        audit,
        compare,
        compare_runs,
        export,
        guard,
        inspect,
        lineage,
        load,
        memory,
        repair,
        shares_memory,
        summation_order,
        track,
    )

__all__ = [
    "audit",
    "compare",
    "compare_runs",
    "export",
    "guard",
    "inspect",
    "lineage",
    "load",
    "memory",
    "repair",
    "shares_memory",
    "summation_order",
    "testing",
    "track",
]


def __getattr__(name: str) -> object:
    """Load a public name on first use, so that importing tensorlens is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'tensorlens' has no attribute {name!r}")
    if name == "testing":
        return _importlib.import_module("tensorlens.testing")
    return globals().setdefault(name, getattr(_importlib.import_module("tensorlens.api"), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Register the magics; `%load_ext tensorlens` calls this."""
    from tensorlens.hosts.magics import register

    register(shell)


def load_jupyterlab_panel() -> None:
    """Let the side panel reach this kernel. The extension knows this package by this name."""
    from tensorlens.hosts.panel.channel import attach

    attach()


if _sys.modules.get("IPython") and (_shell := _sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
