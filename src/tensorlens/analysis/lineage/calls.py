"""What the user wrote at a step: which call, with a dtype or without, and its operands' text."""

from __future__ import annotations

import ast
import itertools
import linecache
import re
import sys
from functools import lru_cache
from types import CodeType
from typing import Any

from tensorlens.arrays.backend import Intent
from tensorlens.arrays.registry import engines
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import Kind, Trait
from tensorlens.tracing.sites import source_of, user_frame

_LONGEST_TEXT = 60


def call_name(call: Call) -> str:
    """Return the name of the user's own call; empty for a layer, or in code that is not theirs."""
    return str(getattr(call.written.func, "__name__", "")) if call.written else ""


def intent_of(name: str) -> Intent | None:
    return next((intent for each in engines() if (intent := each.intent(name))), None)


def step_name(call: Call) -> str:
    """Name a conversion as the user did (`half`, `Tensor`), and any other step as its library."""
    operator, called = call.operator, call_name(call)
    is_conversion = operator.kind is Kind.CAST and not operator.has(Trait.TO_PYTHON)
    return called if is_conversion and not call.backward and intent_of(called) else operator.name


def names_a_dtype(call: Call) -> bool:
    written = call.written
    args = (written.func, *written.args) if written else ()
    kwargs = written.keywords if written else call.kwargs
    is_dtype = any(each.is_dtype(value) for each in engines() for value in args)
    return is_dtype or kwargs.get("dtype") is not None


def was_requested(call: Call) -> bool:
    """Whether the code names this conversion, rather than leaving it to the library."""
    if call.written or not call.operator.has(Trait.CONVERTS):
        return intent_of(call_name(call)) is Intent.CONVERT or names_a_dtype(call)
    methods = re.findall(r"\.(\w+)\(", source_of(call.site)) if call.autocast else ()
    return not call.autocast or Intent.CONVERT in map(intent_of, methods)


def operand_text(call: Call, operand: object) -> str:
    """Return an operand of the step under way as the user wrote it, or nothing.

    It comes from the source, since reading a frame's variables would keep them alive.
    """
    written, frame = call.written, user_frame(sys._getframe())
    if written is None or frame is None:
        return ""
    owner, texts = _written(frame.f_code, frame.f_code.co_filename, frame.f_lasti)
    if getattr(written.func, "__self__", None) is operand:
        return owner
    pairs = zip(written.args, texts, strict=True) if len(texts) == len(written.args) else ()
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
