"""Which function of the table a call in the source is, judging by the object that it names."""

from __future__ import annotations

import ast
import builtins
import inspect
import sys
from types import FunctionType, ModuleType

from tensorlens.analysis.forms.terms import FALSE, NONE, ONE, REDUCTIONS, Term, called, const, neg
from tensorlens.arrays.registry import is_a, model_members
from tensorlens.operations.entry import Kind
from tensorlens.operations.table import OPERATIONS
from tensorlens.tracing.definitions import Definition
from tensorlens.tracing.sites import Author, author_of, is_array_library, package_of

MISSING = object()

_ALIASES = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "true_divide": "divide", "pow": "power",
    "neg": "negative", "dot": "matmul", "mm": "matmul", "inv": "inverse", "t": "T",
    "transpose": "T", "absolute": "abs", "fabs": "abs", "expit": "sigmoid", "len": "count",
    "size": "count", "numel": "count", "unsqueeze": "keep_axis", "expand_dims": "keep_axis",
    "reshape": "keep_axis", "view": "keep_axis", "amax": "max",
}  # fmt: skip
# How many operands each takes, and then its options with their defaults.
_REDUCTION = 1, {"axis": NONE, "keepdims": FALSE}
_SIGNATURES: dict[str, tuple[int, dict[str, Term]]] = {
    **dict.fromkeys(
        """log log2 log10 log1p exp sqrt rsqrt square negative reciprocal abs sin cos tan sinh cosh
        tanh sigmoid erf gamma det inverse T""".split(),
        (1, {}),
    ),
    **dict.fromkeys(
        "add subtract multiply divide power matmul solve binary_cross_entropy".split(), (2, {})
    ),
    **dict.fromkeys(REDUCTIONS, _REDUCTION),
    "gather": (3, {}),
    "cumsum": (1, {"axis": NONE}),
    "count": (1, {"axis": NONE}),
    "softmax": (1, {"axis": neg(ONE)}),
}
_OPTIONS = {"dim": "axis", "keepdim": "keepdims"}
_CONSTRUCTORS = ("float", "float16", "float32", "float64", "tensor", "array")
_LAYERS = {"Softmax": "softmax", "Sigmoid": "sigmoid", "BCELoss": "binary_cross_entropy"}


def kind_of(name: str) -> object:
    """What a step must be to have made such a term. Libraries agree on no more than this."""
    found = OPERATIONS.get(name)
    return name if name in ("add", "subtract") else found.kind if found else Kind.OTHER


class Callees:
    """Looks names up without running any of the user's code."""

    def __init__(self, definition: Definition) -> None:
        self._definition, node = definition, definition.node
        self.uses_math = False
        self.known: dict[str, object] = {**vars(builtins), **definition.namespace}
        if isinstance(node, ast.Module):
            return
        self.known |= dict.fromkeys(definition.parameters, MISSING)
        for each in definition.nodes():
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                self.known[each.id] = MISSING
            elif isinstance(each, ast.Import):
                for alias in each.names:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.known[alias.asname or module] = sys.modules.get(module, MISSING)
            elif isinstance(each, ast.ImportFrom):
                held = getattr(sys.modules.get(each.module or ""), "__dict__", {})
                self.known |= {x.asname or x.name: held.get(x.name, MISSING) for x in each.names}
        if definition.owner is not None and node.args.args:
            self.known[node.args.args[0].arg] = definition.owner

    def value(self, node: ast.expr) -> object:
        if isinstance(node, ast.Name):
            return self.known.get(node.id, MISSING)
        if not isinstance(node, ast.Attribute) or (owner := self.value(node.value)) is MISSING:
            return MISSING
        members = {} if is_a(owner, ModuleType) else dict(model_members(owner) or ())
        return members.get(node.attr, inspect.getattr_static(owner, node.attr, MISSING))

    def helper(self, node: ast.expr) -> FunctionType | None:
        """Return the user's own function, if its names mean what they mean here."""
        found = self.value(node)
        if type(found) is not FunctionType or "__wrapped__" in vars(found):
            return None
        return found if self._is_at_home(found) else None

    def _is_at_home(self, function: FunctionType) -> bool:
        is_users = author_of(function.__code__.co_filename) is Author.USER
        return is_users and function.__globals__ is self._definition.globals

    def function(self, node: ast.expr, callee: object) -> tuple[str, dict[str, Term] | None]:
        """Return its name in the table; and for a layer, the options that it holds."""
        if type(callee) is FunctionType and author_of(callee.__code__.co_filename) is Author.USER:
            return "", None
        if type(callee).__name__ in _LAYERS and is_array_library(package_of(callee)):
            held = vars(callee)
            axis = {"axis": _integer(held["dim"])} if held.get("dim") is not None else {}
            is_plain = held.get("reduction", "mean") == "mean"
            return _LAYERS[type(callee).__name__] * is_plain, axis
        if isinstance(node, ast.Attribute):
            name = node.attr
        else:
            is_library = callee is not MISSING and is_array_library(package_of(callee))
            is_routine = inspect.isroutine(callee) or is_library
            name = str(getattr(callee, "__name__", "")) if is_routine or callee is float else ""
        self.uses_math |= callee is not MISSING and package_of(callee) == "math"
        return _ALIASES.get(name, name), None

    @staticmethod
    def applied(name: str, args: list[Term], options: dict[str, Term]) -> Term | None:
        if name in _CONSTRUCTORS and len(args) == 1 and args[0].number is not None:
            return args[0]
        if name == "ones_like":
            return ONE
        if name not in _SIGNATURES:
            return None
        count, defaults = _SIGNATURES[name]
        given = {_OPTIONS.get(key, key): x for key, x in options.items()}
        given |= dict(zip(defaults, args[count:], strict=False))
        if not count <= len(args) <= count + len(defaults) or given.keys() - defaults.keys():
            return None
        return called(name, *args[:count], *(defaults | given).values())


def _integer(number: int) -> Term:
    return const(number) if number >= 0 else neg(const(-number))
