"""See any array exactly, and check results against a high-precision reference."""

from __future__ import annotations

import importlib as _importlib
import sys as _sys
import typing as _typing

if _typing.TYPE_CHECKING:
    from tensorlens import testing as testing
    from tensorlens.hosts.audits import audit as audit
    from tensorlens.hosts.audits import compare_runs as compare_runs
    from tensorlens.hosts.entry import inspect as inspect
    from tensorlens.hosts.entry import memory as memory
    from tensorlens.hosts.entry import shares_memory as shares_memory
    from tensorlens.hosts.export.page import export as export
    from tensorlens.hosts.tracking import lineage as lineage
    from tensorlens.hosts.tracking import track as track
    from tensorlens.results.comparison.entry import compare as compare

__version__ = "0.1.0"

# Each public name and its module, loaded on first use so that importing tensorlens is quick.
# A name whose module is `tensorlens.<name>` is that module itself.
_HOMES = {
    "audit": "tensorlens.hosts.audits",
    "compare": "tensorlens.results.comparison.entry",
    "compare_runs": "tensorlens.hosts.audits",
    "export": "tensorlens.hosts.export.page",
    "testing": "tensorlens.testing",
    "inspect": "tensorlens.hosts.entry",
    "lineage": "tensorlens.hosts.tracking",
    "track": "tensorlens.hosts.tracking",
    "memory": "tensorlens.hosts.entry",
    "shares_memory": "tensorlens.hosts.entry",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorlens' has no attribute {name!r}")
    module = _importlib.import_module(_HOMES[name])
    globals()[name] = module if _HOMES[name] == f"{__name__}.{name}" else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: object) -> None:
    """Register the magics; `%load_ext tensorlens` calls this."""
    from tensorlens.hosts.magics import register

    register(shell)


if _sys.modules.get("IPython") and (_shell := _sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
