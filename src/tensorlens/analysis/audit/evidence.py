"""What was measured of one result of one step, and closer looks that are taken only on demand."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

from tensorlens.analysis.audit import spectra, thresholds
from tensorlens.analysis.audit.distance import (
    measure,
    measure_carefully,
    measure_step,
    worst_elements,
)
from tensorlens.analysis.audit.errors import Element, Error, measure_number
from tensorlens.analysis.audit.history import Facts, Finding
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.audit.scales import Scale, sample
from tensorlens.analysis.twin.redo import Choose, Redo
from tensorlens.arrays import Block
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import FLOAT64, DType
from tensorlens.core.faults import Unsupported
from tensorlens.core.formats import float_format
from tensorlens.core.text import text
from tensorlens.core.trees import (
    leaves,
    map_leaves,
)
from tensorlens.operations.entry import Kind, Trait, Use
from tensorlens.precision.host import fetched

_NARROWS_INTEGERS = (Kind.ADD, Kind.MULTIPLY)
FEWEST_CHANGES = 8  # in a sample, to say what share of them was lost

Figures = dict[object, list[Block]]  # each under the key that it will be asked for by


class Evidence:
    """`error` is against the twin, and `own` against the step redone from the real operands.

    On a device, the figures that `foresee` queues come along with those, and are then in `known`.
    """

    absorbed_share = 0.0  # of the changes that an addition should have made, if most were lost

    def __init__(
        self,
        operands: Operands,
        redo: Redo,
        at: int,
        twin: Twin,
        local: Twin | None,
        foresee: Callable[[Evidence], Figures] | None = None,
    ) -> None:
        output, step = redo.outputs[at], operands.step
        assert output is not None
        self.step, self.operands, self.histories = step, operands.carried, operands.histories
        self.output, self.dtype = output, output.dtype
        self.call, self.is_first = redo.call, not (at and any(redo.outputs[:at]))
        self.is_in_double_words = redo.double
        self._redo, self.at, self.twin, self.local = redo, at, twin, local
        self.known: dict[object, list[float]] = {}
        self.resolution = spectra.handed_on(operands)
        is_rough, unit = False, 0.0
        for each in self.histories:
            is_rough, unit = is_rough or each.is_rough, max(unit, each.coarsest_unit)
        scale = Scale(step.backward, is_rough, self.resolution, unit)
        if output.space.xp is np or 0 in output.shape:
            self.error, self.own, _ = measure_step(output, twin, local, scale)
        else:
            self._survey(scale, self._foreseen() | (foresee(self) if foresee else {}))
        if resolution := spectra.resolution_of(operands, redo, at, twin, self.error):
            self.resolution, scale = resolution, scale._replace(resolution=resolution)
            self.error, self.own, _ = measure_step(output, twin, local, scale)
        if self.own.absolute and self._bases():
            self.absorbed_share = self._absorbed_share()

    def _survey(self, scale: Scale, wanted: Figures) -> None:
        others = [x for figures in wanted.values() for x in figures]
        self.error, self.own, answers = measure_step(
            self.output, self.twin, self.local, scale, others
        )
        numbers = iter(answers)
        self.known = {key: list(islice(numbers, len(each))) for key, each in wanted.items()}

    def _foreseen(self) -> Figures:
        if self.local and self._bases():
            return {Evidence._changes: self._changes()}
        if self.step.kind not in (Kind.SUM, Kind.CONTRACTION):
            return {}
        pairs = zip(self.operands, self.histories, strict=True)
        unmeasured = [x for x, each in pairs if _has_floats(x) and not each.magnitude]
        return {x: [abs(x.widened()).max()] for x in unmeasured if x.dtype.kind == "f"}

    @property
    def redo(self) -> Redo:
        return self._redo

    @property
    def is_discrete(self) -> bool:
        """Whether the step turns floats into a choice among few values."""
        if self.step.kind is Kind.STEP:
            return True
        gives_choices = not self.output.is_float or self._gives_indices
        return gives_choices and any(each.is_float for each in self.operands)

    @property
    def _gives_indices(self) -> bool:
        return self.step.operator.has(Trait.GIVES_INDICES)

    def rounds_indices(self) -> bool:
        """Whether indices come as floats, as in MXNet, and are too large for that format."""
        limits = self.dtype.format
        if not self._gives_indices or limits is None or self.local is None:
            return False
        return bool(self.local.hi.max() > 2.0**limits.precision)

    def parameter_dtype(self) -> str:
        """Return the dtype in which the library held a scalar, if that made the step's error."""
        call = self._redo.call
        if call.narrowed is None or self.local is None:
            return ""
        dtype, options = call.narrowed
        if not options:
            return dtype
        as_held = replace(call, kwargs=call.kwargs | options)
        cured = replace(self._redo, call=as_held).run(lambda _: None)[self.at]
        is_cured = (
            cured is not None and measure(self.output, cured).absolute < self.own.absolute / 4
        )
        return dtype if is_cured else ""

    def condition_number(self) -> float:
        """Return that of the problem which the step was given, or 0 if none is known."""
        condition = self.step.operator.operation.condition
        if condition is None or not self.operands:
            return 0.0

        def on_host(x: object) -> object:
            value = self._redo.operands.get(id(x))
            return fetched(value.widened()) if value and value.is_array else x

        args, options = map_leaves(on_host, (self.call.args, self.call.kwargs))
        try:
            return condition(self.at, *args, **options)
        except (Unsupported, TypeError, ValueError, AttributeError):  # its matrix is no plain array
            return 0.0

    def made_the_error(self) -> bool:
        """Whether the step's own error explains the worst element's."""
        if self.local is None or self.local is self.twin:
            return self.local is not None
        if self.step.operator.has(Trait.FUSED) and any(
            x.error > thresholds.ordinary(x.unit) for x in self.histories
        ):
            return False  # code that magnifies rounding gives another result for any other rounding
        if self.error.words:
            real, hi, lo, own_hi, own_lo = self.error.words
            own, total = _gap(real, own_hi, own_lo), _gap(real, hi, lo)
        else:
            own = self._gap_at_worst(self.output.real, self.local)
            total = self._gap_at_worst(self.output.real, self.twin)
        return own > 0 and own >= thresholds.OWN_SHARE * total

    def _gap_at_worst(self, values: Any, twin: Twin) -> float:
        at, (hi, lo) = self.error.worst, twin
        return _gap(values[at].item(), hi[at].item(), 0.0 if lo is None else lo[at].item())

    def measure_carefully(self) -> Error:
        if len(self.output.shape) < 2:
            return self.error
        return measure_carefully(self.output, self.twin, self.error.typical)

    def worst_elements(self) -> tuple[Element, ...]:
        return worst_elements(self.output, self.twin, self.error)

    def at_worst(self) -> Facts:
        at = self.error.worst
        return {"real": self.output.real[at].item(), "reference": self.twin.hi[at].item()}

    def shown_at(self, at: tuple[int, ...] | None) -> tuple[Element, ...]:
        if at is None:
            return ()
        real, reference = self.output.real[at].item(), self.twin.hi[at].item()
        error = measure_number(real, reference, 0.0, self.dtype).relative
        return (Element(at, real, reference, error),)

    def first_flushed(self) -> tuple[int, ...] | None:
        """Prefer a value that vanished to one that only lost digits."""
        assert self.dtype.format is not None
        real, size = self.output.widened(), abs(self.twin.hi)
        is_tiny = (size < self.dtype.format.smallest_normal) & (real != self.twin.hi)
        vanished = self._first(is_tiny & (real == 0))
        return self._first(is_tiny) if vanished is None else vanished

    def worst_is_flushed(self) -> bool:
        limits = self.dtype.format
        if not self.own.flushed or self.local is None or limits is None:
            return False
        return bool(abs(self.local.hi[self.own.worst].item()) < limits.smallest_normal)

    def constants(self) -> list[Any]:
        """Return the arguments that are not arrays, and that no step made."""
        given = (*self.call.args, *self.call.kwargs.values())
        return [each for each in given if id(each) not in self._redo.operands]

    def largest_operand(self, among_first: int | None = None) -> float:
        filled = [each for each in self.operands[:among_first] if 0 not in each.shape]
        return max(map(self._largest, filled), default=0.0)

    def _largest(self, operand: Value) -> float:
        (known,) = self.known.get(operand, [math.inf])
        return known if known < math.inf else _largest(operand)

    def factors(self) -> list[tuple[Value, float]]:
        """Return the operands whose products a sum adds up, each with its largest magnitude."""
        pairs = zip(self.operands, self.histories, strict=True)
        found = [(x, each.magnitude or self._largest(x)) for x, each in pairs if _has_floats(x)]
        found.sort(key=lambda pair: -pair[1])
        return found[: 2 if self.step.kind is Kind.CONTRACTION else 1]

    def terms_cancel(self) -> bool:
        """Whether a sum or a contraction comes out well below the size of its terms."""
        filled = [each for each in self.operands if _has_floats(each)]
        means = [float(_magnitudes(each).mean()) for each in filled]
        if self.step.kind not in (Kind.SUM, Kind.CONTRACTION) or not means:
            return False
        term = math.prod(means[-2:]) if self.step.kind is Kind.CONTRACTION else means[0]
        return self.own.typical * thresholds.COMPARABLE < term

    def terms(self) -> int:
        if self.step.kind is Kind.CONTRACTION or not self.operands:
            return 0
        given, made = math.prod(self.operands[0].shape), math.prod(self.output.shape)
        return given // made if given > made else given

    def agreement(self) -> Facts:
        """For a subtraction: how many leading digits its operands share at the worst element."""
        at, largest = self.error.worst, 0.0
        for each in self.operands if self.step.kind is Kind.ADD else ():
            if len(each.shape) <= len(at):
                largest = max(largest, abs(_at(each, at)))
        result = abs(self.twin.hi[at].item())
        if not 0 < result < largest < math.inf:
            return {}
        pairs = zip(self.operands, self.histories, strict=True)
        is_centring = any(x.step is None and each.shape for each, x in pairs) and any(
            x.step is not None and x.step.kind is Kind.SUM for x in self.histories
        )
        digits = math.floor(math.log10(largest) - math.log10(result))
        return {"digits": digits, "is_centring": is_centring}

    def narrowed_from(self) -> DType | None:
        """Return the dtype of an operand whose values this step's dtype cannot hold."""
        limits, kind = self.dtype.format, self.step.kind
        if limits is None:
            return None
        if kind is Kind.CAST and not self.operands:
            return FLOAT64 if self.dtype.unit > FLOAT64.unit else None  # Python's own numbers
        for each in self.operands:
            if kind is Kind.CAST or (self.step.operator.has(Use.STORED) and each.is_float):
                is_narrowed = each.dtype.is_wider_than(self.dtype)
            elif (
                each.is_float
            ):  # in arithmetic a Python float takes the array's precision by design
                is_narrowed = each.dtype.unit < limits.unit and type(each.source) is not float
            else:
                is_narrowed = kind in _NARROWS_INTEGERS and 0 not in each.shape
                is_narrowed = is_narrowed and _largest(each) > 2.0**limits.precision
            if is_narrowed:
                return each.dtype
        return None

    def is_cured_by_restoring_flushed(self, dtype: str) -> bool:
        """Redo the step from the real operands, with only their tiny elements put right."""
        flushed_in = float_format(dtype)
        tiny = math.sqrt(flushed_in.smallest_normal) if flushed_in else math.inf

        def restored(value: Value) -> Twin | None:
            limits = value.dtype.format
            if value.twin is None or limits is None:
                return None
            # They may have been widened, or scaled up, since they were flushed.
            real, hi = value.widened(), value.twin.hi
            lost = (abs(hi) < limits.smallest_normal) | ((real == 0) & (abs(hi) < tiny))
            return Twin(value.space.take(value.space.xp.where(lost, hi, real)))

        if self.made_the_error():
            return False  # any redo would cure that
        cured = self._redo.run(restored)[self.at]
        was = self._gap_at_worst(self.output.real, self.twin)
        return cured is not None and self._gap_at_worst(cured.hi, self.twin) < was / 4

    def twin_underflows(self) -> bool:
        """Whether an exponential or a product of finite, non-zero numbers gave zero."""
        if not (self.error.agrees and self.output.is_float) or self.error.smallest:
            return False
        if self.step.kind is not Kind.EXP:
            factors = leaves(self.constants()) if self.step.kind is Kind.MULTIPLY else ()
            is_scaled_by_zero = any(isinstance(x, Number) and not x for x in factors)
            return not (is_scaled_by_zero or self._has_zero_operand())
        return not self.non_finite_operands()[1]

    def twin_breaks(self) -> bool:
        """Whether the twin has a NaN or an infinity, and the operands' twins have none."""
        given = ((x.space.xp, x.twin.hi if x.twin else x.widened()) for x in self.operands)
        has_one = self.error.twin_nan or self.error.twin_inf
        return has_one and all(bool(xp.isfinite(words).all()) for xp, words in given)

    def non_finite_operands(self) -> tuple[bool, bool]:
        """Return whether the operands hold a NaN, and whether they hold an infinity."""
        constants = [each for each in leaves(self.constants()) if isinstance(each, float)]
        nan, inf = any(map(math.isnan, constants)), any(map(math.isinf, constants))
        for each in self.operands:
            if each.is_float:
                nan = nan or bool(each.space.xp.isnan(each.widened()).any())
                inf = inf or bool(each.space.xp.isinf(each.widened()).any())
        return nan, inf

    def made_nan_at(self) -> tuple[int, ...] | None:
        """Return the first place with a NaN that is not due to a NaN among the operands."""
        space, made = self.output.space, self.output.space.xp.isnan(self.output.widened())
        if any(x != x for x in self.numbers()):
            return None
        if self.step.operator.operation.is_pointwise:
            for each in self.operands:
                made = made & ~space.xp.isnan(space.take(each.widened()))
            return self._first(made)
        if not all(self.non_finite_operands()):
            return None
        return self._first(made & self._nans_from(lambda x: _replaced(x, _nans(x))))

    def hands_on_nan(self, first: Finding) -> bool:
        """For a step that picks values: whether it picks any of the NaNs that `first` made."""
        pairs = zip(self.operands, self.histories, strict=True)
        holders = {x for x, history in pairs if history.first_nan is first}
        given: Block | None = first.facts.get("beside")

        def mended(value: Value) -> Twin | None:
            if value not in holders:
                return None
            is_beside = given is not None and tuple(given.shape) == value.shape
            return _replaced(
                value, _nans(value) & ~given if given is not None and is_beside else _nans(value)
            )

        return bool((_nans(self.output) & ~self._nans_from(mended)).any())

    def given_nans(self) -> Block | None:
        """For a pointwise step: where its operands hold a NaN, if anywhere."""
        space, found = self.output.space, [_nans(x) for x in self.operands if x.is_float]
        found = [space.take(each) for each in found if each.any()]
        return reduce(space.xp.logical_or, found) if found else None

    def is_nan_by_rounding(self) -> bool:
        """Whether the twin has left the function's domain only by its own roundoff."""
        shared = _nans(self.output) & self.output.space.xp.isnan(self.twin.hi)
        if not any(each.twin for each in self.operands) or not shared.any():
            return False

        def moved(value: Value, sign: int) -> Twin | None:
            if value.twin is None or value.dtype.kind != "f":
                return value.twin
            (hi, lo), u = value.twin, value.dtype.unit
            error = value.widened() - hi - (0 if lo is None else lo)
            doubt = sign * thresholds.NOISE_SLACK * thresholds.twin_unit(u) / u * error
            return (
                Twin(hi + doubt)
                if lo is None
                else Twin(hi + (lo + doubt), lo + doubt - (hi + (lo + doubt) - hi))
            )

        up, down = (self._nans_from(partial(moved, sign=sign)) for sign in (1, -1))
        return not (shared & up & down).any()

    def _nans_from(self, choose: Choose) -> Block:
        """Return where the step gives NaN, when it is redone from other operands."""
        found = self._redo.run(lambda x: (twin := choose(x)) and twin.mapped(x.space.take))[self.at]
        return self.output.space.xp.isnan((found or self.twin).hi)

    def first_nan(self) -> tuple[int, ...] | None:
        return self._first(self.output.space.xp.isnan(self.output.widened()))

    def first_infinity(self) -> tuple[int, ...] | None:
        return self._first(self.output.space.xp.isinf(self.output.widened()))

    def _first(self, flags: Any) -> tuple[int, ...] | None:
        if not flags.any():
            return None
        flat = int(self.output.space.cast(flags, "int64").argmax())
        return tuple(map(int, np.unravel_index(flat, self.output.shape)))

    def numbers(self) -> list[complex]:
        given = self.constants()
        return given and [each for each in leaves(given) if type(each) in (int, float, complex)]

    def scalar_out_of_range(self) -> float:
        """Return a Python number that arithmetic has to hold in a dtype too narrow for it, or 0."""
        limits = self.dtype.format
        if limits is None or self.step.kind not in (Kind.ADD, Kind.MULTIPLY, Kind.DIVIDE):
            return 0.0
        given = leaves((self.call.args, self.call.kwargs))
        numbers = (x for x in given if type(x) in (int, float) and 0 < abs(x) < math.inf)
        return next(
            (x for x in numbers if not limits.smallest_normal <= abs(x) <= limits.largest), 0
        )

    def operands_at(self, at: tuple[int, ...] | None) -> Facts:
        """Return a position in the step's result, and what the step was given there."""
        if at is None:
            return {}
        if not self.step.operator.operation.is_pointwise:
            if any(0 in each.shape for each in self.operands):
                return {"at": at, "operands": ["no values"]}
            return {"at": at, "operands": ["infinite values"] * self.non_finite_operands()[1]}
        given = [self._redo.operands.get(id(each), each) for each in leaves(self.call.args)]
        values = [
            text(_at(x, at), dtype=x.dtype.name) if isinstance(x, Value) else repr(x)
            for x in given
            if isinstance(x, Value | int | float | complex)
        ]
        values += [
            f"{name}={x!r}" for name, x in self.call.kwargs.items() if type(x) in (int, float)
        ]
        return {"at": at, "operands": values}

    def is_at_a_pole(self) -> bool:
        """Whether the true result is infinite or undefined, as against too large."""
        if self.step.operator.has(Trait.POLE) or self.step.kind in (Kind.LOG, Kind.ROOT):
            return True
        divides = self.step.kind in (Kind.DIVIDE, Kind.POWER, Kind.STEP, Kind.OTHER)
        zero = any(isinstance(x, int | float) and x == 0 for x in self.call.args[:2])
        return divides and (zero or self._has_zero_operand())

    def _has_zero_operand(self) -> bool:
        has_none = [(x.twin.hi if x.twin else x.widened()).all() for x in self.operands]
        return not all(self._redo.space.fetch(has_none))

    def _absorbed_share(self) -> float:
        counts = self.known.get(Evidence._changes) or self.output.space.fetch(self._changes())
        for meant, lost in zip(counts[::2], counts[1::2], strict=True) if counts else ():
            is_enough = meant >= min(FEWEST_CHANGES, math.prod(self.output.shape))
            if is_enough and lost > thresholds.ABSORBED_SHARE * meant:
                return lost / meant
        return 0.0

    def _bases(self) -> list[Value]:
        """Return the operands that the result may be an update of."""
        output = self.output
        if self.step.operator.has(Trait.UPDATES):
            found = [x for x in self.operands if x.source is output.source]
        else:
            found = self.operands[:2] if self.step.kind is Kind.ADD else []
        return [x for x in found if x.shape == output.shape and x.is_float and output.is_float]

    def _changes(self) -> list[Block]:
        """Count the elements of each term that were meant to change, and those that did not."""
        assert self.local is not None
        output, space, counts = self.output, self.output.space, []
        real = sample(output.real, space)
        for operand in self._bases():
            base = sample(space.take(operand.real), space)
            if operand.dtype is not output.dtype:
                real, base = (
                    space.cast(real, output.dtype.wide),
                    space.cast(base, operand.dtype.wide),
                )
            if space.may_have_any(unchanged := real == base):
                meant = sample(self.local.hi, space) != space.cast(base, operand.dtype.wide)
                if self.local.lo is not None:
                    meant |= sample(self.local.lo, space) != 0
                counts += [meant.sum(), (meant & unchanged).sum()]
        return counts


