"""An IPython shell in this process, for the `shell` fixture."""

import sys
from contextlib import contextmanager

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config


class Shell(InteractiveShell):
    def run(self, code):
        """Run a cell, raise what it raised, and return its displays as MIME type -> content."""
        with capture_output() as captured:
            self.run_cell(code, store_history=True).raise_error()
        return [output.data for output in captured.outputs]


@contextmanager
def running_shell():
    main = sys.modules["__main__"]
    shell = Shell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    try:
        shell.run("%load_ext tensorlens")
        yield shell
    finally:
        shell.reset()
        Shell.clear_instance()
        sys.modules["__main__"] = main
