"""Every threshold of an audit. `u` is the unit roundoff of the coarsest format behind a result."""

from __future__ import annotations

import math

from tensorlens.analysis.error import ordinary as ordinary
from tensorlens.analysis.error import ruined as ruined
from tensorlens.analysis.error import suspect as suspect
from tensorlens.precision import BITS

FLOAT64_UNIT = 2.0**-53

# A unit roundoff above this is that of a format of 16 bits or fewer.
SHORT_FORMAT = 2.0**-16
# Integers are exact, so they count as finer than any float.
INTEGER_UNIT = 2.0**-64

# An operand has a part in a result's error if its own is within this factor of the largest.
COMPARABLE = 8.0
# A step that multiplies the error by this much is worth remembering, and worth a careful measure.
NOTABLE_GAIN = 8.0
# Sound 16-bit code has steps that multiply the error by ten or twenty.
ALARMING_GAIN = 32.0
# The twin's roundoff is the real run's, scaled by their precisions, give or take this factor.
NOISE_SLACK = 64.0
# A twin is good enough within this share of the truth, and of the output's error or roundoff.
GOOD_ENOUGH = 2.0**-26
# A loop's residual has died away once it is this share of what it was.
DIED_AWAY = 1 / 32
# After this many ruined steps in a row, the real error no longer tells how large the twin's is.
LONGEST_RUIN = 8
# A step is the origin of an error when it made at least this share of it by itself.
OWN_SHARE = 0.5
# An addition has absorbed its operand when more than this share of its changes were lost.
ABSORBED_SHARE = 0.5
# Compiled code with this many times its source's error computes something else.
STRAYS = 1000.0
# An estimated error may fall short of the true one by this factor.
UNDERSTATED = 4.0


def reference_digits(error: float, u: float) -> int:
    """How many of the twin's digits to trust: it loses as many as the real run, from more."""
    twin_error = NOISE_SLACK * min(max(error, u), 1.0) * twin_unit(u) / u
    return min(17, math.floor(-math.log10(twin_error)))


def twin_unit(u: float) -> float:
    return 2.0**-BITS if u <= FLOAT64_UNIT else FLOAT64_UNIT
