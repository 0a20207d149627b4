"""The room that a page may give to whole arrays."""

from __future__ import annotations

import numbers

from tensorlens.arrays import type_name
from tensorlens.results.wording import size_text

# With base64, a larger one would pass the longest string that a browser can hold (512 MiB).
MAX_BUDGET = 256_000_000


def checked_budget(budget: object) -> int:
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise TypeError(f"budget is a number of bytes, not {type_name(budget)}.")
    if not 0 <= float(budget) <= MAX_BUDGET:
        raise ValueError(
            f"budget must be from 0 to {MAX_BUDGET:,} bytes, not {budget}: "
            f"a browser cannot open much more than {size_text(MAX_BUDGET)} of values."
        )
    return int(float(budget))
