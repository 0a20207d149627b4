"""Users' problems with their right answers. A case is a public function without arguments."""

import importlib
import inspect


def builders(*modules):
    """Return name -> builder for the cases of the given modules."""
    found = {}
    for name in modules:
        module = importlib.import_module(f"tests.cases.{name}")
        for case, build in vars(module).items():
            if inspect.isfunction(build) and build.__module__ == module.__name__ and case[0] != "_":
                found[f"{name}.{case}"] = build
    return found
