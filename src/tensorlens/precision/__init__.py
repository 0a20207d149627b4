"""Double-word arithmetic over the array API, and the rule for each operation in it."""

from tensorlens.precision.double import BITS, Double
from tensorlens.precision.errors import NoRule

__all__ = ["BITS", "Double", "NoRule"]
