"""Run the standard library's own tests as a user's code: plainly, and then watched."""

import contextlib
import importlib.util
import io
import operator
import shutil
import sys
import unittest
import warnings
from pathlib import Path

import tensorlens as tl

WATCHERS = {"audit": lambda body: tl.audit(body).value, "track": lambda body: tl.track(body)()}
# A watched step takes a hundred times as long, so a test with more is left out.
MOST_CALLS = 20_000


class TooLong(KeyboardInterrupt):
    """Of all exceptions, unittest lets only this kind through."""


def source_of(name):
    """Return the file that tests a subject such as `heapq`; None where tests are not installed."""
    file = Path(unittest.__file__).parent.parent / "test" / f"test_{name}.py"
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
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        unittest.TestSuite([case]).run(result)
    return next((text for _, text in result.errors + result.failures + result.skipped), None)


def _briefly(body):
    count = 0

    def profile(*_):
        nonlocal count
        if (count := count + 1) > MOST_CALLS:
            raise TooLong

    try:
        sys.setprofile(profile)
        operator.call(body)
    finally:
        sys.setprofile(None)
    if count > MOST_CALLS:  # the test has caught it
        raise TooLong


def outcomes(name, folder):
    """Yield each short test that passes unwatched, with its first failure when watched, or None."""
    for kind, method in cases_of(name, folder):
        with contextlib.suppress(TooLong):
            if failure(kind, method, _briefly) is None:
                failures = (failure(kind, method, watch) for watch in WATCHERS.values())
                yield f"{name}.{kind.__name__}.{method}", next(filter(None, failures), None)
