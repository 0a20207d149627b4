"""What a value carries with it: how wrong it is, and who made it so.

Blame is handed forward from operand to result, which gives what a walk back from the output
would, in constant memory.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from tensorlens.analysis.audit.errors import Element
from tensorlens.analysis.audit.thresholds import (
    COMPARABLE,
    DIED_AWAY,
    FLOAT64_UNIT,
    GOOD_ENOUGH,
    NOISE_SLACK,
    twin_unit,
)
from tensorlens.analysis.twin.program import Recipe
from tensorlens.arrays.values import Twin
from tensorlens.core.formats import Shortened
from tensorlens.operations.calls import Site
from tensorlens.operations.entry import ADDITIVE, UNKNOWN, Kind
from tensorlens.operations.operators import Operator
from tensorlens.tracing.sites import NOWHERE

Facts = dict[str, Any]

# A step's worst elements are looked up again only when its record is beaten by this factor.
_NEW_RECORD = 1.05
_AT_REST = DIED_AWAY**2
_CLOCK = itertools.count(1)


class Cause(StrEnum):
    NARROWING = "narrowing"
    CANCELLATION = "cancellation"
    ABSORPTION = "absorption"
    ACCUMULATION = "accumulation"
    OVERFLOW = "overflow"
    UNDERFLOW = "underflow"
    WRAPAROUND = "wraparound"
    DISCONTINUITY = "discontinuity"
    DOMAIN = "domain"
    SINGULARITY = "singularity"
    CONDITIONING = "conditioning"
    INTERNAL = "internal"


# These are faults in themselves. The others are rounding, which takes a magnifier to do harm.
OUTRIGHT = frozenset({Cause.OVERFLOW, Cause.UNDERFLOW, Cause.WRAPAROUND, Cause.DISCONTINUITY})


class KnownForm(NamedTuple):
    name: str
    line: int
    old: str
    new: str
    is_sure: bool  # or the culprit may be a like step elsewhere on its line


@dataclass(slots=True)
class Turns:
    """The calls that one instruction of a line has made, as a loop repeats them."""

    bit: int = 0  # their place in `History.upstream`
    count: int = 0
    peak: float = 0.0  # the largest magnitude that they have made
    operand: float = 0.0  # the largest in the latest call
    earlier_operand: float = 0.0  # and in the one before
    magnitude: float = 0.0  # of the latest result
    largest_move: float = 0.0  # of that magnitude, from one turn to the next
    shape: object = ()
    is_at_rest: bool = False

    def note(
        self, history: History, operands: Sequence[History], unit: float, shape: object = ()
    ) -> None:
        magnitude, upstream, operand = history.magnitude, 0, 0.0
        for each in operands:  # `max` takes ten times as long as a comparison
            upstream |= each.upstream
            if each.magnitude > operand:
                operand = each.magnitude
        if upstream & self.bit and shape == self.shape:  # it is fed back
            move = abs(magnitude - self.magnitude)
            if move > self.largest_move:
                self.largest_move = move
            self.is_at_rest = move < self.largest_move * _AT_REST and move < magnitude * _AT_REST
            # A library's function may move the same values twice, and that is no loop.
            if self.is_at_rest and history.step and history.step.kind not in (Kind.MOVE, Kind.CAST):
                history.last_move = max(move / magnitude, twin_unit(unit))
        else:
            self.largest_move, self.is_at_rest = 0.0, False
        self.count, self.magnitude, self.shape = self.count + 1, magnitude, shape
        if magnitude > self.peak:
            self.peak = magnitude
        self.earlier_operand, self.operand = self.operand, operand


@dataclass(slots=True, eq=False)
class Step:
    """Every call of one operator at one line, in one layer and phase."""

    operator: Operator
    site: Site
    layer: str
    backward: bool
    turns: Turns = field(default_factory=Turns)  # of the instruction that is running
    bit: int = 0  # those of all its instructions
    operand_dtypes: tuple[str, ...] = ()
    dtype: str = ""
    count: int = 0
    error_added: float = 0.0  # the largest of any run, as is the next
    error_so_far: float = 0.0
    coarsest_unit: float = 0.0
    total_added: float = 0.0
    absorptions: int = 0
    worst: tuple[Element, ...] = ()
    worst_error: float = 0.0  # when `worst` was taken
    unchecked: str = ""
    is_estimated: bool = False  # its twin only shows how large its error may be
    follows_estimate: bool = False  # its own error so far, or an earlier step's, is estimated
    is_tainted: bool = False  # it took what an unchecked step made
    drops_most: bool = False  # its twin has lost a term in most of its elements
    has_drifted: bool = False  # its twin was in doubt, and so is its error
    remark: str = ""
    shortened: Shortened | None = None  # its products were found to run in fewer bits
    known_form: KnownForm | None = None  # that it is the culprit in
    only_if_reached: bool = False  # unchecked, but worth listing only if an output depends on it
    in_float64: bool = False  # it rounds floats, and its twin worked in float64
    in_double_words: bool = False
    called: str = ""  # the library's function that it is a part of, where that is known
    derivative_of: str = ""
    peaks: dict[str, float] = field(default_factory=dict)  # its results' largest, by their dtype
    last_run: int = 0  # steps are listed by their first runs, and this orders their last ones

    op: str = field(init=False)
    kind: Kind = field(init=False)
    place: str = field(init=False)  # for a progress bar

    def __post_init__(self) -> None:
        self.op, self.kind = self.operator.name, self.operator.kind
        self.place = f"now at layer {self.layer}" if self.layer else f"now at line {self.site.line}"

    @staticmethod
    def unwatched(name: str) -> Step:
        """Return a stand-in for whatever made a value that no watched call did."""
        return Step(Operator(name, "", UNKNOWN, UNKNOWN.operands), NOWHERE, "", False)

    @property
    def is_function(self) -> bool:
        """Whether it is a function of single elements, whose formula is the library's choice."""
        return self.kind not in ADDITIVE and self.operator.operation.is_pointwise

    @property
    def shown(self) -> tuple[Element, ...]:
        """Its worst elements, unless their twins are no true values."""
        return () if self.follows_estimate else self.worst

    def note_run(self) -> None:
        self.count, self.last_run = self.count + 1, next(_CLOCK)

    def note_precision(self, is_double: bool, is_float: bool) -> None:
        self.in_double_words |= is_double
        self.in_float64 |= is_float and not is_double

    def note_added(self, error: float) -> None:
        self.total_added += error
        if error > self.error_added:
            self.error_added = error

    def note_error(self, history: History, dtype: str) -> bool:
        """Take in the error so far of one run. Return whether `worst` should now be replaced."""
        error = history.error
        if history.magnitude > self.peaks.get(dtype, 0.0) and not history.noise:
            self.peaks[dtype] = history.magnitude
        if history.estimated:
            self.follows_estimate |= history.is_estimate
        if error > self.error_so_far:
            self.error_so_far, self.coarsest_unit = error, history.coarsest_unit
        if not error > self.worst_error * _NEW_RECORD:
            return False
        self.worst_error, self.dtype = error, dtype  # one line may run in several dtypes
        return True


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that one step did. `facts` holds the numbers that its explanation needs."""

    step: Step
    cause: Cause | None = None
    size: float = 0.0  # the error that it added, or the factor by which it magnified one
    facts: Facts = field(default_factory=dict)
    shown: tuple[Element, ...] = ()  # elements that show it, where the step's worst may not

    def noting(self, **facts: object) -> Finding:
        return replace(self, facts=self.facts | facts)


@dataclass(frozen=True, slots=True)
class Noise:
    """The value ought to be zero, and is the rounding left over from numbers of size `scale`."""

    step: Step
    scale: float
    order: float = 1.0  # the power of the roundoff: 2 once squared, 1/2 under a root
    is_converged: bool = False  # not zero by an identity, but the end of an iteration


@dataclass(slots=True)
class History:
    """Treated as frozen, but built field by field on the hot path."""

    step: Step | None = None  # the last to write the value; None for an input
    error: float = 0.0
    absolute: float = 0.0
    rms: float = 0.0
    magnitude: float = 0.0
    working_unit: float = 0.0  # of the coarsest input, or of autocast; 0 for data made on the way
    coarsest_unit: float = 0.0  # of the formats whose rounding is a part of the error
    resolution: float = 0.0  # of a spectrum: the roundoff that blurs its zeros, in the twin too
    origin: Finding | None = None
    magnifier: Finding | None = None
    leader: Step | None = None  # the step that has added the most error over all its runs
    narrowing: Finding | None = None
    underflow: Finding | None = None  # harmless so far
    absorbed: Finding | None = None  # the last arithmetic was an update that mostly vanished
    beyond_range: Finding | None = None  # it left float64's range, so the twin cannot show it
    hidden: Finding | None = None  # an overflow that a clamp has made finite, in the twin too
    stray: Finding | None = None  # compiled code has computed something other than its source
    lost: Finding | None = None  # a cancellation that may have cost the twin up to `size`
    blind: Step | None = None  # its twin dropped a term too, so a perturbed twin goes along
    blind_for: int = 0  # how many steps ago
    perturbed: Twin | None = None  # a buffer's moves on into its shadow
    branch: Finding | None = None  # its shape hangs on a comparison that flips
    noise: Noise | None = None
    first_nan: Finding | None = None
    first_inf: Finding | None = None
    unchecked: frozenset[Step] = frozenset()
    estimated: frozenset[Step] = frozenset()
    last_sum: Step | None = None  # the latest step on the error's path at which terms could cancel
    upstream: int = 0  # a bit for each instruction that it depends on
    has_converged: bool = False  # it comes from a loop whose residual has died away
    last_move: float = 0.0  # relative, of a loop's twin that has come to rest; 0 for no such loop
    ruined_for: int = 0  # how many steps in a row have had no digit right
    from_gradient: bool = False
    from_spectrum: bool = False
    from_shortened: bool = False  # a product in fewer bits, such as TF32, is behind it
    from_arrays: bool = False  # False for arithmetic on Python's constants alone
    recipe: Recipe | None = None
    is_leafs_gradient: bool = False  # and so still a gradient after it was clipped or unscaled

    @property
    def unit(self) -> float:
        return self.coarsest_unit or FLOAT64_UNIT

    @property
    def is_rough(self) -> bool:
        """Whether its twin is no better than float64."""
        return bool(self.unchecked or self.estimated)

    @property
    def is_estimate(self) -> bool:
        """One in float64 counts for nothing beside the measured error of a narrower step."""
        is_outweighed = self.unit > FLOAT64_UNIT and self.overstated == 1
        return bool(self.estimated) and not is_outweighed

    @property
    def overstated(self) -> float:
        """The factor by which an estimated error may exceed the true one."""
        factor = self.origin.facts.get("overstated") if self.origin else None
        return 1.0 if factor is None else float(factor) * COMPARABLE

    @property
    def is_in_doubt(self) -> bool:
        return self.lost is not None and self.lost.size > GOOD_ENOUGH * self.magnitude

    @property
    def doubt(self) -> float:
        """How far the twin may be from the truth: it has lost as many digits as the real values."""
        if self.is_rough or self.is_in_doubt:
            return math.inf
        u = self.coarsest_unit or 1.0
        flushed = sys.float_info.min if self.blind else 0.0
        return NOISE_SLACK * twin_unit(u) * max(self.absolute / u, self.magnitude) + flushed

    @property
    def is_gradient(self) -> bool:
        return self.is_leafs_gradient or (self.step is not None and self.step.backward)


def merge(old: History, new: History) -> History:
    """Return the history of a buffer of which only a part was written."""
    main, other = (old, new) if old.error > new.error else (new, old)
    return replace(
        main,
        step=new.step,
        absolute=max(old.absolute, new.absolute),
        magnitude=max(old.magnitude, new.magnitude),
        working_unit=max(old.working_unit, new.working_unit),
        resolution=max(old.resolution, new.resolution),
        narrowing=main.narrowing or other.narrowing,
        underflow=main.underflow or other.underflow,
        absorbed=new.absorbed,
        beyond_range=old.beyond_range or new.beyond_range,
        hidden=old.hidden or new.hidden,
        stray=old.stray or new.stray,
        lost=old.lost or new.lost,
        blind=old.blind or new.blind,
        recipe=new.recipe,
        branch=old.branch or new.branch,
        noise=main.noise if other.noise or not other.magnitude else None,
        first_nan=old.first_nan or new.first_nan,
        first_inf=old.first_inf or new.first_inf,
        unchecked=old.unchecked | new.unchecked,
        estimated=old.estimated | new.estimated,
        upstream=old.upstream | new.upstream,
        last_move=max(old.last_move, new.last_move),
        has_converged=old.has_converged or new.has_converged,
        from_gradient=old.from_gradient or new.from_gradient,
        from_spectrum=old.from_spectrum or new.from_spectrum,
        from_shortened=old.from_shortened or new.from_shortened,
        from_arrays=True,
    )
