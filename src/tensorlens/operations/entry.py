"""What an entry in the table of operations can say. Analyses go by this, and never by a name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from tensorlens.precision.errors import Rule as Rule


class Kind(Enum):
    CAST = auto()  # one operand's values, in another array or dtype
    MOVE = auto()  # picks and arranges values
    ADD = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    ROOT = auto()
    EXP = auto()
    LOG = auto()
    SUM = auto()  # many terms added inside one kernel
    PRODUCT = auto()  # many factors
    CONTRACTION = auto()  # sums of products
    SOLVE = auto()
    STEP = auto()  # piecewise constant, so a tiny error can flip it
    OTHER = auto()


ADDITIVE = (Kind.ADD, Kind.SUM)
# Integer results of these kinds are numbers, which can wrap round.
INTEGER_ARITHMETIC = frozenset(
    {Kind.CAST, Kind.ADD, Kind.MULTIPLY, Kind.POWER, Kind.SUM, Kind.PRODUCT, Kind.CONTRACTION}
)


class Use(Enum):
    """What an operand means."""

    DATA = auto()  # the result is made of its values
    OPTION = auto()  # an axis, a shape or the like
    INDEX = auto()  # only says which elements are meant
    TARGET = auto()  # is written to, and has no say in what is written
    STORED = auto()  # goes into the target, in the target's dtype
    FILL = auto()  # goes into the result, and has no say in its dtype
    LIKE = auto()  # lends its dtype and device, and none of its values
    BRANCH = auto()  # its sign chooses a side of a kink
    DIVISOR = auto()
    EXPONENT = auto()


class Trait(Enum):
    POLE = auto()  # infinite at some finite argument, as every logarithm and division is too
    MODULO = auto()
    SATURATES = auto()  # smooth, and rounds to 0, to ±1 or to its argument far enough out
    LOG_OF_SUM = auto()
    ADDS_TERMS = auto()  # each result is a plain sum or mean, of elements or of their products
    SCATTERS_SUMS = auto()  # a layer that adds its operand's rows into zeros
    ORDERS = auto()  # says which value is larger, and gives some answer for a NaN too
    FILLS_LIMITS = auto()  # puts the largest number of its dtype in the place of an infinity
    TIES = auto()  # rounds to nearest, and at a tie either way is right
    COMPARES = auto()
    GIVES_INDICES = auto()
    SHAPED_BY_VALUES = auto()
    WRAPS = auto()  # an integer result can wrap round, though its kind does no arithmetic
    BITWISE = auto()  # an integer result is a pattern, and cannot wrap round
    PACKS = auto()  # the width of its integers is a part of its meaning
    CONVERTS = auto()  # a change of dtype or device is all that it is for
    FUSED = auto()  # what a program gives when compiled; its operand is what its steps gave
    TO_PYTHON = auto()
    TAKES_PART = auto()  # of a complex number
    JOINS = auto()  # every value of every operand is in the result
    ONE_RESULT_EACH = auto()
    WRITES_SOME = auto()  # the rest of the target stays as it was
    UPDATES = auto()  # adds a change to each operand that it writes to
    WORDWISE = auto()  # where its reference refuses, running it on each word is exact too
    COLLECTS = auto()  # stores what other code gives it, in a dtype that was chosen beforehand
    UNINITIALISED = auto()
    DRAWS_BITS = auto()  # its draws carry none of an operand's digits
    SHUFFLES = auto()
    PIVOTS = auto()  # its integers are a factorisation's, and belong with their own floats
    FREE_ORDER = auto()  # any order of its first result's values is right
    # A linear transform, or eigenvalues: its zeros are meant, and are only as sharp as its operand.
    SPECTRUM = auto()
    CUTS_RANK = auto()  # drops small singular values, which a twin in float64 would do too


class Way(Enum):
    """How to get a reference in double words, for an operation with no function of its own."""

    MOVED = auto()  # the library's operator moves each word by itself
    ADDED = auto()  # it only adds elements up, which it does exactly to short slices of the words
    COMPOSED = auto()  # a backend puts it together from other references


@dataclass(frozen=True, eq=False)
class Operation:
    """One mathematical operation, whichever library runs it."""

    name: str
    kind: Kind
    # In double words. With None, a backend may still derive one from the library's own code.
    reference: Rule | Way | None = None
    # In order, each `name` or `name:use`, and `_` for an option. `a|b` gives one two names.
    operands: str = "x"
    traits: tuple[Trait, ...] = ()
    degree: float = 1.0  # scaling its operand by t scales the result by this power of t
    on_scalars: Callable[..., tuple[float, float]] | None = None  # the reference, on plain floats
    in_balls: Rule | None = None  # the reference at any precision, with the same arguments
    on_complex: Rule | Way | None = None  # the reference where an operand is complex
    condition: Callable[..., float] | None = None  # one of `precision.conditioning`
    is_pointwise: bool = False
    # The result whose columns may have any sign, and the one whose rows must follow them.
    free_signs: tuple[int, int | None] | None = None
    values_at: int | None = None  # the result whose equal values leave their columns free to turn

    @property
    def can_wrap(self) -> bool:
        """Whether an integer result of integer operands is a number, not a pattern or a choice."""
        if self.kind in (Kind.OTHER, Kind.SOLVE):
            return Trait.BITWISE not in self.traits
        return self.kind in INTEGER_ARITHMETIC or Trait.WRAPS in self.traits


UNKNOWN = Operation("unknown", Kind.OTHER)
