"""The recent steps of a run as a program, which can be replayed in ball arithmetic.

Recording keeps the operators and a copy of what came from outside. A long run is dropped in
windows: a value from before the window, or from a step that has no ball rule, enters as its twin.
So can the result of a large step, such as a layer, if its rule refuses or costs too much.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tensorlens.arrays.backend import Rerun
from tensorlens.arrays.registry import HOST_LIBRARY, engine
from tensorlens.arrays.values import Value
from tensorlens.core.dtypes import DType, named_dtype
from tensorlens.core.faults import Unsupported, tolerate
from tensorlens.core.trees import leaves, map_arguments, map_leaves
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import UNKNOWN, Kind, Use, Way
from tensorlens.operations.operators import Operator
from tensorlens.precision import DoubleWord, balls
from tensorlens.precision.balls import Balls, Data, Formula

# A window ends at this many steps, or when its copies have this many elements.
WINDOW_STEPS = 2000
WINDOW_ELEMENTS = 1 << 23
# An inexact array is copied only up to this size, which leaves out a large model's activations.
LARGEST_TWIN = 1 << 16
_COPYING = (Kind.CAST, Kind.MOVE)


class Placement(NamedTuple):
    """Where an array lies in its buffer, counted in elements."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    buffer: tuple[int, int]  # its address, and its length


@dataclass(slots=True, eq=False)
class Recipe:
    """How a buffer, or a scalar, came by its values."""

    step: object
    call: Call | None  # with `_Operand`s for its floats; None once its window has ended
    placement: Placement
    rest: Recipe | None = None  # what the buffer held, if only a part was written
    at: int = 0  # which of the call's results
    is_large: bool = False  # more than one operation for each element
    earlier: int = 0  # how many steps its window had before it
    is_exact: bool = False  # zeros, ones or literals, which need no replay
    terms: tuple[object, ...] = ()  # the arguments, where many recipes share one call


@dataclass(slots=True)
class _Operand:
    source: Recipe | Data
    placement: Placement
    twin: Data | None = None  # of a large step's result


class Ingredient(NamedTuple):
    """What the audit knows of an operand."""

    value: Value
    recipe: Recipe | None
    doubt: float  # how far its twin may be from the truth


# A scalar's recipe, its twin's two words, and their doubt, which is None for a literal.
ScalarIngredient = tuple[Recipe | None, float, float, float | None]


