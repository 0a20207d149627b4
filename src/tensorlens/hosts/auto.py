"""Showing any array that ends a cell in the inspector, through IPython's formatters."""

from __future__ import annotations

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.dir2 import get_real_method

from tensorlens.arrays import find
from tensorlens.hosts.display import bundle, inspection


def set_auto(shell: InteractiveShell, on: bool) -> None:
    # Registered for `object`, which every other formatter outranks, so no library need be named.
    assert shell.display_formatter is not None
    formatter = shell.display_formatter.mimebundle_formatter
    if on:
        formatter.for_type(object, _format)
    elif formatter.type_printers.get(object) is _format:
        formatter.pop(object)


def _format(x: object) -> object:
    if find(x) is not None:
        return bundle(inspection(x))
    own = get_real_method(x, "_repr_mimebundle_")
    return own(include=None, exclude=None) if own else None
