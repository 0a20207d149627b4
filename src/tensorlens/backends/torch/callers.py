"""Which of torch's functions was called. The dispatcher hears only `addmm`, and not `linear`."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

import torch

from tensorlens.tracing.sites import Author, author_of

_NAMESPACES = (torch, torch.nn.functional, torch.Tensor, torch.linalg, torch.special, torch.fft)


def called_function() -> str:
    """Name the outermost public function under way, within the innermost layer or user's line."""
    frame: FrameType | None = sys._getframe()
    name = ""
    while frame is not None:
        author = author_of(frame.f_code.co_filename)
        if author is not Author.TENSORLENS:
            name = _callee(frame.f_code, frame.f_lasti) or name
            if author is not Author.LIBRARY or frame.f_code.co_name == "forward":
                break
        frame = frame.f_back
    return name


@lru_cache(maxsize=4096)
def _callee(code: CodeType, instruction: int) -> str:
    """Read it off the source, since a function that is written in C has no frame."""
    first, last, start, end = next(islice(code.co_positions(), instruction // 2, None))
    if first is None or last is None or start is None:
        return ""
    lines = [linecache.getline(code.co_filename, n).encode() for n in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    try:
        node = ast.parse(b"(" + b"".join(lines)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):  # a statement, or source that has changed since
        return ""
    match node:
        case ast.BinOp(op=ast.MatMult()):
            return "matmul"
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if _is_public(name):
            return name
    return ""


def _is_public(name: str) -> bool:
    # What ends in "forward" or "backward" stands for a layer or a pass, and not for an operation.
    is_operation = name.islower() and not name.startswith("_") and not name.endswith("ward")
    if "torch_function" in name:  # under `set_default_device`, every call passes through these
        return False
    return is_operation and any(callable(_look_up(each, name)) for each in _NAMESPACES)


def _look_up(namespace: object, name: str) -> object:
    """torch imports a submodule when it is asked for one."""
    return (
        getattr(namespace, name, None) if namespace is torch.Tensor else vars(namespace).get(name)
    )