class Program:
    def __init__(self) -> None:
        self._recipes: list[Recipe] = []
        self._elements = 0
        self._bare: dict[object, Call] = {}  # calls without their arguments, by function
        self.window = 0  # how many have ended

    def forget(self) -> None:
        for each in self._recipes:
            each.call, each.rest, each.terms = None, None, ()
        self._recipes, self._elements = [], 0
        self.window += 1

    def has_room(self) -> bool:
        return len(self._recipes) < WINDOW_STEPS and self._elements <= WINDOW_ELEMENTS

    def make_room(self) -> None:
        if not self.has_room():
            self.forget()

    def record(
        self,
        step: object,
        call: Call,
        operands: list[Ingredient],
        output: Value,
        rest: Recipe | None,
        at: int = 0,
    ) -> Recipe | None:
        """Call this before the output's twin is stored. `rest` is its buffer's recipe so far."""
        self.make_room()
        is_written_out = not operands and call.operator.kind is Kind.CAST
        fills = output.location and output.location.fills_buffer()
        is_constant = fills and (is_written_out or _is_constant(call))
        if not (is_constant or _can_replay(call)) or (placement := placement_of(output)) is None:
            return None
        if is_constant:
            return Recipe(step, None, placement, is_exact=True)
        kept: dict[int, object] = {}
        operation = call.operator.operation
        # A layer's rule may unfold its operands.
        most = (
            LARGEST_TWIN
            if operation.reference is Way.COMPOSED or operation is UNKNOWN
            else math.inf
        )
        branch = call.operand(Use.BRANCH) if call.backward else None
        for known in operands:
            # At a kink either gradient is right, so the real run's side is taken.
            is_branch = known.value.source is branch
            operand = self._real(known) if is_branch else self._operand(known)
            is_unfolded = math.prod(known.value.shape) > most and operation.kind is not Kind.CAST
            if operand is None or is_unfolded:
                return None
            kept[id(known.value.source)] = operand
        if _Operand not in map(type, kept.values()):
            is_whole = type(source := _converted(call)) is int or id(source) in kept
            if not (is_whole or any(type(each) is float for each in call.args[:2])):
                return None

        def stripped(leaf: object) -> object:
            if id(leaf) in kept:
                return kept[id(leaf)]
            return None if hasattr(leaf, "shape") and not callable(leaf) else leaf

        args, kwargs = map_arguments(stripped, call.args, call.kwargs)
        recipe = Recipe(step, Call(call.operator, call.func, args, kwargs, call.site), placement)
        recipe.at, recipe.is_large = at, not (operation.is_pointwise or operation.kind in _COPYING)
        if output.location and not fills:
            recipe.rest = rest if rest and rest.call and _is_view_of(placement, rest) else None
        return self._add(recipe)

    def _add(self, recipe: Recipe) -> Recipe:
        recipe.earlier = len(self._recipes)
        self._recipes.append(recipe)
        return recipe

    def record_dense(
        self, step: object, call: Call, terms: tuple[object, ...], placement: Placement
    ) -> Recipe:
        """The same for arithmetic that fills a buffer, in as few objects as can be: the garbage
        collector goes through all that a window keeps. A recipe stands for its whole result.
        """
        if (bare := self._bare.get(call.func)) is None:
            bare = self._bare[call.func] = Call(call.operator, call.func, (), {}, call.site)
        recipe = Recipe(step, bare, placement, None, 0, False, len(self._recipes), False, terms)
        self._recipes.append(recipe)
        return recipe

    def operand(self, value: Value, recipe: Recipe | None, doubt: float) -> object:
        return self._operand(Ingredient(value, recipe, doubt))

    def record_scalars(
        self, step: object, call: Call, operands: list[ScalarIngredient], dtype: DType
    ) -> Recipe:
        """The same for arithmetic on two scalars, which loops repeat by the million."""
        if len(self._recipes) >= WINDOW_STEPS:
            self.forget()
        placement = _of_scalar(dtype.name, dtype.itemsize)
        args: list[object] = []
        for recipe, hi, lo, doubt in operands:
            if recipe and recipe.terms and recipe.placement is placement:
                args.append(recipe)
            elif recipe and recipe.call:
                is_kept = recipe.is_large and doubt is not None
                twin = Data(np.array(hi), np.array(lo), doubt or 0.0) if is_kept else None
                args.append(_Operand(recipe, placement, twin))
            elif doubt is None:
                args.append(hi)
            else:
                args.append(_Operand(Data(np.array(hi), np.array(lo), doubt), placement))
        return self.record_dense(step, call, tuple(args), placement)

    def _operand(self, known: Ingredient) -> object:
        value, recipe, size = known.value, known.recipe, math.prod(known.value.shape)
        placement = placement_of(value)
        if placement and recipe and recipe.call and _is_view_of(placement, recipe):
            is_kept = recipe.is_large and size <= LARGEST_TWIN
            return _Operand(recipe, placement, self._twin(known) if is_kept else None)
        if value.space.xp is not np or size > (
            LARGEST_TWIN if value.twin else WINDOW_ELEMENTS // 2
        ):
            return None
        if not value.is_float:
            self._elements += size
            held = value.twin.hi if value.twin else value.real
            return None if known.doubt == math.inf else np.array(held)
        data = self._twin(known)
        return data and _Operand(data, Placement(value.dtype, value.shape, (), 0, (0, size)))

    def _twin(self, known: Ingredient) -> Data | None:
        hi, lo = known.value.twin or (known.value.real, None)
        if known.value.dtype.kind != "f" or hi.dtype.kind == "c":
            return None
        self._elements += hi.size
        words = np.array(hi, order="C"), None if lo is None else lo.copy()
        is_exact = known.recipe and known.recipe.is_exact
        return balls.Constant(*words) if is_exact else Data(*words, known.doubt)

    def _real(self, known: Ingredient) -> np.ndarray | None:
        value = known.value
        if value.space.xp is not np or value.real.size > LARGEST_TWIN or known.doubt == math.inf:
            return None
        self._elements += value.real.size
        return np.array(value.widened())


