"""Double-word arithmetic over the array API, and the rule for each operation in it."""

from tensorlens.precision.double import BITS, DoubleWord
from tensorlens.precision.errors import NoRule

__all__ = ["BITS", "DoubleWord", "NoRule"]
