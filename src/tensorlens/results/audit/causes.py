"""A culprit in words: what the step did."""

from __future__ import annotations

import math

from tensorlens.analysis.audit.history import Cause, Finding, Step
from tensorlens.analysis.audit.thresholds import ALARMING_GAIN
from tensorlens.core.formats import float_format
from tensorlens.core.text import text
from tensorlens.operations.entry import ADDITIVE, UNKNOWN, Kind, Trait
from tensorlens.results.wording import listing
from tensorlens.tracing.sites import file_label, source_of


def figure(value: float | complex | str) -> str:
    """Write a measured size briefly. Stored values go through `core.text` instead."""
    if isinstance(value, int | str):
        return str(value)
    return f"{value:.3g}"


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


def _holds(dtype: str) -> str:
    limits = float_format(dtype)
    return f"{dtype} holds {round(limits.digits)}" if limits else dtype


def drops_imaginary(finding: Finding) -> bool:
    source, target = (str(finding.facts[key]) for key in ("from", "to"))
    return source.startswith("complex") and not target.startswith("complex")


def _narrowing(finding: Finding) -> str:
    facts = finding.facts
    moved = figure(facts["moved"])
    if drops_imaginary(finding):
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


def grows(finding: Finding) -> bool:
    """Whether a chain's error is far more than the sum of its roundings."""
    step = finding.step
    is_loop = "chain" in finding.facts and step.count > 1
    return is_loop and ALARMING_GAIN**2 * step.total_added < finding.size < math.inf


def _accumulation(finding: Finding) -> str:
    step, facts = finding.step, finding.facts
    if grows(finding):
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
    if "scalar" in facts:
        return f"overflows in its scalar {facts['scalar']!r}, though the result would fit: {end}"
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
    if scalar := finding.facts.get("scalar"):
        return f"underflows in its scalar {scalar!r}, too small for {step.dtype}{floor}"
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
