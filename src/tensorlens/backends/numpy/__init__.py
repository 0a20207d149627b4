"""numpy."""

from tensorlens.arrays.host import adapt as adapt
from tensorlens.arrays.host import printout as printout
from tensorlens.arrays.host import settings as settings