@cache
def _of_scalar(dtype: str, itemsize: int) -> Placement:
    return Placement(named_dtype(dtype, itemsize), (), (), 0, (0, 1))


def _is_constant(call: Call) -> bool:
    operator = call.operator
    is_made = operator.kind is Kind.MOVE and operator.operation.reference is Way.COMPOSED
    return is_made and not operator.has(Use.DATA)


def _can_replay(call: Call) -> bool:
    operator = call.operator
    is_derived = operator.operation is UNKNOWN and engine(operator.library).decomposes(call)
    is_known = _has_rule(operator) or is_derived or _converted(call) is not None
    return is_known and not call.writes_some


@lru_cache(maxsize=4096)
def _has_rule(operator: Operator) -> bool:
    operation = operator.operation
    is_move = operation.reference is Way.MOVED and not operator.has(Use.TARGET)
    computes = operation.kind not in _COPYING or operator.has(Use.BRANCH)
    is_composed = operation.reference is Way.COMPOSED and computes
    return bool(operator.signature and (is_move or is_composed or operation.in_balls))


def _converted(call: Call) -> object:
    """Return the one array or scalar whose values a cast hands on."""
    if call.operator.kind is not Kind.CAST:
        return None
    source = call.operand(Use.STORED if call.operator.has(Use.STORED) else Use.DATA)
    return None if isinstance(source, list | tuple) else source


def placement_of(value: Value) -> Placement | None:
    at, size = value.location, value.dtype.itemsize
    if value.dtype.kind != "f" or value.space.xp is not np or 0 in value.shape:
        return None
    if at is None:
        return None if value.shape else Placement(value.dtype, (), (), 0, (0, 1))
    strides = _in_elements(at.strides, size)
    if at.negated or at.shape != value.shape or at.offset % size or strides is None:
        return None
    return Placement(
        value.dtype, at.shape, strides, at.offset // size, (at.start, at.nbytes // size)
    )


