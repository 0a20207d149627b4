"""The `%tensorlens` magics, and the flags that lead their lines."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import IPython
from IPython.core import magic
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from tensorlens.hosts.kernel import KERNEL

if TYPE_CHECKING:
    from tensorlens.results.base import Answerer, Result

RESULT_FLAGS = ("as", "html", "budget")
_FLAG = re.compile(r"\s*--([A-Za-z][\w-]*)(?=[\s=]|$)")
_VALUE = re.compile(r"""(?:=|\s+)(?:"([^"]+)"|'([^']+)'|((?!--)\S+))(?=\s|$)""")
_NUMBER = re.compile(r"\d+(_\d+)*(\.\d*)?([eE]\d+)?")
_MEMBERS = re.compile("(named_)?(parameters|buffers|children|modules)")

# For each flag that takes a value: what must follow it, in words, and the test for that.
_SHOWS_NOTES = (8, 14)
_EXPECTS: dict[str, tuple[str, Callable[[str], bool]]] = {
    "as": ("a variable name", lambda value: value.isidentifier() and not keyword.iskeyword(value)),
    "html": ("a file name", bool),
    "budget": ("a number of bytes, such as 64e6", lambda value: bool(_NUMBER.fullmatch(value))),
    "track": ("on or off", lambda value: value in ("on", "off")),
    "auto": ("on or off", lambda value: value in ("on", "off")),
}


def register(shell: InteractiveShell) -> None:
    shell.register_magics(TensorlensMagics)
    KERNEL.watch(shell)
    finishers = shell.events.callbacks["post_run_cell"]
    if IPython.version_info < _SHOWS_NOTES and _print_notes not in finishers:
        shell.events.register("post_run_cell", _print_notes)


def _print_notes(result: object) -> None:
    """Colab's IPython leaves an error's notes out of its traceback."""
    for note in getattr(getattr(result, "error_in_exec", None), "__notes__", ()):
        if str(note).startswith("tensorlens: "):
            print(note)


def present(
    shell: InteractiveShell,
    result: Result,
    flags: Mapping[str, str],
    source: Answerer | None = None,
) -> None:
    """Show a result, and do with it what `--as` and `--html` ask."""
    from tensorlens.hosts.display import show
    from tensorlens.results.base import BUDGET

    if "as" in flags:
        shell.user_ns[flags["as"]] = result
    show(result, source)
    if "html" in flags:
        budget = float(flags.get("budget", BUDGET))
        try:
            result.to_html(flags["html"], budget=budget)
        except OSError as error:
            raise UsageError(f"cannot write {flags['html']}: {error.strerror}.") from None


