"""The `%%tensorlens` magic: run a cell as usual, then show its audit."""

from __future__ import annotations

import ast
import inspect
import linecache

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.report import audit_cell
from tensorlens.analysis.lineage.held import hold
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.repair.search import find_repair
from tensorlens.analysis.repair.trials import CellSubject
from tensorlens.arrays.containers import arrays_within
from tensorlens.hosts.progress import showing_progress
from tensorlens.hosts.session import REACH
from tensorlens.hosts.tracking import auditing
from tensorlens.results.audit.result import Audit
from tensorlens.results.lineage.result import Lineage, Lineages
from tensorlens.results.repair.result import Repair
from tensorlens.tracing.cells import Cell


def _parsed(shell: InteractiveShell, body: str) -> tuple[str, ast.Module]:
    # The comment stands for the magic's own line, so that line numbers are the editor's.
    source = f"# %%tensorlens\n{shell.transform_cell(body)}"
    file = shell.compile.cache(source, shell.execution_count - 1, raw_code=source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    flags = shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if compile(tree, file, "exec", flags, dont_inherit=True).co_flags & inspect.CO_COROUTINE:
        raise UsageError(
            "%%tensorlens cannot run a top-level await, so the cell was not run. Await in the cell "
            "before, or record lineage with %tensorlens --track on, where await works."
        )
    return file, tree


def repair_cell(shell: InteractiveShell, body: str) -> Repair:
    """Try changes, each from the same start. Then run the cell as it is, once and for good."""
    file, tree = _parsed(shell, body)
    subject = CellSubject(
        file, "".join(linecache.getlines(file)), shell.user_ns, shell.compile.flags
    )
    with showing_progress(), capture_output(stdout=False, stderr=False):
        repair = Repair(find_repair(subject), None, file)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, file, "exec", shell.compile.flags, dont_inherit=True), shell.user_ns)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), file, "eval"), shell.user_ns)
        if value is not None and not body.rstrip().endswith(";"):
            display(value)
    return repair


def run_cell(shell: InteractiveShell, body: str) -> tuple[Audit, Lineages, BaseException | None]:
    """Run the cell in the user's namespace. Return its audit and lineages, and what it raised."""
    file, tree = _parsed(shell, body)
    cell = Cell(tree, file, shell.user_ns, shell.compile.flags)
    with auditing(record=True):
        report = audit_cell(Auditor(), cell)
    if cell.last_value is not None and not body.rstrip().endswith(";"):
        display(cell.last_value)
    audit = Audit(report, type(cell.error).__name__ if cell.error else "")
    return audit, _lineages(cell.assigned()), cell.error


def _lineages(assigned: dict[str, object]) -> Lineages:
    """Return the histories in which something happened."""
    items = {}
    for name, value in assigned.items():
        for path, array in arrays_within(name, value, REACH)[0].items():
            if (held := hold(array.raw)) and (trail := STORE.find(held)) and trail.changes:
                items[path] = Lineage(array, path, scan=False)
    return Lineages(items)
