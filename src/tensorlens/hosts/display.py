"""Results in a session: made with its variables at hand, and shown in a notebook or a page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensorlens.arrays import find, is_container
from tensorlens.hosts import assets, session
from tensorlens.hosts.forms import forms
from tensorlens.hosts.holding import hold
from tensorlens.results.base import Answerer, Bundle, Host, Result
from tensorlens.results.inspection.array import Inspection
from tensorlens.results.inspection.container import ContainerInspection
from tensorlens.results.memory import MemoryMap
from tensorlens.results.wording import listing

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell
    from ipywidgets import DOMWidget

MAP_REACH = 50_000  # objects looked at within one variable, when the map is what was asked for


def inspection(x: object, name: str | None = None) -> Inspection | ContainerInspection:
    kind = ContainerInspection if is_container(x) else Inspection
    return kind(x, name or session.name_of(x), session.arrays)


def session_map() -> MemoryMap:
    found, partial = session.survey(MAP_REACH)
    notes = [f"Only a part of {listing(partial)} could be looked through."] if partial else []
    return MemoryMap(found, notes, (session_map, ()))


def result_for(names: Sequence[str], *values: object) -> Result:
    """No value means the memory map, one is inspected, and two or three are compared."""
    if len(values) == 1:
        return inspection(values[0], names[0])
    from tensorlens.results.comparison.items import compare

    return compare(*values) if values else session_map()


@session.unchanging()
def page(results: Sequence[Result], path: str | os.PathLike[str] | None, budget: float) -> str:
    from tensorlens.hosts.export import standalone, write

    text = standalone(results, budget, assets.read("views.js"))
    if path is not None:
        write(Path(path), text)
    return text


@session.unchanging()
def bundle(result: Result, source: Answerer | None = None) -> Bundle:
    """Return the output's forms by MIME type, and any metadata. The view asks `source` for more."""
    shell = session.shell()
    formatter = shell and shell.display_formatter
    if formatter and "text/html" not in formatter.active_types:
        return {"text/plain": result.summary}
    shown = result._steady()
    if not assets.is_built() or _is_unattended(shell):
        return forms(shown)
    from tensorlens.hosts.widget import ResultWidget

    widget = ResultWidget(shown, source or hold(result))
    metadata = widget.metadata()
    return (widget.forms(shown), metadata) if metadata else widget.forms(shown)


def _is_unattended(shell: object) -> bool:
    """Whether a program such as nbconvert or papermill runs the cell, with no browser behind it.

    It would save a widget's state, and nbconvert would then write the widget in place of the
    HTML: a blank space wherever its scripts cannot be fetched. Voila has a browser after all.
    """
    request = getattr(shell, "parent_header", None) or {}
    takes_input = request.get("content", {}).get("allow_stdin", True)
    return not takes_input and "VOILA_KERNEL_ID" not in os.environ


def show(result: Result, source: Answerer | None = None) -> None:
    """Display a result without putting it into `Out`."""
    from IPython.display import display

    found = bundle(result, source)
    data, metadata = found if isinstance(found, tuple) else (found, None)
    display(data, metadata=metadata, raw=True)


def set_auto(shell: InteractiveShell, on: bool) -> None:
    """Show any array that ends a cell in the inspector, through IPython's formatters."""
    # Registered for `object`, which every other formatter outranks, so no library need be named.
    assert shell.display_formatter is not None
    formatter = shell.display_formatter.mimebundle_formatter
    if on:
        formatter.for_type(object, _format)
    elif formatter.type_printers.get(object) is _format:
        formatter.pop(object)


def _format(x: object) -> object:
    from IPython.utils.dir2 import get_real_method

    if find(x) is not None:
        return bundle(inspection(x))
    own = get_real_method(x, "_repr_mimebundle_")
    return own(include=None, exclude=None) if own else None


def _widget(result: Result) -> DOMWidget:
    from tensorlens.hosts.widget import ResultWidget

    return ResultWidget(result, hold(result), is_own=True)


Result._host = Host(page, _widget, bundle)
