"""TF32 and its like, in words."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlens.analysis.audit.history import Step
from tensorlens.core.formats import float_format
from tensorlens.results.audit.causes import where
from tensorlens.results.wording import listing, plural


def shortened_words(steps: Sequence[Step], subject: str = "The code") -> str:
    """Say which steps were found to multiply in fewer bits, and how to stop that."""
    settings = [step.shortened for step in steps if step.shortened]
    held, first = settings[0].held, steps[0]
    others = f", and in {plural(len(steps) - 1, 'more step')}" * (len(steps) > 1)
    ways = [f"`{way}`" for way in dict.fromkeys(each.way_off for each in settings)]
    return (
        f"{subject} multiplies in {held.name}, which holds "
        f"{held.digits:.1f} digits, in the {first.op} at {where(first)}{others}. "
        f"{listing(ways)} {'turns' if len(ways) == 1 else 'turn'} that off."
    )


def format_in(steps: Sequence[Step], name: str) -> str:
    """Mend the name of a format that was told by its precision: TF32 has that of float16."""
    named = float_format(name)
    if named is None or any(step.dtype == name for step in steps):
        return name
    held = (step.shortened.held for step in steps if step.shortened)
    return next((each.name for each in held if each.unit == named.unit), name)
