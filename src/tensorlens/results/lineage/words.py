"""A history in words."""

from __future__ import annotations

import math

from tensorlens.analysis.lineage.trails import Change, Occasion, Trail
from tensorlens.operations.calls import Site
from tensorlens.tracing.sites import file_label

ARROW = " → "
_LONGEST_CHAIN = 6

_REASONS = {
    Occasion.REQUESTED: "as the code asks",
    Occasion.DEFAULT: "{op} was given no dtype, and chose {dtype}",
    Occasion.PROMOTION: "{other} is {dtype} and decided the result",
    Occasion.AUTOCAST: "autocast chose {dtype}",
    Occasion.ASSIGNMENT: "stored into an existing {target} array",
    Occasion.INHERITED: "{op} takes its dtype and device from {other}",
    Occasion.GRADIENT: "a gradient takes the dtype and device of its tensor",
    Occasion.PYTHON: "a Python number is {dtype}",
    Occasion.OPERATION: "{op} gives {dtype} here",
    Occasion.MISSING: "{op} leaves values missing, and {source} has no NaN: use a nullable dtype",
    Occasion.UNSEEN: "inside {op}, which cannot be watched",
}


def where(site: Site) -> str:
    return f"{file_label(site.file)}, line {site.line}" if site.file else ""


def chain(dtypes: list[str]) -> str:
    if len(dtypes) > _LONGEST_CHAIN:
        dtypes = [*dtypes[:3], "…", *dtypes[-2:]]
    return ARROW.join(dtypes)


def label(trail: Trail) -> str:
    """Return the chain of dtypes, that of devices, or both: whichever changed."""
    moves = [each.device for each in trail.changes if each.device != each.from_device]
    dtypes, places = trail.dtypes, [trail.origin.device, *moves]
    return ", ".join(chain(each) for each in (dtypes, places) if each[1:]) or dtypes[0]


def transition(change: Change) -> str:
    pairs = (change.from_dtype, change.to_dtype), (change.from_device, change.device)
    return ", ".join(ARROW.join(pair) for pair in pairs if pair[0] != pair[1]) or change.to_dtype


def reason(change: Change) -> str:
    decider, is_move = change.decider, change.from_dtype == change.to_dtype
    text = _REASONS[change.cause].format(
        op=_called(change.op),
        dtype=change.to_dtype,
        source=change.from_dtype,
        target=change.device if is_move else change.to_dtype,
        other=f"`{decider.text}`" if decider and decider.text else "another operand",
    )
    if decider and decider.has_axes and change.of_result and change.loss != 0:
        text += ", since an operand with axes outranks one without"
    if decider and decider.origin.op and decider.origin.site.file:
        origin = decider.origin
        text += f"; it has been {origin.dtype} since {origin.op} ({where(origin.site)})"
    return text


def _called(op: str) -> str:
    return "compiled code" if op == "compiled" else op


def _part_left_out(change: Change) -> str:
    is_complex = "complex" in change.from_dtype
    return {"real": "imaginary", "imag": "real"}.get(change.op, "") if is_complex else ""


def loss(change: Change) -> str:
    if part := _part_left_out(change):
        return f"{part} part left out"
    if change.cause is Occasion.INHERITED:
        return "new values"
    if change.loss is None:
        return "loss not measured"
    if change.loss == 0:
        is_part = change.of_result and "complex" in change.from_dtype
        return "not a cast" if is_part and "complex" not in change.to_dtype else "nothing lost"
    if math.isinf(change.loss):
        return "values out of range"
    if change.of_result:
        return f"result off by up to {change.loss:.3g}"
    return f"lost up to {change.loss:.3g}"


def headline(trail: Trail) -> str:
    """Say what was lost and where, without repeating the chain."""
    lossy = [each for each in trail.changes if each.loss]
    if lossy:
        first, worst = lossy[0], max(lossy, key=lambda each: each.loss or 0.0)
        text = f"The first lossy step is {_step(first)}"
        text += "." if worst is first else f"; the largest loss is at {_step(worst)}."
        return text + f" There {worst.changed}." * bool(worst.changed)
    if part := next(filter(None, map(_part_left_out, trail.changes)), ""):
        return f"The {part} part was left out on purpose and not measured. No other loss was found."
    if any(each.loss is None for each in trail.changes):
        return "No loss was found, but not every change could be measured."
    if trail.has_changed:
        return "No recorded conversion lost anything."
    return "No change of dtype or device was recorded."


def _step(change: Change) -> str:
    place = where(change.site)
    return f"{transition(change)}{f' in {place}' if place else ''} ({loss(change)})"


def caveats(trail: Trail) -> list[str]:
    found = []
    if trail.omitted:
        found.append(f"Changes left out of the middle of this long history: {trail.omitted:,}.")
    if trail.unseen:
        found.append(f"The values went through {_called(trail.unseen)}, whose casts are unseen.")
    if trail.is_partial:
        found.append("The buffer was written in parts, so this may not hold for every element.")
    return found
