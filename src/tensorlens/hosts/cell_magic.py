"""The `%%tensorlens` magic: run a cell as usual, then show its audit."""

from __future__ import annotations

from typing import Any

from IPython.display import display

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.report import audit_cell
from tensorlens.hosts.progress import progress
from tensorlens.results.audit.result import Audit
from tensorlens.tracing.cells import Cell


def run_cell(shell: Any, body: str) -> tuple[Audit, BaseException | None]:
    """Run the cell in the user's namespace. Return its audit, and what it raised."""
    # The comment stands for the magic's own line, so that line numbers are the editor's.
    source = f"# %%tensorlens\n{shell.transform_cell(body)}"
    file = shell.compile.cache(source, shell.execution_count - 1, raw_code=source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    cell = Cell(tree, file, shell.user_ns, shell.compile.flags)
    with progress() as on_step:
        report = audit_cell(Auditor(on_step), cell)
    if cell.last_value is not None and not body.rstrip().endswith(";"):
        display(cell.last_value)
    return Audit(report, type(cell.error).__name__ if cell.error else ""), cell.error
