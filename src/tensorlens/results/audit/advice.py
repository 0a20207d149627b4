"""What to do about a culprit. A formula is advised only where the table of forms has it."""

from __future__ import annotations

from tensorlens.analysis.audit.history import Cause, Finding
from tensorlens.arrays.registry import engine
from tensorlens.core.formats import wider
from tensorlens.operations.entry import Kind, Trait
from tensorlens.results.audit.causes import drops_imaginary, grows

TRY_REPAIR = "`tl.repair` looks for a change that cures it, and checks it by running it."

# These follow from the cause alone, whatever the formula.
_BY_CAUSE = {
    Cause.NARROWING: "If those digits matter, keep the wider dtype here.",
    Cause.WRAPAROUND: "Convert to a wider integer type, or to floats, before the arithmetic.",
    Cause.DOMAIN: "It is a NaN in high precision too, so a wider dtype will not help. "
    "Keep such operands out of this step.",
    Cause.SINGULARITY: "That is so in high precision too, so a wider dtype will not help. "
    "Keep the values away from that point.",
    Cause.DISCONTINUITY: "Do not let rounding decide: compare with a tolerance, round before "
    "truncating, or count in integers.",
}
_GROWS = (
    "The calculation itself magnifies small changes, a little at each step, so a wider dtype only "
    "puts this off."
)
_CLAMP = "Clamp the value to the domain first. A wider dtype rounds there too."
_SPELL_OUT = "If those digits matter, write this step in plain arithmetic, which keeps its scalars."
_FLOATS_FIRST = "Convert the array to floats before this step."
_WIDER_INDICES = "Convert the array to {wider} first, or ask for the indices in a wider dtype."
_SCALE_THE_LOSS = "Scale the loss (torch.amp.GradScaler), or train in bfloat16."
_MASTER_WEIGHTS = "Keep the weights in {wider} and compute in {dtype}, as autocast does."
_KEEP_COMPLEX = "Keep a complex dtype, or take .real or abs() on purpose."
_KEEP_INTEGERS = "Keep integers in one integer dtype: mixing uint64 with int64 gives float64."
_OFFSET = "The data lie so far from zero that {dtype} keeps few digits of their differences."
_DIVERGES = (
    "The reference overflows too, later on, so a wider dtype only puts this off. Find why the "
    "values grow: in training, try a lower learning rate."
)
_APART = "Keep the compiler from rearranging these steps."
_COMPILER = (
    "The source is not at fault. Compile less of it, or with other settings, to find the part."
)
_OTHER_FUNCTION = "Its operands are not at fault. Try another implementation of this function."
_LONGEST_CODE = 80
_BEYOND_REPAIR = (Cause.DOMAIN, Cause.SINGULARITY)


def remedy(finding: Finding) -> str:
    step = finding.step
    if (form := step.known_form) and finding.cause not in _BEYOND_REPAIR:
        old = f"`{form.old}`" if len(form.old) <= _LONGEST_CODE else "The formula"
        new = f"`{form.new}`" if 0 < len(form.new) <= _LONGEST_CODE else form.name
        offer = f"{old} at line {form.line} has a stable form: {new}."
        if form.is_sure:
            return f"{offer} `tl.repair` tries that change, and checks it by running it."
        return f"{offer} But the fault may be in a like step beside it. {TRY_REPAIR}"
    known = _known(finding)
    words = known.format(wider=wider(step.dtype) or "a wider format", dtype=step.dtype)
    if words and (library := step.operator.library):
        words = engine(library).advice(words, step.operand_dtypes)
    is_final = finding.cause in _BEYOND_REPAIR or known in (_DIVERGES, _APART, _COMPILER)
    return words if is_final else f"{words} {TRY_REPAIR}".lstrip()


def _known(finding: Finding) -> str:
    """Return what the audit's own measurements say of a cure."""
    step, facts, cause = finding.step, finding.facts, finding.cause
    if cause is Cause.NARROWING:
        return _for_a_cast(finding)
    rules = {
        _DIVERGES: cause is Cause.OVERFLOW and "twin_follows" in facts and step.count > 1,
        _SCALE_THE_LOSS: cause is Cause.UNDERFLOW and step.backward and step.dtype == "float16",
        _GROWS: cause is Cause.ACCUMULATION and grows(finding),
        _OTHER_FUNCTION: facts.get("is_function"),
        _CLAMP: facts.keys() == {"fed"},
        _MASTER_WEIGHTS: "share" in facts,
        _OFFSET: facts.get("is_centring"),
        _APART: step.operator.has(Trait.FUSED),
        _COMPILER: "times" in facts,
        "In float64 it does far better.": cause is Cause.INTERNAL and "overstated" not in facts,
        "A format twice as wide fails here too.": "beyond_twin" in facts
        and cause not in (*_BY_CAUSE, Cause.OVERFLOW, Cause.UNDERFLOW),
    }
    return next(
        (words for words, holds in rules.items() if holds),
        _BY_CAUSE.get(cause, "") if cause else "",
    )


def _for_a_cast(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    if drops_imaginary(finding):
        return _KEEP_COMPLEX
    if "parameter" in facts:
        return _SPELL_OUT if "float" in str(facts["to"]) else _FLOATS_FIRST
    if step.operator.has(Trait.GIVES_INDICES):
        return _WIDER_INDICES
    is_mixed = "int" in str(facts["from"]) and step.kind is not Kind.CAST
    return _KEEP_INTEGERS if is_mixed else _BY_CAUSE[Cause.NARROWING]
