"""Whose code a file holds, and which of the user's lines is running."""

from __future__ import annotations

import linecache
import re
import sys
import sysconfig
from enum import Enum, auto
from functools import cache, lru_cache
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType

from tensorlens.arrays import registry
from tensorlens.core.faults import PACKAGE
from tensorlens.operations.calls import Site

NOWHERE = Site("", 0)

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_CELL_FILE = re.compile(r"ipython-input-|ipykernel_\d+\W\d+\.py$")


class Author(Enum):
    USER = auto()
    THIRD_PARTY = auto()  # can be the culprit, but is not rewritten
    LIBRARY = auto()  # Python itself and the array libraries
    TENSORLENS = auto()


def is_array_library(module: str) -> bool:
    return _is_array_package(module.partition(".")[0], len(sys.modules))


@lru_cache(maxsize=1024)
def _is_array_package(package: str, modules: int) -> bool:
    """The answer holds until more `modules` have been imported."""
    return any(package in each.packages for each in registry.imported().values())


def is_routine(value: object) -> bool:
    """Cython and scipy's FFTs have their own types of function."""
    is_foreign = str(type(value).__module__).startswith(("_cython", "uarray"))
    return is_foreign or registry.is_a(value, (FunctionType, BuiltinFunctionType))


def package_of(value: object) -> str:
    is_defined = is_routine(value) or registry.is_a(value, type)
    return str(getattr(value if is_defined else type(value), "__module__", "")).partition(".")[0]


def family_of(value: object) -> object:
    """A library's objects hand values to each other. The array libraries have too many for that."""
    package = package_of(value)
    return type(value) if is_array_library(package) else package


@cache
def installed_package(file: str) -> str | None:
    """Return the name of the installed top-level package that holds the file."""
    parts = Path(file).parts
    folders = [i for i, part in enumerate(parts[:-1]) if part in _INSTALL_FOLDERS]
    return parts[folders[-1] + 1] if folders else None


@cache
def author_of(file: str) -> Author:
    path = Path(file)
    if path.is_relative_to(PACKAGE):
        return Author.TENSORLENS
    if package := installed_package(file):
        return Author.LIBRARY if is_array_library(package) else Author.THIRD_PARTY
    generated = file.startswith(("<frozen ", "<__array_function__", "<eval_with_key>"))
    if generated or path.is_relative_to(sysconfig.get_path("stdlib")):
        return Author.LIBRARY
    return Author.USER


def author_of_class(module: object) -> Author:
    """Return the author of a class or a module, given the module's name."""
    name = module if type(module) is str else ""
    for each in (name, name.partition(".")[0]):
        if type(file := getattr(sys.modules.get(each), "__dict__", {}).get("__file__")) is str:
            return author_of(file)
    is_built_in = name in sys.builtin_module_names or name.startswith("_cython")
    return Author.LIBRARY if is_built_in else Author.USER


@cache
def _can_be_blamed(file: str) -> bool:
    return author_of(file) in (Author.USER, Author.THIRD_PARTY)


def user_frame(frame: FrameType | None) -> FrameType | None:
    """Return the innermost frame, from this one outwards, that is outside the array libraries."""
    while frame is not None:
        file = frame.f_code.co_filename
        if _can_be_blamed(file) and not (file == "<string>" and is_generated(frame)):
            break
        frame = frame.f_back
    return frame


def is_generated(frame: FrameType) -> bool:
    """Whether an array library made this code from a string, as MXNet does its operators."""
    if frame.f_code.co_filename != "<string>":
        return False
    return is_array_library(str(frame.f_globals.get("__name__")))


def site_of(frame: FrameType | None) -> Site:
    return Site(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_lasti) if frame else NOWHERE


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> set[str]:
    """Return the global names and attributes that the code uses, or names in a string."""
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    quoted = (each for each in code.co_consts if type(each) is str and each.isidentifier())
    return set(code.co_names).union(quoted, *inner)


def file_label(file: str) -> str:
    """Name a file without its folders. A notebook cell goes by its number."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell and hasattr(shell.compile, "format_code_name"):
        cell = shell.compile.format_code_name(file)
        return f"cell {cell[1].removeprefix('In')}" if cell else Path(file).name
    if not (shell and _CELL_FILE.search(file)):
        return Path(file).name
    # Before IPython 8.7, as in Colab, only the history knows the number.
    source, history = "".join(linecache.getlines(file)).strip(), shell.history_manager
    numbers = [
        n for n, cell in enumerate(history.input_hist_parsed) if n and cell.strip() == source
    ]
    return f"cell [{numbers[-1]}]" if numbers else "a cell"


def source_of(site: Site) -> str:
    return linecache.getline(site.file, site.line).strip()
