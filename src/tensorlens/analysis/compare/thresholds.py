"""Every threshold of a comparison. `u` is the unit roundoff of the coarser side."""

from __future__ import annotations

from tensorlens.analysis.error import ordinary as ordinary
from tensorlens.analysis.error import ruined as ruined
from tensorlens.analysis.error import suspect as suspect

# Pairs of values on which explanations are tried, before one is checked against every element.
SAMPLE = 2048
# Elements that are listed, and that must stand up to a second look for a verdict of `different`.
WORST = 8
# Elements on each side of one of those, along each axis, that give its local magnitude.
NEIGHBOURS = 16
# Fewer distinct values than this show no pattern: any two points lie on a line.
PATTERN = 8

# Up to this many elements, a sparse or broadcast array is read like any other.
SMALL = 1 << 22
# Beyond this many, elements that take no memory are not visited one by one: it would take minutes.
ENDLESS = 1 << 32

# A cast moves values anywhere within half an ulp. Much less is noise around round numbers.
LEAST_MOVE = 1 / 64
# The rounded values must carry this many bits between them: 1.0 is the rounding of too much.
CARRIED_BITS = 7
# Most must use the last place kept, or all but these bits of it: 3.000 is no printout.
UNUSED_BITS = 3
# And the odds that they are so round by chance must be below two to the minus this.
CHANCE_BITS = 12
# Half of the values of a format use its last bit. With far fewer, they only happen to fit it.
FULL_SHARE = 1 / 8

# Two values that change places may be chance, unless they have many digits or move in numbers.
MOVED_VALUES = 3
MOVED_ELEMENTS = 16

# Quantized values lie evenly over a step, with a standard deviation of 0.29 of it. Values that
# gather more closely than this around the levels had them before.
STEP_SPREAD = 0.25
# Up to this many levels are 5 bits' worth, and so waste 8 bits; from this many, 4 bits are filled.
COARSE_LEVELS = 33
FULL_NIBBLE = 14

# Two unrelated arrays lie 1.4 of their spread apart. Within this share of it they are a pair.
RELATED = 0.5

# A factor is round by design if its last digit is worth this many times its uncertainty.
ROUND_AMOUNT = 100
# A mean is not chance at this many standard errors.
SIGNIFICANT = 6.0
# The largest of many rounding errors lies within this factor of their root mean square.
TAIL = 16.0
# Roundings of an exponent that sound code may add up, and the most that this is allowed to excuse.
EXPONENT_ROUNDINGS = 6.0
LARGEST_EXCUSE = 0.75
# Noise fills the values that it dominates: most of them disagree, or of many at least this share.
NOISY_SHARE = 1 / 16
# Averaging can leave noise this far below the rounding of one term.
AVERAGED = 1 / 64
# A repeated value of this size, equal on both sides, is a mask or a fill value (-9999, -1e9) and
# says nothing of the size of the data.
SENTINEL = 9984.0  # which is 9999 in bfloat16
# Values are whole by design, not for want of bits, when one is at least this many ulps.
WHOLE_ULPS = 16
# Among subnormal numbers, where ulps are coarse, rounding is no more than this many of them.
SUBNORMAL_ULPS = 2


def systematic(u: float) -> float:
    """The common factor or offset that one rounded sum or norm can put on all values."""
    return float(u ** (5 / 6))


def residual_grain(u: float) -> float:
    """The coarsest spacing that marks what cancellation left, rather than halves and quarters."""
    return min(ruined(u), 1 / 16)


def residual_grains(u: float) -> float:
    """How many of those spacings rounding in the cancelled terms can amount to."""
    return max(suspect(u) / u, 32.0)
