"""The note under an error about dtypes or devices."""

from __future__ import annotations

from tensorlens.analysis.lineage.mismatches import Edit, Mismatch, Remedy, Suspect, mismatch_of
from tensorlens.results.lineage import words
from tensorlens.results.wording import aligned, shortened
from tensorlens.tracing.failures import Failure

_MARK = "tensorlens: "
_MOST_ROWS = 8


def explain(failure: Failure) -> None:
    """Add a note to the error, once. Its type and its message stay as they are."""
    error = failure.error
    if any(str(each).startswith(_MARK) for each in getattr(error, "__notes__", ())):
        return
    if mismatch := mismatch_of(failure):
        error.add_note(_note(mismatch))


def _note(mismatch: Mismatch) -> str:
    suspects, forward = mismatch.suspects, mismatch.forward
    rows = [
        [_name(suspects, at), x.dtype, x.device, str(x.shape), _history(x)]
        for at, x in enumerate(suspects)
    ]
    # Of a layer with many weights, the first of each dtype and device are enough.
    firsts = {(x.dtype, x.device): at for at, x in reversed(list(enumerate(suspects)))}.values()
    shown = [row for at, row in enumerate(rows) if at < _MOST_ROWS or at in firsts]
    step = f"{mismatch.op}, in the gradient of {words.where(forward)}," if forward else mismatch.op
    lines = [f"{_MARK}{step} was given", *(f"    {line}" for line in aligned(shown))]
    if len(shown) < len(rows):
        lines.append(f"    and {len(rows) - len(shown)} more")
    for number, way in enumerate(mismatch.ways):
        lines.append(f"{'Or, to' if number else 'To'} {_aim(way)}:")
        lines += [f"    {_edit(edit)}" for edit in way.edits]
    return "\n".join(lines)


def _name(suspects: list[Suspect], at: int) -> str:
    name = shortened(suspects[at].name, 80)
    return f"(part of {name})" if suspects[at].is_part else name or f"(operand {at + 1})"


def _history(suspect: Suspect) -> str:
    trail = suspect.trail
    if trail is None:
        return "no recorded change"
    changes = [x for x in trail.changes if (x.from_dtype, x.from_device) != (x.to_dtype, x.device)]
    latest = changes[-1] if changes else trail.origin
    if not latest.op:
        return words.label(trail) if trail.has_changed else "no recorded change"
    step = ", ".join(filter(None, [latest.op, words.where(latest.site)]))
    return f"{words.label(trail)} ({step})" if trail.has_changed else f"from {step}"


def _aim(way: Remedy) -> str:
    if way.device:
        return f"run it on {way.device}"
    if way.dtype == "int64":
        return "pass whole numbers as int64"
    if way.overflows:
        return f"run it in {way.dtype}, in which some of these values overflow"
    return f"run it in {way.dtype}" + (", which may round" if way.rounds else "")


def _edit(edit: Edit) -> str:
    place = words.where(edit.site)
    if edit.operand is None:
        return edit.code + (place and f"  # before {place}")
    name = edit.name
    text = f"{name}{edit.code}  # in place of {name}"
    text = text if name else f"# call {edit.code} on operand {edit.operand + 1}"
    return text + (place and f", in {place}")