@lru_cache(maxsize=1024)
def _in_elements(strides: tuple[int, ...], size: int) -> tuple[int, ...] | None:
    return None if any(x % size for x in strides) else tuple(x // size for x in strides)


def _is_view_of(placement: Placement, recipe: Recipe) -> bool:
    theirs = recipe.placement
    return (placement.buffer, placement.dtype) == (theirs.buffer, theirs.dtype)


class Replay:
    """Turns recipes into formulas. A shallow replay starts from every twin that was kept.

    A step that turns out to have no rule gives its twin, if that was kept, or else unknown values.
    """

    def __init__(self, is_shallow: bool = False) -> None:
        self._is_shallow = is_shallow
        self.passes_twins = False  # a shallow replay would differ
        self._refused: set[Recipe] = set()
        self._buffers: dict[Recipe, Balls] = {}
        self._elements = 0  # of the buffers that needed a numbering of their own
        self.makers: dict[Formula, Recipe] = {}  # of the formulas that are a step's result

    def of(self, value: Value, recipe: Recipe | None) -> Balls | None:
        placement = placement_of(value)
        if not (placement and recipe and recipe.call and _is_view_of(placement, recipe)):
            return None
        waiting = [recipe]
        while waiting:  # not by recursion, since a window is longer than Python's stack
            last = waiting[-1]
            earlier = [x for x in _sources(last, self._is_shallow) if x not in self._buffers]
            waiting += earlier
            if not earlier and waiting.pop() not in self._buffers:
                self._buffers[last] = self._buffer(last)
        return self._buffers[recipe].map(lambda flat: _strided(flat, placement))

    def _read(self, operand: object) -> object:
        if not isinstance(operand, _Operand):
            return operand
        if isinstance(operand.source, Data):
            return balls.numbered(operand.source, operand.placement.shape)
        if operand.twin and (self._is_shallow or operand.source in self._refused):
            return balls.numbered(operand.twin, operand.placement.shape)
        self.passes_twins |= operand.twin is not None
        return self._buffers[operand.source].map(lambda flat: _strided(flat, operand.placement))

    def _buffer(self, recipe: Recipe) -> Balls:
        placement = recipe.placement
        unknown = balls.numbered(Data(np.array(math.nan), radius=math.inf), ())
        size = placement.buffer[1]
        try:
            result = self._result(recipe)
        except Exception as error:
            if not isinstance(
                error, TypeError | ValueError | RuntimeError
            ):  # for double words only
                tolerate(error)
            self._refused.add(recipe)
            result = unknown
        if result.index.size == size and _strided(result.index, placement).flags.c_contiguous:
            return result.map(np.ravel)
        self._elements += size
        if self._elements > WINDOW_ELEMENTS:
            return unknown.map(lambda _: np.zeros(size))  # pages that are never touched
        rest = self._buffers[recipe.rest] if recipe.rest else unknown
        formula, (new, old) = balls.joined([result, rest])
        flat = np.array(np.broadcast_to(old, size))
        _strided(flat, placement)[...] = new
        return Balls(formula, flat)

    def _result(self, recipe: Recipe) -> Balls:
        call, shape = _call_of(recipe), recipe.placement.shape
        first = Data(np.empty(0)).order
        is_host = call.operator.library == HOST_LIBRARY
        if (source := _converted(call)) is not None:
            found: object = balls.as_balls(self._read(source))
        else:
            args, kwargs = map_leaves(self._read, (call.args, call.kwargs))
            if call.operator.operation.reference is not Way.MOVED and is_host:
                args = [_stacked(each) for each in args]
                if not any(isinstance(each, Balls) for each in args):  # Python's floats alone
                    args[0] = balls.as_balls(args[0])
            like = np.broadcast_to(0.0, shape)
            rerun = Rerun(replace(call, args=args), args, kwargs, like, True, True, True, True)
            results = leaves(engine(call.operator.library).redo(rerun))
            found = results[recipe.at] if recipe.at < len(results) else None
            if type(found) is DoubleWord and _is_exact(found, call):
                found = balls.as_balls(found)
        if not isinstance(found, Balls):
            raise Unsupported
        index = found.index.reshape(shape) if found.index.size == math.prod(shape) else found.index
        result = Balls(found.formula, index)
        if found.formula.order < first or index.shape != shape or not result.is_plain:
            result = balls.pointwise(lambda x: x, result.broadcast_to(shape))
        self.makers[result.formula] = recipe
        return result


def _is_exact(result: DoubleWord, call: Call) -> bool:
    """Of a result that no ball has gone into: moved literals, or the count of a loss's targets."""
    way = call.operator.operation.reference
    is_count = not (np.any(result.hi % 1) or np.any(result.lo))
    return way is Way.MOVED or (way is Way.COMPOSED and is_count)


def _call_of(recipe: Recipe) -> Call:
    assert recipe.call is not None
    args = [_Operand(x, x.placement) if isinstance(x, Recipe) else x for x in recipe.terms]
    return replace(recipe.call, args=args) if args else recipe.call


def _sources(recipe: Recipe, is_shallow: bool) -> list[Recipe]:
    call = _call_of(recipe)
    operands = [x for x in leaves((call.args, call.kwargs)) if isinstance(x, _Operand)]
    given = [x.source for x in operands if not (is_shallow and x.twin)]
    return [each for each in (*given, recipe.rest) if isinstance(each, Recipe)]


def _strided(flat: np.ndarray, placement: Placement) -> np.ndarray:
    strides = [stride * flat.itemsize for stride in placement.strides]
    return np.ndarray(placement.shape, flat.dtype, flat, placement.offset * flat.itemsize, strides)


def _stacked(argument: object) -> object:
    """A list of scalars, as Python's `sum` and `max` take, is one array."""
    if not isinstance(argument, list | tuple) or not any(isinstance(x, Balls) for x in argument):
        return argument
    formula, indices = balls.joined([balls.as_balls(each) for each in argument])
    return Balls(formula, np.array(indices))
