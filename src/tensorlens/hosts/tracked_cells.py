"""`%tensorlens --track on`: IPython runs each cell as usual, from a rewritten tree."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell

from tensorlens.core.undo import Shelter
from tensorlens.hosts.tracking import tracking
from tensorlens.tracing.cells import drop_temporaries
from tensorlens.tracing.probe import Probe
from tensorlens.tracing.rewrite import Rewriter
from tensorlens.tracing.run import Watching


def set_tracking(shell: InteractiveShell, on: bool) -> None:
    """An AST transformer would not do: it cannot put probes among the code's constants."""
    runner = vars(shell).get("run_ast_nodes")
    if on and not isinstance(runner, _Runner):
        vars(shell)["run_ast_nodes"] = _Runner(shell)
    elif not on and isinstance(runner, _Runner):
        _restore(shell, "run_ast_nodes", runner.replaced)


def is_tracking(shell: InteractiveShell) -> bool:
    return isinstance(vars(shell).get("run_ast_nodes"), _Runner)


def _restore(shell: InteractiveShell, name: str, replaced: object) -> None:
    if replaced is None:
        delattr(shell, name)
    else:
        setattr(shell, name, replaced)


class _Runner:
    def __init__(self, shell: InteractiveShell) -> None:
        self.replaced = vars(shell).get("run_ast_nodes")  # another extension's
        self._shell, self._run = shell, shell.run_ast_nodes

    async def __call__(
        self, nodelist: list[ast.stmt], cell_name: str, *, compiler: CachingCompiler, **options: Any
    ) -> object:
        rewriter = Rewriter(cell_name, Probe)
        nodes, binding = rewriter.block(nodelist), _Binding(compiler, rewriter)
        span = tracking()
        try:
            with Shelter(), span, self._explaining(span):
                return await self._run(nodes, cell_name, compiler=binding, **options)
        finally:
            if span.is_outermost:  # an outer cell may still need its own
                drop_temporaries(self._shell.user_ns)

    @contextmanager
    def _explaining(self, span: Watching) -> Iterator[None]:
        """IPython shows an error before the run ends, so its note is added just before that."""
        shell = self._shell
        replaced, show = vars(shell).get("showtraceback"), shell.showtraceback

        def showtraceback(*args: Any, **kwargs: Any) -> object:
            if (error := sys.exception()) is not None:
                span.raised(error)
            return show(*args, **kwargs)

        vars(shell)["showtraceback"] = showtraceback
        try:
            yield
        finally:
            _restore(shell, "showtraceback", replaced)


class _Binding:
    """The shell's compiler, followed by putting the probes in."""

    def __init__(self, compiler: CachingCompiler, rewriter: Rewriter) -> None:
        self._compiler, self._rewriter = compiler, rewriter

    def __call__(self, *args: Any, **kwargs: Any) -> CodeType:
        return self._rewriter.bind(self._compiler(*args, **kwargs))

    def __getattr__(self, name: str) -> object:
        return getattr(self._compiler, name)
