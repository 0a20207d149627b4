"""Rewrite a syntax tree so that its calls, operators and item assignments can be watched.

`a + b` becomes `probe.finish(probe.operate(a, b)())`. `operate` returns a C-level partial, so the
real work still happens in the user's own frame: warnings, tracebacks, `super()` and `locals()`
are as without the probe. Probes are constants of the code, so no namespace gains a name.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import CodeType
from typing import Any

from tensorlens.operations.calls import Site

TEMPORARY = ".tensorlens"  # no identifier starts with a dot
_PLACEHOLDER = "\0tensorlens probe "
# Assigning to these attributes of an array writes its elements.
_WRITABLE_PARTS = ("real", "imag", "flat")
# Where a node has the values that Python hashes or compares.
_HASHED: dict[type[ast.AST], str] = {
    ast.Set: "elts", ast.SetComp: "elt", ast.Dict: "keys", ast.DictComp: "key",
    ast.Match: "subject",
}  # fmt: skip

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul",
    ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


class Rewriter(ast.NodeTransformer):
    """Rewrites one scope. Functions and classes defined in it stay as written."""

    def __init__(self, file: str, make_probe: Callable[[Site, str], object]) -> None:
        self._file = file
        self._make_probe = make_probe
        self._probes: dict[str, object] = {}
        self._temporaries = 0
        self._printed: set[ast.AST] = set()

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(statements, [])
        self.generic_visit(module)
        return ast.fix_missing_locations(module).body

    def bind(self, code: CodeType) -> CodeType:
        """Put the probes in place of their placeholders in the compiled tree."""

        def bound(constant: Any) -> Any:
            if isinstance(constant, CodeType):
                return self.bind(constant)
            return self._probes.get(constant, constant) if isinstance(constant, str) else constant

        return code.replace(co_consts=tuple(map(bound, code.co_consts)))

    def _keep(self, node: ast.AST) -> ast.AST:
        return node

    def visit_Lambda(self, node: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        given = node.args
        given.defaults = list(map(self.visit, given.defaults))
        given.kw_defaults = [each and self.visit(each) for each in given.kw_defaults]
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda
    visit_ClassDef = _keep
    # Patterns and type expressions allow no calls.
    visit_MatchValue = visit_MatchClass = visit_MatchMapping = visit_TypeAlias = _keep

    def _probe(self, at: Any, detail: str = "") -> ast.expr:
        placeholder = f"{_PLACEHOLDER}{len(self._probes)}"
        site = Site(self._file, _line_of(at), len(self._probes))
        self._probes[placeholder] = self._make_probe(site, detail)
        return ast.Constant(placeholder)

    def _watched(
        self,
        at: Any,
        method: str,
        args: list[ast.expr],
        detail: str = "",
        keywords: list[ast.keyword] | None = None,
    ) -> ast.expr:
        probe = self._probe(at, detail)
        prepared = ast.Call(ast.Attribute(probe, method, ast.Load()), args, keywords or [])
        if method == "callee":
            prepared = ast.Call(ast.Call(prepared.func, args[:1], []), args[1:], prepared.keywords)
        run = ast.copy_location(ast.Call(prepared, [], []), at)
        if _line_of(at) != at.lineno:
            run.lineno, run.col_offset = _line_of(at), 0
        finish = ast.Call(ast.Attribute(probe, "finish", ast.Load()), [run], [])
        return ast.fix_missing_locations(ast.copy_location(finish, at))

    def _passed(self, value: ast.expr, method: str, *facts: Any) -> ast.expr:
        args = [value, *map(ast.Constant, facts)]
        call = ast.Call(ast.Attribute(self._probe(value), method, ast.Load()), args, [])
        return ast.fix_missing_locations(ast.copy_location(call, value))

    def _temporary(self) -> str:
        self._temporaries += 1
        return f"{TEMPORARY}{self._temporaries}"

    def visit_Call(self, node: ast.Call) -> ast.expr:
        unpacks = any(isinstance(x, ast.Starred) for x in node.args)
        unpacks |= any(x.arg is None for x in node.keywords)
        match node:
            case ast.Call(ast.Name("print"), shown):
                fields = [x for each in shown if type(each) is ast.JoinedStr for x in each.values]
                self._printed.update(
                    shown, (x.value for x in fields if type(x) is ast.FormattedValue)
                )
            case ast.Call(ast.Name("int" | "round"), [value], []) if node in self._printed:
                if not unpacks:
                    return self._watched(
                        node, "shown", [_load("print"), node.func, self.visit(value)]
                    )
        if isinstance(node.func, ast.Attribute):
            node.func.value = self.visit(node.func.value)
        else:
            node.func = self.visit(node.func)
        args = [node.func, *map(self.visit, node.args)]
        keywords = list(map(self.visit, node.keywords))
        return self._watched(node, "callee" if unpacks else "call", args, keywords=keywords)

    def _operator(self, node: ast.expr, op: ast.AST, *operands: ast.expr) -> ast.expr:
        if isinstance(op, ast.In | ast.NotIn):
            found = self._watched(node, "contains", list(operands))
            negated = ast.copy_location(ast.UnaryOp(ast.Not(), found), node)
            return found if isinstance(op, ast.In) else negated
        if type(op) not in _OPERATORS or (
            all(map(_is_literal, operands)) and not _drops_a_term(node)
        ):
            return node
        return self._watched(node, "operate", list(operands), _OPERATORS[type(op)])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return self._operator(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            node.operand = self._tested(node.operand)
        return self._operator(node, node.op, node.operand)

    def _tested(self, node: ast.expr) -> ast.expr:
        """Only the innermost parts pass a probe, so that none has its truth tested twice."""
        if isinstance(node, ast.BoolOp):
            node.values[-1] = self._tested(node.values[-1])
        elif isinstance(node, ast.IfExp):
            node.body, node.orelse = self._tested(node.body), self._tested(node.orelse)
        elif not isinstance(node, ast.Constant | ast.UnaryOp | ast.Compare):
            return self._passed(node, "tested")
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        node.values[:-1] = map(self._tested, node.values[:-1])
        return node

    def visit_If(self, node: ast.If | ast.While | ast.IfExp | ast.Assert) -> ast.AST:
        self.generic_visit(node)
        node.test = self._tested(node.test)
        return node

    visit_While = visit_IfExp = visit_Assert = visit_If

    def _compared(self, node: Any) -> Any:
        is_plain = node is None or isinstance(node, ast.Constant | ast.Starred)
        return node if is_plain else self._passed(node, "compared")

    def _visit_keys(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        field = _HASHED[type(node)]
        keys = getattr(node, field)
        is_many = isinstance(keys, list)
        setattr(node, field, list(map(self._compared, keys)) if is_many else self._compared(keys))
        return node

    visit_Set = visit_SetComp = visit_Dict = visit_DictComp = visit_Match = _visit_keys

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = self._passed(node.value, "formatted")
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        names = [each.asname or each.name for each in node.names if each.name != "*"]
        loads = [ast.copy_location(_load(x), node) for x in names if node.module != "__future__"]
        return _placed([node, *(_discard(self._passed(x, "imported")) for x in loads)], node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        # A chain can be split only where evaluating its middle twice does nothing.
        if not all(isinstance(middle, ast.Name | ast.Constant) for middle in operands[1:-1]):
            node.left, *node.comparators = map(self._compared, operands)
            return node
        links = [
            self._operator(ast.copy_location(ast.Compare(a, [op], [b]), node), op, a, b)
            for a, op, b in zip(operands, node.ops, operands[1:], strict=False)
        ]
        return ast.copy_location(ast.BoolOp(ast.And(), links), node) if links[1:] else links[0]

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.slice = self._compared(node.slice)
            return node
        return self._watched(node, "operate", [node.value, node.slice], "getitem")

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        # Only the compiler knows how to mangle a private name.
        if not isinstance(node.ctx, ast.Load) or node.attr.startswith("__"):
            return node
        return self._watched(node, "attribute", [node.value], node.attr)

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = self._passed(node.value, "iterate")
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            shape = _shape(node.target)
            rows = self._passed(node.iter, "iterate_rows", shape) if shape else None
            node.iter = rows or self._passed(node.iter, "iterate")
        if isinstance(node, ast.comprehension):
            node.ifs = list(map(self._tested, node.ifs))
        return node

    visit_comprehension = visit_For

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        node.value = self._passed(self.visit(node.value), "iterate")
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        value = self.visit(node.value)
        if len(node.targets) == 1:
            return _placed(self._assign(node, node.targets[0], value), node)
        name = self._temporary()
        statements: list[ast.stmt] = [ast.Assign([_store(name)], value)]
        for target in node.targets:
            statements += self._assign(node, target, _load(name))
        return _placed([*statements, _delete([name])], node)

    def _assign(self, at: ast.stmt, target: ast.expr, value: ast.expr) -> list[ast.stmt]:
        if isinstance(target, ast.Subscript):
            operands = [value, self.visit(target.value), self.visit(target.slice)]
            return [_discard(self._watched(at, "store", operands))]
        if isinstance(target, ast.Attribute) and target.attr in _WRITABLE_PARTS:
            operands = [value, self.visit(target.value)]
            return [_discard(self._watched(at, "store_part", operands, target.attr))]
        if not isinstance(target, ast.Tuple | ast.List) or not target.elts:
            return [ast.Assign([self.visit(target)], value)]
        names = [self._temporary() for _ in target.elts]
        slots: list[ast.expr] = []
        statements: list[ast.stmt] = []
        for name, part in zip(names, target.elts, strict=True):
            if isinstance(part, ast.Starred):
                slots.append(ast.Starred(_store(name), ast.Store()))
                part = part.value
            else:
                slots.append(_store(name))
            statements += self._assign(at, part, _load(name))
        items = self._passed(ast.copy_location(value, at), "iterate")
        return [ast.Assign([ast.Tuple(slots, ast.Store())], items), *statements, _delete(names)]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        # The parts of the target are evaluated once, and before the right-hand side.
        target: Any = node.target
        statements: list[ast.stmt] = []
        names: list[str] = []
        for part in ("value", "slice"):
            if hasattr(target, part):
                names.append(self._temporary())
                statements.append(
                    ast.Assign([_store(names[-1])], self.visit(getattr(target, part)))
                )
                setattr(target, part, ast.copy_location(_load(names[-1]), target))
        fields = {**dict(ast.iter_fields(target)), "ctx": ast.Load()}
        current = self.visit(ast.copy_location(type(target)(**fields), target))
        operands = [current, self.visit(node.value)]
        updated = self._watched(node, "operate", operands, "i" + _OPERATORS[type(node.op)])
        statements += self._assign(node, target, updated)
        return _placed([*statements, _delete(names)] if names else statements, node)


def _line_of(node: Any) -> int:
    """A method call spread over lines belongs to the line of the method's name."""
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return int(node.func.end_lineno if is_method else node.lineno)


