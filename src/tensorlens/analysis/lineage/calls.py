"""What the user wrote at a step: which call, with a dtype or without, and its operands' text."""

from __future__ import annotations

import ast
import itertools
import linecache
import re
import sys
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from tensorlens.analysis.lineage.libraries import is_dtype
from tensorlens.operations.calls import Call
from tensorlens.operations.kinds import plain_name
from tensorlens.tracing.sites import source_of, user_frame

_CONVERSIONS = frozenset(
    "to type type_as astype float double half bfloat16 cfloat cdouble long int short char byte "
    "bool cpu cuda xpu complex as_in_context as_in_ctx copyto".split()
)
_WRITTEN_CONVERSION = re.compile(rf"\.({'|'.join(_CONVERSIONS)})\(")
_TYPED_CONSTRUCTOR = re.compile(r"[A-Z]\w+Tensor")
_LONGEST_TEXT = 60


def call_name(operation: Call) -> str:
    """Return the name of the user's own call; empty for a layer, or in code that is not theirs."""
    call = operation.call
    return str(getattr(call.func, "__name__", "")) if isinstance(call, partial) else ""


def step_name(operation: Call) -> str:
    """Name a conversion as the user did (`half`, `Tensor`), and any other step as its library."""
    name, called = plain_name(operation.name), call_name(operation)
    is_conversion = name in ("to", "tensor") and not operation.backward
    return (
        called if is_conversion and (called in _CONVERSIONS or "tensor" in called.lower()) else name
    )


def names_a_dtype(operation: Call) -> bool:
    call = operation.call
    args, kwargs = (
        (call.args, call.keywords) if isinstance(call, partial) else ((), operation.kwargs)
    )
    return kwargs.get("dtype") is not None or any(map(is_dtype, args))


def was_requested(operation: Call) -> bool:
    """Whether the code names this conversion, rather than leaving it to the library."""
    if not isinstance(operation.call, partial):
        if plain_name(operation.name) != "to":
            return names_a_dtype(operation)
        return not operation.autocast or bool(_WRITTEN_CONVERSION.search(source_of(operation.site)))
    name = call_name(operation)
    is_named = name in _CONVERSIONS or operation.name == "astype"
    return is_named or bool(_TYPED_CONSTRUCTOR.fullmatch(name)) or names_a_dtype(operation)


def operand_text(operation: Call, operand: Any) -> str:
    """Return an operand of the step under way as the user wrote it, or nothing.

    It comes from the source, since reading a frame's variables would keep them alive.
    """
    call, frame = operation.call, user_frame(sys._getframe())
    if not isinstance(call, partial) or frame is None:
        return ""
    owner, texts = _written(frame.f_code, frame.f_code.co_filename, frame.f_lasti)
    if getattr(call.func, "__self__", None) is operand:
        return owner
    pairs = zip(call.args, texts, strict=True) if len(texts) == len(call.args) else ()
    return next((text for given, text in pairs if given is operand), "")


@lru_cache(maxsize=1024)
def _written(code: CodeType, file: str, instruction: int) -> tuple[str, list[str]]:
    """Return the owner and the positional operands of the expression at an instruction."""
    try:
        node: Any = ast.parse(f"({text_at(code, instruction)})", mode="eval").body
    except (SyntaxError, ValueError):
        return "", []
    owner, operands = None, []
    if isinstance(node, ast.BinOp):
        operands = [node.left, node.right]
    elif isinstance(node, ast.Call) and not any(isinstance(x, ast.Starred) for x in node.args):
        owner, operands = getattr(node.func, "value", None), node.args
    texts = [ast.unparse(each) if each else "" for each in (owner, *operands)]
    texts = [text if len(text) <= _LONGEST_TEXT else "" for text in texts]
    return texts[0], texts[1:]


def text_at(code: CodeType, instruction: int) -> str:
    """Return the source of the expression that an instruction belongs to."""
    spans = itertools.islice(code.co_positions(), instruction // 2, None)
    first, last, start, stop = next(spans, (None,) * 4)
    lines = [x.encode() for x in linecache.getlines(code.co_filename)[(first or 1) - 1 : last or 0]]
    if not lines:
        return ""
    lines[-1] = lines[-1][:stop]
    lines[0] = lines[0][start:]
    return b"".join(lines).decode(errors="replace")