@magic.magics_class
class TensorlensMagics(magic.Magics):
    shell: InteractiveShell

    @magic.no_var_expand
    @magic.needs_local_scope
    @magic.line_magic("tensorlens")  # type: ignore[arg-type]
    def line(self, line: str, local_ns: dict[str, object] | None = None) -> None:
        """Look at arrays exactly.

        %tensorlens x[0].T           inspect any expression: an array, a dict, a list or a model
        %tensorlens a, b             compare; a third expression is the reference
        %tensorlens                  every array in the namespace, with the memory map
        %tensorlens --track on|off   record dtype lineage in every later cell
        %tensorlens --auto on|off    show any array that ends a cell in the inspector
        %tensorlens --html FILE ...  also write the result to FILE; --budget BYTES sets its room
        %tensorlens --as r ...       also bind the result object to r
        """
        # Imported on first use, so that registering the magic costs nothing.
        from tensorlens.hosts.display import result_for, set_auto
        from tensorlens.hosts.holding import Displayed
        from tensorlens.hosts.paths import roots

        shell = self.shell
        flags, code = parse_flags(line, (*RESULT_FLAGS, "auto", "track"))
        expressions = _expressions(code)
        if "auto" in flags:
            set_auto(shell, flags["auto"] == "on")
        if "track" in flags:
            from tensorlens.hosts.tracked_cells import set_tracking

            set_tracking(shell, flags["track"] == "on")
        if flags and not expressions and flags.keys().isdisjoint(RESULT_FLAGS):
            return
        local = {} if local_ns is None or local_ns is shell.user_ns else local_ns
        # One namespace, or a comprehension in the expression would not see the local variables.
        scope = {**shell.user_ns, **local} if local else shell.user_ns
        texts = [text for text, _ in expressions]
        values = [eval(compile(f"({text})", "<tensorlens>", "eval"), scope) for text in texts]
        values = list(map(_showable, values, expressions))
        make = partial(result_for, texts)
        try:
            result = make(*values)
        except TypeError as error:  # a traceback through our frames would say no more
            raise UsageError(str(error)) from None
        nodes = [None if roots(node) & local.keys() else node for _, node in expressions]
        operands = list(zip(values, nodes, strict=True))
        present(shell, result, flags, Displayed(result, make, operands))

    @magic.no_var_expand
    @magic.cell_magic("tensorlens")  # type: ignore[arg-type]
    def cell(self, line: str, body: str) -> None:
        """Run the cell as usual, then show which of its digits are right, and how dtypes changed.

        %%tensorlens --html FILE     also write the audit to FILE
        %%tensorlens --as r          also bind the audit to r
        %%tensorlens --repair        show a change to the cell that makes its audit ok
        """
        from tensorlens.hosts.cell_magic import repair_cell, run_cell

        flags, rest = parse_flags(line, (*RESULT_FLAGS, "repair"))
        if rest:
            raise UsageError(f"%%tensorlens takes only flags. Move {rest!r} into the cell.")
        if "repair" in flags:
            present(self.shell, repair_cell(self.shell, body), flags)
            return
        audit, lineages, error = run_cell(self.shell, body)
        present(self.shell, audit, flags)
        if lineages.items:
            present(self.shell, lineages, {})
        if error is not None:
            raise error


def _showable(value: object, expression: tuple[str, ast.expr]) -> object:
    text, node = expression
    if value is None and isinstance(node, ast.Attribute) and node.attr == "grad":
        raise UsageError(f"{text} is None: no gradient has been stored there, or it was cleared.")
    if not isinstance(value, Iterator):
        return value
    # Only a generator that this line has made, and that is known to end.
    if not (isinstance(node, ast.Call) and _MEMBERS.fullmatch(getattr(node.func, "attr", ""))):
        raise UsageError(f"{text} is an iterator, which looking would use up. Write: list({text})")
    return dict(value) if "named_" in ast.unparse(node.func).rpartition(".")[2] else list(value)


def parse_flags(line: str, allowed: Collection[str]) -> tuple[dict[str, str], str]:
    """Split a line into its leading flags and the rest. `-a` is not a flag, but an expression."""
    flags: dict[str, str] = {}
    while flag := _FLAG.match(line):
        name = flag[1]
        if name not in allowed:
            known = ", ".join(f"--{known}" for known in allowed)
            raise UsageError(f"unknown flag --{name}. The flags here are {known}.")
        if name not in _EXPECTS:
            flags[name], line = "", line[flag.end() :]
            continue
        expected, accepts = _EXPECTS[name]
        found = _VALUE.match(line, flag.end())
        value = (found[1] or found[2] or found[3]) if found else ""
        if not found or not accepts(value):
            given = f", not {value!r}" if value else ""
            raise UsageError(f"--{name} must be followed by {expected}{given}.")
        flags[name], line = value, line[found.end() :]
    if "budget" in flags and "html" not in flags:
        raise UsageError("--budget is the room for arrays in a page, so it needs --html FILE.")
    return flags, line.strip()


def _expressions(code: str) -> list[tuple[str, ast.expr]]:
    """Split at bare commas, by reading the line as the arguments of a call."""
    call = f"f({code}\n)"
    try:
        tree = ast.parse(call, mode="eval").body
    except SyntaxError as error:
        raise UsageError(f"cannot read {code!r} as an expression: {error.msg}.") from None
    if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name) or tree.keywords:
        raise UsageError(f"cannot read {code!r} as expressions. Write: %tensorlens a, b, reference")
    if len(tree.args) > 3 or any(isinstance(node, ast.Starred) for node in tree.args):
        raise UsageError(
            "give one expression to inspect, two to compare, or two and a reference. "
            f"To inspect several together, write ({code})."
        )
    return [(ast.get_source_segment(call, node) or "", node) for node in tree.args]