def _gap(real: complex, hi: complex, lo: complex) -> float:
    gap = abs(real - hi - lo)
    if gap == gap:
        return float(gap)
    return 0.0 if real == hi or (real != real and hi != hi) else math.inf


def _at(value: Value, at: tuple[int, ...]) -> Any:
    """Return an operand's element that is broadcast to a position of the result."""
    trailing = zip(at[len(at) - len(value.shape) :], value.shape, strict=False)
    return value.real[tuple(min(position, length - 1) for position, length in trailing)].item()


def _nans(value: Value) -> Block:
    return value.space.xp.isnan(value.widened())


def _replaced(value: Value, where: Block) -> Twin | None:
    return Twin(value.space.xp.where(where, 1.0, value.widened())) if value.is_float else None


def _has_floats(value: Value) -> bool:
    return value.is_float and 0 not in value.shape


def _largest(value: Value) -> float:
    """Return the largest finite magnitude."""
    if value.dtype.name in ("float32", "float64"):
        largest = max(float(value.real.max()), -float(value.real.min()))
        if largest < math.inf:
            return largest
    return float(_magnitudes(value).max())


def _magnitudes(value: Value) -> Any:
    size = abs(value.widened() if value.is_float else value.space.cast(value.real, "float64"))
    return value.space.xp.where(size < math.inf, size, 0.0)
