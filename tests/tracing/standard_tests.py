"""Run the standard library's own tests as a user's code: plainly, and then watched."""

import importlib.util
import shutil
import sys
import unittest
import warnings
from pathlib import Path

import tensorlens as tl


def source_of(name):
    """Return the file of a module such as `test_heapq`, or None where tests are not installed."""
    file = Path(unittest.__file__).parent.parent / "test" / f"{name}.py"
    return file if file.exists() else None


def cases_of(name, folder):
    """Import a copy, since code in the standard library's folder is never rewritten."""
    spec = importlib.util.spec_from_file_location(
        f"copied_{name}", shutil.copy(source_of(name), folder)
    )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    loader = unittest.TestLoader()
    kinds = [x for x in vars(module).values() if isinstance(x, type)]
    return [
        (kind, method)
        for kind in kinds
        if issubclass(kind, unittest.TestCase) and kind.__module__ == spec.name
        for method in loader.getTestCaseNames(kind)
    ]


def failure(kind, method, watch):
    """Return the traceback of one test's failure under `watch`, or None."""
    case, result = kind(method), unittest.TestResult()
    body = getattr(case, method)
    setattr(case, method, lambda: watch(body))
    vars(getattr(case, method)).update(getattr(body, "__dict__", {}))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        unittest.TestSuite([case]).run(result)
    return next((text for _, text in result.errors + result.failures), None)


WATCHERS = {"audit": lambda body: tl.audit(body).value, "track": lambda body: tl.track(body)()}
