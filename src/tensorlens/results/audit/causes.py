"""A culprit in words: what the step did, and the usual remedy."""

from __future__ import annotations

import math
import re

from tensorlens.analysis.audit.history import Cause, Finding, Step
from tensorlens.analysis.audit.thresholds import ALARMING_GAIN
from tensorlens.arrays.registry import engine
from tensorlens.core.formats import float_format
from tensorlens.core.text import text
from tensorlens.operations.entry import ADDITIVE, UNKNOWN, Kind, Trait
from tensorlens.results.wording import listing
from tensorlens.tracing.sites import file_label, source_of

_REMEDIES = {
    Cause.NARROWING: "If those digits matter, keep the wider dtype here.",
    Cause.CANCELLATION: "Rearrange the formula so that it does not subtract nearly equal numbers "
    "(centre the data first; use log1p, expm1 or the conjugate), or do this step and those "
    "that feed it in {wider}.",
    Cause.ABSORPTION: "Keep the small term apart (log1p and expm1 take it by itself), "
    "or keep the running value in {wider}.",
    Cause.ACCUMULATION: "Accumulate in {wider}, or add in pairs, as the library's own sum does "
    "along a contiguous axis.",
    Cause.OVERFLOW: "Rescale before this step, or do it in {roomier}.",
    Cause.UNDERFLOW: "Rescale first, or keep these values, and any epsilon, in {roomier}.",
    Cause.WRAPAROUND: "Convert to a wider integer type, or to floats, before the arithmetic.",
    Cause.DOMAIN: "It is a NaN in high precision too, so a wider dtype will not help. "
    "Keep such operands out of this step.",
    Cause.SINGULARITY: "That is so in high precision too, so a wider dtype will not help. "
    "Keep the values away from that point.",
    Cause.CONDITIONING: "Centre and scale the data, regularise, or solve the problem in {wider}.",
    Cause.INTERNAL: "Data that lie far from zero, or differ much in size, are a common cause. "
    "Try another method for this step.",
    Cause.DISCONTINUITY: "Do not let rounding decide: compare with a tolerance, round before "
    "truncating, or count in integers.",
}
_IN_LOGARITHMS = (
    "Stay in logarithms (log_softmax, logsumexp, a sum of logs), subtract the maximum before exp, "
    "or do this step in {roomier}."
)
_SUM_OF_LOGS = "Add up the logarithms of the factors, and stay in logarithms."
_SENSITIVE = (
    "The function is very sensitive at these values. Clamp its argument to its domain, use a "
    "form made for this range (log1p, expm1, atan2), or work out the argument in {wider}."
)
_SENSITIVE_STEP = (
    "This step is very sensitive at these values. Look for a form that avoids it, or do it and "
    "the steps that feed it in {wider}."
)
_GROWS = (
    "The calculation itself magnifies small changes, a little at each step, so a wider dtype only "
    "puts this off. Look for a stable form of it."
)
_CLAMP = "Clamp the value to the domain first. A wider dtype rounds there too."
_SPELL_OUT = "If those digits matter, write this step in plain arithmetic, which keeps its scalars."
_FLOATS_FIRST = "Convert the array to floats before this step."
_WIDER_INDICES = "Convert the array to {wider} first, or ask for the indices in a wider dtype."
_SCALE_THE_LOSS = "Scale the loss (torch.amp.GradScaler), or train in bfloat16."
_MASTER_WEIGHTS = "Keep the weights in {wider} and compute in {dtype}, as autocast does."
_KEEP_COMPLEX = "Keep a complex dtype, or take .real or abs() on purpose."
_KEEP_INTEGERS = "Keep integers in one integer dtype: mixing uint64 with int64 gives float64."
_OFFSET = (
    "The data lie so far from zero that {dtype} keeps few digits of their differences. "
    "Subtract a round offset first, which is exact, or work in {wider}."
)
_CONSTANT = "Choose a constant that {dtype} can hold, or do this step and the next in {wider}."
_DIVERGES = (
    "The reference overflows too, later on, so a wider dtype only puts this off. Find why the "
    "values grow: in training, try a lower learning rate."
)
_APART = "Keep the compiler from rearranging these steps."
_COMPILER = (
    "The source is not at fault. Compile less of it, or with other settings, to find the part."
)
_OTHER_FUNCTION = "Its operands are not at fault. Try another implementation of this function."


def figure(value: float | complex | str) -> str:
    """Write a measured size briefly. Stored values go through `core.text` instead."""
    if isinstance(value, int | str):
        return str(value)
    return f"{value:.3g}".replace("e+", "e").replace("e-0", "e-").replace("e0", "e")


