"""Users' problems with their right answers, one module for each subject.

A case is a public function without arguments. Its return annotation names its kind, which decides
the test that runs it. A docstring may name the public report that it is modelled on, and a comment
in quotes the forum question that the cases below it rebuild with made-up data.
"""

import importlib
import inspect
from pathlib import Path

from tests.cases.kinds import KINDS

_WITHOUT_CASES = {"__init__", "common", "formulas", "kinds", "models"}


def builders(*kinds, mxnet=False):
    """Return name -> builder for the cases of the given kinds: MXNet's, or all the others."""
    found = {}
    for subject in sorted(
        {path.stem for path in Path(__file__).parent.glob("*.py")} - _WITHOUT_CASES
    ):
        if subject.startswith("gluon") != mxnet:
            continue
        module = importlib.import_module(f"{__name__}.{subject}")
        for case, build in vars(module).items():
            if inspect.isfunction(build) and build.__module__ == module.__name__ and case[0] != "_":
                kind = build.__annotations__.get("return")
                if kind not in KINDS:
                    raise TypeError(
                        f"no test would run {subject}.{case}: annotate it with its kind"
                    )
                if kind in kinds:
                    found[f"{subject}.{case}"] = build
    return found