def _shape(target: ast.expr) -> tuple[Any, ...]:
    return tuple(map(_shape, target.elts)) if isinstance(target, ast.Tuple | ast.List) else ()


def is_placeholder(constant: object) -> bool:
    return isinstance(constant, str) and constant.startswith(_PLACEHOLDER)


def _drops_a_term(node: ast.expr) -> bool:
    """Whether this is like `1 - 1e-20`, which is no way to write the number that it gives."""
    match node:
        case ast.BinOp(
            ast.Constant(int() | float() as a),
            ast.Add() | ast.Sub(),
            ast.Constant(int() | float() as b),
        ):
            return float in (type(a), type(b)) and 0 < min(a, b) * 2**53 < max(a, b)
    return False


def _is_literal(node: ast.expr) -> bool:
    # Operators on anything else have become calls by now.
    return isinstance(node, ast.Constant | ast.BinOp) or (
        isinstance(node, ast.UnaryOp) and _is_literal(node.operand)
    )


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _store(name: str) -> ast.expr:
    return ast.Name(name, ast.Store())


def _delete(names: list[str]) -> ast.stmt:
    return ast.Delete([ast.Name(name, ast.Del()) for name in names])


def _discard(value: ast.expr) -> ast.stmt:
    # Not an expression statement, which would become a cell's output.
    return ast.If(value, [ast.Pass()], [])


def _placed(statements: list[ast.stmt], at: ast.stmt) -> list[ast.stmt]:
    return [ast.fix_missing_locations(ast.copy_location(each, at)) for each in statements]
