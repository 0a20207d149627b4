"""What was measured of one result of one step, and closer looks that are taken only on demand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.errors import Error, measure, sample
from tensorlens.analysis.audit.history import History, Tally
from tensorlens.analysis.twin.kinds import INTEGER_ARITHMETIC, Kind
from tensorlens.analysis.twin.places import Number
from tensorlens.analysis.twin.redo import Redo
from tensorlens.analysis.twin.values import Value, Words

_POLES = frozenset("arctanh atanh tan lgamma digamma gammaln erfinv ndtri xlogy".split())
_CAN_NARROW_INTEGERS = (Kind.CAST, Kind.MOVE, Kind.ADD, Kind.MULTIPLY)
_FEWEST_CHANGES = 8  # in a sample, to say what share of them was lost


class Evidence:
    """`error` is against the twin, and `own` against the step redone from the real operands."""

    absorbed_share = 0.0  # of the changes that an addition should have made, if most were lost

    def __init__(
        self,
        step: Tally,
        redo: Redo,
        at: int,
        operands: Sequence[Value],
        histories: Sequence[History],
        twin: Words,
        local: Words | None,
    ) -> None:
        output = redo.outputs[at]
        assert output is not None
        self.step, self.histories, self.number = step, histories, output.number
        self.autocast = redo.operation.autocast
        self._redo, self._at, self._operands = redo, at, operands
        self.output, self._twin, self._local = output, twin, local
        self.error = measure(output, twin, whole_range=step.backward, find_flushed=local is twin)
        self.own = self.error if local is twin else Error()
        if local is not twin and local is not None:
            typical = self.error.typical if self.error.relative < 1 / 2 else None
            self.own = measure(output, local, typical=typical, find_flushed=True)
        if step.kind is Kind.ADD and self.own.absolute and output.is_float:
            self.absorbed_share = self._absorbed_share()

    @property
    def made_the_error(self) -> bool:
        """Whether the step's own error explains the worst element's."""
        if self._local is None or self._local is self._twin:
            return self._local is not None
        at = self.error.worst
        real = self.output.real[at].item()
        own, total = (_gap(real, words, at) for words in (self._local, self._twin))
        return own >= thresholds.OWN_SHARE * total and own > 0

    @property
    def is_integer_arithmetic(self) -> bool:
        return (
            self.step.kind in INTEGER_ARITHMETIC
            or self.step.kind is Kind.MOVE
            and not self.has_float_operand
        )

    @property
    def is_discrete(self) -> bool:
        """Whether the step turns floats into a choice among few values."""
        return self.step.kind is Kind.STEP or (not self.output.is_float and self.has_float_operand)

    @property
    def has_float_operand(self) -> bool:
        return any(each.is_float for each in self._operands)

    @property
    def has_constant(self) -> bool:
        """Whether a non-zero number that no step made takes part."""
        numbers = self._redo.operation.args if self.step.kind is Kind.ADD else ()
        known = {id(each.source) for each in self._operands}
        return any(isinstance(x, int | float) and x and id(x) not in known for x in numbers)

    def twin_unit(self, u: float) -> float:
        return thresholds.twin_unit(u if not self._twin_has_low_words() else 0.0)

    def _twin_has_low_words(self) -> bool:
        return self._twin.lo is not None and self.number.part != "float64"

    def measure_carefully(self) -> Error:
        if len(self.output.shape) < 2:
            return self.error
        return measure(self.output, self._twin, typical=self.error.typical, careful=True)

    def at_worst(self) -> dict[str, float | str]:
        at = self.error.worst
        return {"real": self.output.real[at].item(), "reference": self._twin.hi[at].item()}

    def worst_is_flushed(self) -> bool:
        limits = self.number.limits
        if not self.own.flushed or self._local is None or limits is None:
            return False
        return bool(abs(self._local.hi[self.own.worst].item()) < limits.smallest_normal)

    def left_the_range(self, u: float) -> bool:
        too_wrong = self.own.relative > thresholds.ordinary(u)
        return self.own.relative == math.inf or (too_wrong and self.worst_is_flushed())

    def _magnitudes(self, value: Value) -> Any:
        size = abs(
            value.space.cast(value.real, "complex128" if value.number.kind == "c" else "float64")
        )
        return value.space.xp.where(size < math.inf, size, 0.0)

    def largest_operand(self) -> float:
        filled = [each for each in self._operands if 0 not in each.shape]
        return max((float(self._magnitudes(each).max()) for each in filled), default=0.0)

    def typical_term(self) -> float:
        """Return the size of the terms that a sum or a contraction adds up."""
        filled = [each for each in self._operands if each.is_float and 0 not in each.shape]
        means = [float(self._magnitudes(each).mean()) for each in filled]
        if self.step.kind is Kind.PRODUCT or not means:
            return 0.0
        return math.prod(means[-2:]) if self.step.kind is Kind.CONTRACTION else means[0]

    def terms(self) -> float:
        if self.step.kind is Kind.CONTRACTION or not self._operands:
            return 0.0
        given, made = math.prod(self._operands[0].shape), math.prod(self.output.shape)
        return float(given // made if given > made else given)

    def agreement(self) -> dict[str, float | str]:
        """For a subtraction: how many leading digits its operands share at the worst element."""
        if self.step.kind is not Kind.ADD:
            return {}
        at, shape, sizes = self.error.worst, self.output.shape, [0.0]
        for each in self._operands:
            if len(each.shape) <= len(shape):
                index = [
                    i if n > 1 else 0 for i, n in zip(at[::-1], each.shape[::-1], strict=False)
                ]
                if all(i < n for i, n in zip(index, each.shape[::-1], strict=True)):
                    sizes.append(abs(each.real[tuple(index[::-1])].item()))
        return agreeing_digits(max(sizes), abs(self._twin.hi[at].item()))

    def narrowed_from(self) -> Number | None:
        """Return the dtype of an operand whose values this step's dtype cannot hold."""
        number, kind = self.number, self.step.kind
        if number.limits is None:
            return None
        if kind in (Kind.CAST, Kind.MOVE):
            wider = [x.number for x in self._operands if is_wider(x.number, number)]
            wider = [x for x in wider if x.limits or kind is Kind.CAST]
            return (
                wider[0]
                if wider
                else _PYTHON_FLOAT
                if kind is Kind.CAST and not self._operands
                else None
            )
        for each in self._operands:
            if each.place is None and type(each.source) is float:
                continue  # a Python float takes the array's precision by design
            if is_wider(each.number, number) and (each.is_float or kind in _CAN_NARROW_INTEGERS):
                if each.is_float or self._has_long_integers(each):
                    return each.number
        return None

    def _has_long_integers(self, value: Value) -> bool:
        assert self.number.limits is not None
        return 0 not in value.shape and bool(
            self._magnitudes(value).max() > 2.0**self.number.limits.precision
        )

    def order_of_noise(self) -> float | None:
        """Return the power of the roundoff in the result; None where noise is divided by."""
        orders = [each.noise.order if each.noise else 0.0 for each in self.histories]
        kind, name, args = self.step.kind, self.step.op, self._redo.operation.args
        if kind is Kind.DIVIDE:
            divisor = args[0 if name == "reciprocal" else 1]
            pairs = zip(self._operands, orders, strict=True)
            return None if any(order and x.source is divisor for x, order in pairs) else max(orders)
        if kind is Kind.LOG or name == "rsqrt":
            return None
        if kind is Kind.ROOT:
            return max(orders) / (3 if name == "cbrt" else 2)
        if kind is Kind.POWER and name not in ("abs", "absolute"):
            exponent = args[1] if len(args) > 1 and isinstance(args[1], int | float) else 2
            return max(orders) * exponent if exponent > 0 else None
        if kind in (Kind.MULTIPLY, Kind.CONTRACTION):
            squared = len(args) == 2 and args[0] is args[1]
            has_bias = kind is Kind.CONTRACTION and len(orders) > 2
            return None if has_bias else sum(orders) * (2 if squared else 1)
        return max(orders) * (2 if name == "var" else 1)

    def is_cured_by_restoring_flushed(self) -> bool:
        """Redo the step from the real operands, with only their tiny elements put right."""

        def restored(value: Value) -> Words | None:
            limits = value.number.limits
            if value.twin is None or limits is None:
                return None
            # They may have been widened, or scaled up, since they were flushed.
            real, hi = value.widened(), value.twin.hi
            lost = (abs(hi) < limits.smallest_normal) | (real == 0)
            return Words(value.space.take(value.space.xp.where(lost, hi, real)))

        cured = self._redo.run(restored)[self._at]
        if cured is None:
            return False
        at = self.error.worst
        left, was = (_gap(x[at].item(), self._twin, at) for x in (cured.hi, self.output.real))
        return left < was / 4

    def twin_underflows(self) -> bool:
        """Whether an exponential or a product of finite, non-zero numbers gave zero."""
        if 0 in self.output.shape or not self.output.is_float or (self._twin.hi != 0).all():
            return False
        if self.step.kind is Kind.PRODUCT:
            return not self._has_zero_operand()
        return not self.non_finite_operands()[1]

    def non_finite_operands(self) -> tuple[bool, bool]:
        """Return whether the operands hold a NaN, and whether they hold an infinity."""
        operation = self._redo.operation
        constants = [x for x in (*operation.args, *operation.kwargs.values()) if type(x) is float]
        nan, inf = any(map(math.isnan, constants)), any(map(math.isinf, constants))
        for each in self._operands:
            if each.is_float:
                real = each.widened()
                nan = nan or bool(each.space.xp.isnan(real).any())
                inf = inf or bool(each.space.xp.isinf(real).any())
        return nan, inf

    def is_at_a_pole(self) -> bool:
        """Whether the true result is infinite or undefined, as against too large."""
        if self.step.op in _POLES or self.step.kind in (Kind.LOG, Kind.ROOT):
            return True
        constants = self._redo.operation.args
        divides = self.step.kind in (Kind.DIVIDE, Kind.POWER, Kind.STEP, Kind.OTHER)
        zero = any(isinstance(x, int | float) and x == 0 for x in constants)
        return divides and (zero or self._has_zero_operand())

    def _has_zero_operand(self) -> bool:
        return any(bool(((x.twin or (x.widened(),))[0] == 0).any()) for x in self._operands)

    def _absorbed_share(self) -> float:
        assert self._local is not None
        output, space = self.output, self.output.space
        real = space.cast(sample(output.real), output.number.wide)
        for operand in self._operands[:2]:
            if operand.shape != output.shape or not operand.is_float:
                continue
            base = space.cast(sample(space.take(operand.real)), operand.number.wide)
            changed = sample(self._local.hi) != base
            if self._local.lo is not None:
                changed |= sample(self._local.lo) != 0
            count, lost = int(changed.sum()), int((changed & (real == base)).sum())
            if (
                count >= min(_FEWEST_CHANGES, len(real))
                and lost > thresholds.ABSORBED_SHARE * count
            ):
                return lost / count
        return 0.0


_PYTHON_FLOAT = Number("float64", "f", 8, None)


def agreeing_digits(operand: float, result: float) -> dict[str, float | str]:
    if not 0 < result < operand < math.inf:
        return {}
    return {"digits": float(math.floor(math.log10(operand) - math.log10(result)))}


def is_wider(source: Number, target: Number) -> bool:
    if source.limits is None:
        return source.kind == "i" and 2.0 ** (-8 * source.itemsize) < target.unit
    return source.unit < target.unit or source.kind == "c" != target.kind


def _gap(real: Any, twin: Words, at: tuple[int, ...]) -> float:
    hi = twin.hi[at].item()
    if real == hi and twin.lo is None or (real != real and hi != hi):
        return 0.0
    gap = abs(real - hi - (0.0 if twin.lo is None else twin.lo[at].item()))
    return 0.0 if real == hi and not np.isfinite(hi) else float(gap) if gap == gap else math.inf