def where(step: Step) -> str:
    """Name a step's place, as in: line 4 of model.py, `a - b`, in layer fc1."""
    label, source = file_label(step.site.file), source_of(step.site)
    parts = [f"line {step.site.line} of {label}" if label else f"line {step.site.line}"]
    parts += [f"`{source}`"] * bool(source) + [f"in layer {step.layer}"] * bool(step.layer)
    return f"the backward pass of {', '.join(parts)}" if step.backward else ", ".join(parts)


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def sentence(step: Step, predicate: str) -> str:
    return f"{capitalised(where(step))}, {predicate}."


def explain(finding: Finding) -> str:
    assert finding.cause is not None
    return sentence(finding.step, _PREDICATES[finding.cause](finding))


def remedy(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    assert finding.cause is not None
    advice = _REMEDIES[finding.cause]
    if finding.cause is Cause.OVERFLOW and "twin_follows" in facts and step.count > 1:
        advice = _DIVERGES
    elif facts.get("is_product"):
        advice = _SUM_OF_LOGS
    elif finding.cause is Cause.UNDERFLOW and step.backward and step.dtype == "float16":
        advice = _SCALE_THE_LOSS
    elif finding.cause in (Cause.UNDERFLOW, Cause.OVERFLOW) and step.kind in (
        Kind.EXP,
        Kind.PRODUCT,
    ):
        advice = _IN_LOGARITHMS
    elif (
        finding.cause is Cause.CANCELLATION
        and facts.keys() <= {"beyond_twin"}
        and step.kind not in ADDITIVE
    ):
        advice = _SENSITIVE if step.operator.operation.is_pointwise else _SENSITIVE_STEP
    elif finding.cause is Cause.ACCUMULATION and _grows(finding):
        advice = _GROWS
    elif facts.get("is_function"):
        advice = _OTHER_FUNCTION
    elif facts.keys() == {"fed"}:
        advice = _CLAMP
    elif "share" in facts:
        advice = _MASTER_WEIGHTS
    elif finding.cause is Cause.ABSORPTION and "real" in facts:
        advice = _CONSTANT
    elif facts.get("is_centring"):
        advice = _OFFSET
    elif finding.cause is Cause.CANCELLATION and step.kind is Kind.SOLVE:
        advice = _REMEDIES[Cause.CONDITIONING]
    elif finding.cause is Cause.NARROWING and _drops_imaginary(finding):
        advice = _KEEP_COMPLEX
    elif finding.cause is Cause.NARROWING and "parameter" in facts:
        advice = _SPELL_OUT if "float" in str(facts["to"]) else _FLOATS_FIRST
    elif finding.cause is Cause.NARROWING and step.operator.has(Trait.GIVES_INDICES):
        advice = _WIDER_INDICES
    elif finding.cause is Cause.NARROWING and "int" in str(facts["from"]):
        advice = _KEEP_INTEGERS if step.kind is not Kind.CAST else _REMEDIES[Cause.NARROWING]
    elif step.operator.has(Trait.FUSED):
        advice = _APART
    elif "times" in facts:
        advice = _COMPILER
    elif finding.cause is Cause.INTERNAL and "overstated" not in facts:
        advice = f"Give it float64, in which it does far better. {advice}"
    if wide := re.search(r", or [^,]*{(wider|roomier)}", advice):
        is_out_of_range = finding.cause in (Cause.OVERFLOW, Cause.UNDERFLOW)
        if "beyond_twin" in facts and is_out_of_range and step.dtype == "float64":
            advice = advice.replace(wide[0], "")
        elif "beyond_twin" in facts:
            advice = advice.replace(wide[0], "") + " A format twice as wide fails here too."
        elif finding.cause is Cause.OVERFLOW and not facts.keys() & {"magnitude", "inside"}:
            advice = advice.replace(wide[0], "")  # the reference overflows too
    limits = float_format(step.dtype)
    precision = limits.precision if limits else 0
    wider = "float32" if precision < 24 else "float64" if precision < 53 else "a wider format"
    roomier = "float64" if step.dtype == "bfloat16" else wider
    advice = advice.format(wider=wider, roomier=roomier, dtype=step.dtype)
    library = step.operator.library
    return engine(library).advice(advice, step.operand_dtypes) if library else advice


def _holds(dtype: str) -> str:
    limits = float_format(dtype)
    return f"{dtype} holds {round(limits.digits)}" if limits else dtype


def _drops_imaginary(finding: Finding) -> bool:
    source, target = (str(finding.facts[key]) for key in ("from", "to"))
    return source.startswith("complex") and not target.startswith("complex")


def _narrowing(finding: Finding) -> str:
    facts = finding.facts
    moved = figure(facts["moved"])
    if _drops_imaginary(finding):
        return (
            f"stores {facts['from']} as {facts['to']}, and drops imaginary parts of up to {moved}"
        )
    if "parameter" in facts:
        is_float = "float" in str(facts["to"])
        what = "keeps a parameter or a partial result in" if is_float else "truncates its scalar to"
        return f"silently {what} {facts['to']}, which moves the result by up to {moved}"
    how = " under autocast" if facts["autocast"] and not finding.step.backward else ""
    may_be_asked = finding.step.kind is Kind.CAST or finding.step.operator.operation is UNKNOWN
    silently = "" if may_be_asked else "silently "
    conversion = f"{silently}converts {facts['from']} to {facts['to']}{how}"
    return f"{conversion}, which moves values by up to {moved}"


def _is_opaque(step: Step) -> bool:
    """Whether we do not know its formula, and so cannot say that its terms cancel."""
    is_foreign = step.operator.signature is None and step.kind not in ADDITIVE
    return step.is_function or is_foreign or step.kind is Kind.SOLVE


def _cancellation(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    if "noise" in facts:
        return (
            f"leaves only the rounding noise of numbers near "
            f"{figure(facts['noise'])}, and that noise then goes into {facts['fed']}"
        )
    if "fed" in facts:
        return f"rounds a value at the very edge of the domain of {facts['fed']}, and pushes it out"
    if "whole" in facts:
        return f"subtracts numbers that agree in all their digits, and {_holds(step.dtype)}"
    if "peak" in facts:
        peak = f"on the way the sum reaches {figure(facts['peak'])}"
        return f"adds terms that cancel: {peak}, and {_holds(step.dtype)} digits of that"
    if "is_whole" in facts:
        return f"magnifies the error of what {step.op} is given {_times(finding.size)}"
    if "shown_by" in facts:
        return f"subtracts nearly equal numbers in places, as a later {facts['shown_by']} shows"
    if "digits" in facts:
        digits = int(facts["digits"])
        agree = "their first digit" if digits <= 1 else f"their first {digits} digits"
        return f"subtracts two numbers that agree in {agree}, and {_holds(step.dtype)}"
    if "inside" in facts and _is_opaque(step):
        return f"loses its digits inside {step.op}, and {_holds(step.dtype)}"
    if "inside" in facts:
        return (
            f"loses its digits inside {step.op}, where large terms cancel, and {_holds(step.dtype)}"
        )
    if step.kind is Kind.ADD:
        return f"subtracts nearly equal numbers, which magnifies their error {_times(finding.size)}"
    return f"takes the {step.op} of values at which it magnifies their error {_times(finding.size)}"


def _conditioning(finding: Finding) -> str:
    step, condition = finding.step, finding.facts["condition"]
    size = figure(condition) if condition < math.inf else "too large to measure"
    problem = f"gives {step.op} an ill-conditioned problem: its condition number is {size}"
    return f"{problem}, and {_holds(step.dtype)} digits"


def _internal(finding: Finding) -> str:
    step = finding.step
    if times := finding.facts.get("times"):
        size = f"{figure(times)} times" if times < math.inf else "infinitely"
        return f"runs compiled code that is {size} further from the reference than its source is"
    if step.operator.has(Trait.FUSED):
        return f"loses the digits in the {step.op}, whose steps keep them when run one by one"
    return f"loses the digits inside {step.op}, which cannot be watched step by step"


def _times(gain: float) -> str:
    return f"{figure(gain)} times" if gain < math.inf else "without bound"


def _absorption(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    if "share" in facts:
        share = "nearly all" if facts["share"] > 0.95 else f"about {facts['share']:.0%}"
        return f"makes updates too small for {step.dtype}: {share} of them change nothing"
    if "chain" in facts:
        return (
            f"adds terms too small for the running value in {step.dtype}: "
            f"{step.absorptions:,} of its {step.count:,} additions changed nothing"
        )
    if "real" in facts:
        real = text(facts["real"], dtype=step.dtype)
        return (
            f"has a constant that {step.dtype} cannot hold: {facts['reference']!r} becomes {real}"
        )
    return f"adds a term so small beside the other that {step.dtype} drops it"


def _grows(finding: Finding) -> bool:
    """Whether a chain's error is far more than the sum of its roundings."""
    step = finding.step
    is_loop = "chain" in finding.facts and step.count > 1
    return is_loop and ALARMING_GAIN**2 * step.total_added < finding.size < math.inf


def _accumulation(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    if _grows(finding):
        return f"rounds to {step.dtype} {step.count:,} times, and the later steps magnify that"
    if "chain" in facts and step.count > 1:
        return f"rounds to {step.dtype} {step.count:,} times, and the errors build up"
    if "chain" in facts:
        return f"adds the largest of many errors that build up in {step.dtype}"
    terms = f"{int(facts['terms']):,} terms" if facts.get("terms") else "its terms"
    return f"gathers {terms} in {step.dtype} inside {step.op}, and their errors pile up"


def _overflow(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    limits = float_format(step.dtype)
    end = f"{step.dtype} ends at {figure(limits.largest)}" if limits else step.dtype
    if facts.get("inside"):
        return f"overflows inside {step.op}, though the result itself would fit: {end}"
    clamp = facts.get("hidden")
    hidden = f"; the {clamp.op} at line {clamp.site.line} then hides that" if clamp else ""
    if "magnitude" not in facts:
        return f"overflows, even in the reference: {end}{hidden}"
    return f"overflows: the true value reaches {figure(facts['magnitude'])}, and {end}{hidden}"


def _underflow(finding: Finding) -> str:
    step = finding.step
    limits = float_format(step.dtype)
    floor = f", which loses digits below {figure(limits.smallest_normal)}" if limits else ""
    return f"underflows: its {step.op} makes values too small for {step.dtype}{floor}"


def _wraparound(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    example = f": {figure(facts['reference'])} becomes {figure(facts['real'])}" if facts else ""
    return f"wraps round in {step.dtype}{example}"


def _discontinuity(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    what = "comparison" if step.operator.has(Trait.COMPARES) else step.op
    what = "conversion to an integer" if step.kind is Kind.CAST else what
    example = f", from {figure(facts['real'])} to {figure(facts['reference'])}" if facts else ""
    return f"lets rounding decide the {what}: in high precision it flips{example}"


def _occasion(finding: Finding) -> str:
    """Say what a step was given, where, and in which of its calls."""
    facts, step = finding.facts, finding.step
    given = f" of {listing(facts['operands'])}" if facts.get("operands") else ""
    at = f" at [{', '.join(map(str, facts['at']))}]" if facts.get("at") else ""
    return f"the {step.op}{given}{at}{turn(finding)}"


def turn(finding: Finding) -> str:
    count = finding.facts["turns"].count
    count *= "is_unexplained" not in finding.facts  # each of a library's results is counted
    return f", in call {finding.facts['call']:,} of {count:,}" if count > 1 else ""


def _domain(finding: Finding) -> str:
    earlier = finding.facts.get("after")
    infinity = f". The infinity is from line {earlier.step.site.line}" if earlier else ""
    return f"makes a NaN: no value exists for {_occasion(finding)}{infinity}"


def _singularity(finding: Finding) -> str:
    if not finding.step.backward:
        return f"makes an infinity that reaches a gradient, in {_occasion(finding)}"
    of = f" of {finding.facts['of']}" if finding.facts["of"] else ""
    return f"takes the derivative{of} where it is infinite: it comes to {_occasion(finding)}"


_PREDICATES = {
    Cause.DOMAIN: _domain,
    Cause.SINGULARITY: _singularity,
    Cause.NARROWING: _narrowing,
    Cause.CANCELLATION: _cancellation,
    Cause.CONDITIONING: _conditioning,
    Cause.INTERNAL: _internal,
    Cause.ABSORPTION: _absorption,
    Cause.ACCUMULATION: _accumulation,
    Cause.OVERFLOW: _overflow,
    Cause.UNDERFLOW: _underflow,
    Cause.WRAPAROUND: _wraparound,
    Cause.DISCONTINUITY: _discontinuity,
}


def partner(culprit: Finding, origin: Finding | None, magnifier: Finding | None) -> str:
    """Where one step made a small error and another magnified it, name the one not blamed."""
    if origin is None or magnifier is None or origin.step is magnifier.step:
        return ""
    if culprit.step is not magnifier.step:
        return sentence(magnifier.step, f"then magnifies that error {_times(magnifier.size)}")
    made = f"a relative error of {figure(origin.size)}" if origin.size else "rounding"
    place = "on that line" if origin.step.site == culprit.step.site else f"at {where(origin.step)}"
    return f"What it magnifies is {made} from the {origin.step.op} {place}."
