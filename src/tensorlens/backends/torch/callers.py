"""Which of torch's functions was called. The dispatcher hears only `addmm`, and not `linear`."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from tensorlens.arrays.registry import is_a
from tensorlens.tracing.sites import Author, author_of, is_routine

_NAMESPACES = (torch, torch.nn.functional, torch.Tensor, torch.linalg, torch.special, torch.fft)


def called_function(operator: str) -> str:
    """Name the outermost public function under way, within the innermost layer or user's line."""
    frame: FrameType | None = sys._getframe()
    name = ""
    while frame is not None:
        author = author_of(frame.f_code.co_filename)
        if author is not Author.TENSORLENS:
            name = _public_name(frame, operator) or name
            if author is not Author.LIBRARY or frame.f_code.co_name == "forward":
                break
        frame = frame.f_back
    return name


def _public_name(frame: FrameType, operator: str) -> str:
    """A spelling proves nothing, as `self.relu = F.gelu` shows, so globals are looked up."""
    match _expression(frame.f_code, frame.f_lasti):
        case ast.BinOp(op=ast.MatMult()):
            return "matmul"
        case ast.Call(ast.Name(name) | ast.Attribute(_, name) as callee):
            if (found := _global(callee, frame)) is not None:
                names = name, found.__name__ if is_routine(found) else ""
                return next((x for x in names if _is_operation(x) and _is_named(found, x)), "")
            if name.removesuffix("_") == operator:  # a method, or a variable, that it bears out
                return operator
    return ""


def _global(node: ast.expr, frame: FrameType) -> Any:
    """Follow a dotted name through modules. Reading a frame's locals would keep them alive."""
    match node:
        case ast.Name(name):
            code = frame.f_code
            is_local = name in code.co_varnames + code.co_cellvars + code.co_freevars
            return None if is_local else frame.f_globals.get(name)
        case ast.Attribute(owner, name):
            found = _global(owner, frame)
            if found is torch.Tensor or is_a(found, ModuleType):
                return _look_up(found, name)
    return None


@lru_cache(maxsize=4096)
def _expression(code: CodeType, instruction: int) -> ast.expr | None:
    """Read it off the source, since a function that is written in C has no frame."""
    first, last, start, end = next(islice(code.co_positions(), instruction // 2, None))
    if first is None or last is None or start is None:
        return None
    lines = [linecache.getline(code.co_filename, n).encode() for n in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    try:
        return ast.parse(b"(" + b"".join(lines)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):  # a statement, or source that has changed since
        return None


def _is_operation(name: str) -> bool:
    if "torch_function" in name:  # under `set_default_device`, every call passes through these
        return False
    # What ends in "forward" or "backward" stands for a layer or a pass, and not for an operation.
    return name.islower() and not name.startswith("_") and not name.endswith("ward")


def _is_named(function: object, name: str) -> bool:
    return any(_look_up(each, name) is function for each in _NAMESPACES)


def _look_up(namespace: object, name: str) -> object:
    """torch imports a submodule when it is asked for one."""
    return (
        getattr(namespace, name, None) if namespace is torch.Tensor else vars(namespace).get(name)
    )
