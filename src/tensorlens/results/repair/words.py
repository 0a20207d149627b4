"""A repair in plain words."""

from __future__ import annotations

from collections.abc import Iterator

from tensorlens.analysis.repair.changes import Proposal
from tensorlens.analysis.repair.search import RepairOutcome
from tensorlens.analysis.repair.trials import MOST_TRIALS
from tensorlens.analysis.verdict import Verdict
from tensorlens.results.audit.advice import TRY_REPAIR
from tensorlens.results.audit.result import Audit
from tensorlens.results.audit.summary import tenths
from tensorlens.results.wording import listing, plural

_LAYERS_NAMED = 8


def paragraphs(outcome: RepairOutcome, before: Audit, after: Audit | None) -> list[str]:
    if before.ok:
        return [f"No repair is needed. The audit is {before.verdict}, {_digits(before)}."]
    if after is None or outcome.patched is None:
        told = (line.removesuffix(TRY_REPAIR).rstrip() for line in before._paragraphs)
        return [
            f"Not repaired. {_obstacle(outcome, before)}",
            *(x for x in told if x and "`tl.repair` " not in x),
        ]
    change = outcome.patched.change
    answer = (
        f"Repaired. {_what(change, outcome)}. The audit goes from {before.verdict}, "
        f"{_digits(before)}, to {after.verdict}, {_digits(after)}."
    )
    return [answer, *_notes(outcome, change, before, after)]


def _digits(audit: Audit) -> str:
    digits = audit.correct_digits
    if audit.verdict is Verdict.IDENTICAL:
        return "with no error"
    return (
        f"with {tenths(digits)} digits right" if digits and digits >= 1 else "with no digit right"
    )


def _what(change: Proposal, outcome: RepairOutcome) -> str:
    if outcome.is_whole:
        return (
            f"The whole model must run in {change.wide}: widening all of its layers is not enough"
        )
    if change.layers:
        names = listing([f"`{each.name}`" for each in change.layers], _LAYERS_NAMED)
        is_one = len(change.layers) == 1
        return f"{'Layer' if is_one else 'Layers'} {names} must run in {change.wide}"
    if change.lines:
        verb = "runs" if change.lines == 1 else "run"
        return f"{plural(change.lines, 'line')} now {verb} in {change.wide}, not in {change.narrow}"
    forms = [*dict.fromkeys(each.form.name for each in change.forms)]
    return f"It now uses {'stable forms' if forms[1:] else 'a stable form'}: {listing(forms)}"


def _notes(outcome: RepairOutcome, change: Proposal, before: Audit, after: Audit) -> Iterator[str]:
    wide, narrow = change.wide, change.narrow
    checked = "The new code was run on these arguments, and agrees with"
    if outcome.is_misled:
        yield (
            f"{checked} the reference of the original run wholly in {wide}. "
            f"That of the {narrow} run differs, since it follows that run's clamps and branches."
        )
    else:
        yield f"{checked} the original's reference."
    if len(change.layers) > 1:
        yield "With any one of these layers left out, the audit is not ok."
    if kept := [f"`{each.name}`" for each in change.layers if each.is_too_large]:
        yield f"What {listing(kept)} returns stays in {wide}: {narrow} has no room for it."
    if spread := outcome.spread:
        yield (
            f"The error is spread: of the model's {spread.layers:,} layers, none removes half of "
            f"it when it alone is widened. The best, `{spread.best}`, leaves {spread.left:.0%}."
        )
    for each in change.forms:
        if each.form.holds:
            yield f"The new form of `{each.old}` holds where {each.form.holds}."
    narrowing = (x.narrow for x in change.forms if x.narrow)
    if own := next(narrowing, narrow * bool(change.lines)):
        yield f"The new code is for {own} arrays: it names dtypes, and so may narrow wider input."
    old, new = before._report.outputs, after._report.outputs
    for path in [
        x for x in old if x in new and old[x].dtype != new[x].dtype and old[x].was_returned
    ][:1]:
        yield f"`{path}` is now {new[path].dtype.name}, where it was {old[path].dtype.name}."


def _obstacle(outcome: RepairOutcome, before: Audit) -> str:
    if before.verdict is Verdict.UNDECIDED:
        return "The audit is undecided, so there is no reference to hold a change against."
    if before.verdict is Verdict.UNDEFINED:
        return "The maths has no value here, so no equal formula and no dtype can give one."
    if before.verdict is Verdict.DIFFERENT:
        return "The fault is in compiled code, and not in the source."
    if outcome.ran_out:
        return f"The search stopped at its limit of {MOST_TRIALS} changes. Try a part of the code."
    if outcome.is_unrepeatable:
        return (
            "The code gives another result each time, even from the same arguments and random "
            "state, so no change can be checked."
        )
    if outcome.unconfirmed:
        change, path = outcome.unconfirmed
        what = f"the stable form, {change.forms[-1].form.name}," if change.forms else change.wide
        return (
            f"With {what} the audit is ok, but `{path}` does not agree with the original's "
            "reference, so that is not offered. On a smaller input that reference may be better."
        )
    forms = "No known form cures it" if outcome.has_source else "No source of yours was found"
    if not outcome.widths:
        return f"{forms}, and there is no wider dtype that an audit can check."
    widths = listing(outcome.widths, last=" or ")
    return f"{forms}, and widening its layers or lines to {widths} does not cure it."
