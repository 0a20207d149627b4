"""An audit in plain words: the answer, then the evidence, then what to do."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorlens.analysis.audit.history import OUTRIGHT, Finding, Noise
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.outputs import RESULT
from tensorlens.analysis.audit.perturbation import SHARES_THE_LOSS
from tensorlens.analysis.audit.products import shortened_behind
from tensorlens.analysis.audit.report import FLOAT64_BITS, Report
from tensorlens.analysis.audit.thresholds import FLOAT64_UNIT, NOTABLE_GAIN, twin_unit
from tensorlens.analysis.error import digits_of
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.core.formats import float_format
from tensorlens.core.text import text
from tensorlens.operations.calls import Remark
from tensorlens.precision import BITS
from tensorlens.precision.errors import TOO_LARGE
from tensorlens.results.audit import estimates
from tensorlens.results.audit.advice import remedy
from tensorlens.results.audit.causes import (
    capitalised,
    explain,
    figure,
    partner,
    sentence,
    turn,
    where,
)
from tensorlens.results.audit.products import shortened_words
from tensorlens.results.wording import listing, plural

_UNCHECKED_NAMED = 3
_OTHER_CAUSES = 2
_SHOWN_DIGITS = 3  # of a reference, beyond those that the real value has right
_ARITHMETIC_ONLY = "An audit judges the arithmetic, not whether the formula is the right one."


def paragraphs(report: Report, worst: Measured | None) -> list[str]:
    """Return the summary's lines. The first is the answer."""
    if worst is None:
        lines = [
            "Undecided, because there is nothing to judge: the code returned no array or float "
            "that it had computed, wrote to no existing array and stored no gradient."
        ]
    else:
        lines = list(_ANSWERS.get(worst.ruling.verdict, _fault)(report, worst))
        # After a culprit's remedy, whose "this step" must not be read as the NaN's.
        at = len(lines) if worst.ruling.culprit else 1
        lines[at:at] = traced = first_non_finite_lines(report, worst)
        if traced and worst.ruling.verdict in FINE and not _is_marked_missing(worst):
            # Accurate arithmetic is no comfort to someone looking at a NaN.
            verdict, _, accuracy = lines[0].partition(". ")
            lines[:2] = [f"{verdict}. {traced[0]}", accuracy]
        lines = _with_short_products(lines, report, worst)
    return [line for line in (*lines, *_notes(report, worst)) if line]


def _with_short_products(lines: list[str], report: Report, worst: Measured) -> list[str]:
    """They come first, unless the answer is about something else."""
    behind, ruling = shortened_behind(worst.history, report.steps), worst.ruling
    steps = behind or [step for step in report.steps if step.shortened]
    if not steps:
        return lines
    # TF32 has float32's range, so it is not why a product leaves that.
    blamed = (x for x in (ruling.culprit, ruling.origin) if x and x.cause not in OUTRIGHT)
    is_origin = any(x.step in behind for x in blamed)
    if is_origin or (behind and ruling.verdict in FINE and not (worst.has_nan or worst.has_inf)):
        verdict, _, rest = lines[0].partition(". ")
        return [f"{verdict}. {shortened_words(steps)} {rest}", *lines[1:]]
    return [*lines, shortened_words(steps)]


def tenths(digits: float) -> str:
    return f"{math.floor(10 * digits) / 10:.1f}"


def _digits_phrase(output: Measured, subject: str) -> str:
    if estimates.digit_range(output):
        return estimates.digits_phrase(output, subject)
    count = tenths(output.digits)
    if output.size != 1:
        right = "no digit is" if output.digits < 1 else f"{count} digits are"
        return f"In the worst element of {subject}, {right} right"
    return (
        f"No digit of {subject} is right"
        if output.digits < 1
        else f"{count} digits of {subject} are right"
    )


def _holds(report: Report, output: Measured) -> str:
    """Name the coarsest format behind an output, which sets how many digits to expect."""
    limits = output.dtype.format
    if shortened_behind(output.history, report.steps):
        return ""  # the summary has led with that
    for name in ("float32", "float16", "bfloat16"):
        coarser = None if output.history.is_estimate else float_format(name)
        if limits and coarser and limits.unit < coarser.unit == output.history.coarsest_unit:
            return f" (it went through {name}, which holds {coarser.digits:.1f})"
    return f" ({output.dtype.name} holds {limits.digits:.1f})" if limits else ""


def _subject(report: Report, output: Measured) -> str:
    if output.path == RESULT:
        return "this result"
    if " " in output.path:
        return output.path
    return f"{'output ' * output.path[0].isdigit()}`{output.path}`"


def _precision(output: Measured) -> str:
    is_double = output.history.coarsest_unit == FLOAT64_UNIT
    bits = output.settled_bits or (BITS if is_double else FLOAT64_BITS)
    return "float64" if bits == FLOAT64_BITS else f"{bits}-bit arithmetic"


def _identical(report: Report, worst: Measured) -> Iterator[str]:
    count = len(report.results)
    what = f"All {count} outputs are" if count > 1 else "The result is"
    yield f"Identical. {what} exactly what high precision gives."
    yield _ARITHMETIC_ONLY


def _rounding(report: Report, worst: Measured) -> Iterator[str]:
    subject, history, among = _subject(report, worst), worst.history, ""
    if history.noise:
        yield (
            f"Rounding. {_zero(history.noise, subject)}. What it holds is rounding noise of up "
            f"to {figure(history.absolute)}, whose sign and digits mean nothing."
        )
    elif history.is_estimate:
        digits = _digits_phrase(worst, subject) if worst.dtype.format else "No run changes it"
        yield f"Rounding. {digits}{_holds(report, worst)}."
    else:
        digits = _digits_phrase(worst, subject)
        if _counts_as_a_whole(worst):
            whole = tenths(digits_of(history.absolute / history.magnitude, worst.dtype.format))
            digits = f"Against its largest entry, {whole} digits of {subject} are right"
        yield (
            f"Rounding. {digits}{_holds(report, worst)}. "
            f"Against {_precision(worst)} the largest error is {figure(history.absolute)}, "
            f"on values up to {figure(history.magnitude)}."
        )
        if len(report.outputs) > 1:
            outputs = plural(len(report.outputs), "output")
            among = f"That is the least accurate of {outputs}{_apart_from(report)}. "
    yield among + _ARITHMETIC_ONLY


def _counts_as_a_whole(output: Measured) -> bool:
    return output.history.is_gradient and output.size > 1 and bool(output.history.magnitude)


def method(report: Report, worst: Measured | None) -> list[str]:
    """Return the notes on how a sound result was judged, which its summary leaves out."""
    if worst is None or worst.ruling.verdict not in FINE:
        return []
    history, notes = worst.history, [*_scale_note(worst)]
    if worst.ruling.verdict is Verdict.IDENTICAL or history.noise or history.is_estimate:
        return notes
    if _counts_as_a_whole(worst):
        notes.insert(0, f"A gradient counts as a whole. {_digits_phrase(worst, 'it')}.")
    if (magnifier := history.magnifier) and magnifier.size > NOTABLE_GAIN**2:
        gain = figure(magnifier.size)
        notes.append(
            sentence(magnifier.step, f"costs the most: it magnifies the error {gain} times")
        )
    return notes


def _scale_note(worst: Measured) -> Iterator[str]:
    if worst.size > 2 and worst.typical and worst.is_judged_by_digits:
        yield f"Values below the typical size, {figure(worst.typical)}, are judged on its scale."


def _zero(noise: Noise, subject: str) -> str:
    if noise.is_converged:
        return f"The iteration has converged, so {subject} is as good as zero"
    return f"The true value of {subject} is zero"


def _apart_from(report: Report) -> str:
    outputs = report.outputs.values()
    zeros = sum(each.history.noise is not None for each in outputs)
    parts = [f"{zeros:,} that ought to be zero"] * bool(zeros)
    parts += ["what the optimizer wrote"] * any(each.is_trained for each in outputs)
    parts += ["temporaries"] * any(each.is_temporary for each in outputs)
    return f", leaving aside {listing(parts)}" if parts else ""


def _undecided(report: Report, worst: Measured) -> Iterator[str]:
    subject = _subject(report, worst)
    steps = [step for step in report.steps if step in worst.history.unchecked]
    if not steps and worst.history.is_estimate:
        yield from estimates.undecided(worst, subject)
        return
    if not steps:
        yield f"Undecided, because no watched step produced {subject}."
        yield "Audit the code that computes it, or check it with tl.compare(a, b, reference=...)."
        return
    yield (
        f"Undecided, because {subject} depends on {plural(len(steps), 'step')} "
        "that could not be redone in high precision."
    )
    for step in steps[:_UNCHECKED_NAMED]:
        yield f"The {step.op} at {where(step)}: {step.unchecked}."
    if all(step.unchecked == SHARES_THE_LOSS for step in steps) and worst.history.estimated:
        yield estimates.NO_REPLAY
        return
    if all(step.unchecked == SHARES_THE_LOSS for step in steps):
        yield (
            "The result may well be wrong: it hangs on digits that were dropped there. A replay "
            "reaches further in a smaller array, or a shorter loop."
        )
        return
    if all(step.unchecked.startswith(TOO_LARGE) for step in steps):
        yield "Nothing wrong was found elsewhere. Audit it on a smaller input."
        return
    yield (
        "Nothing wrong was found elsewhere. To settle it, write that part in plain, uncompiled "
        "array arithmetic, and audit that or run tl.compare_runs against it."
    )


def _fault(report: Report, worst: Measured) -> Iterator[str]:
    ruling, subject = worst.ruling, _subject(report, worst)
    culprit = ruling.culprit
    assert culprit is not None
    if ruling.is_branch:
        damage = "The code took a path that rounding chose, and the reference had to follow it"
    elif "share" in culprit.facts:
        damage = f"Most of the update to {subject} was lost"
    elif "hidden" in culprit.facts:
        damage = f"{capitalised(subject)} comes from values that were cut off"
    elif worst.dtype.format is None:
        share = f" in {worst.wrong:,} of {worst.size:,} elements" * (worst.size > 1)
        damage = f"{capitalised(subject)} is wrong{share}"
    elif (worst.has_nan or worst.has_inf) and not _is_only_missing(worst):
        damage = f"{capitalised(subject)} holds {'NaN' if worst.has_nan else 'infinity'}"
    elif worst.history.unchecked:
        damage = f"{capitalised(subject)} has lost digits"
    else:
        damage = _digits_phrase(worst, subject)
    answer = f"{ruling.verdict.capitalize()}. {damage}. {explain(culprit)}"
    yield f"{answer} {_truth(report, worst)}".rstrip()
    yield partner(culprit, ruling.origin, ruling.magnifier)
    yield remedy(culprit)


def _is_marked_missing(output: Measured) -> bool:
    first = output.history.first_nan
    return first is not None and "is_unexplained" in first.facts


def _is_only_missing(output: Measured) -> bool:
    first = output.history.first_nan
    is_meant = _is_marked_missing(output) or bool(first and first.facts["given"])
    return is_meant and not output.has_inf and output.history.error < math.inf


def _has_rough_reference(output: Measured) -> bool:
    """Whether the twin, which loses as many digits as the real run, has few of its own left."""
    magnifier, u = output.ruling.magnifier, output.history.coarsest_unit
    if magnifier is None or "noise" in magnifier.facts:
        return False
    lost = 10.0 ** magnifier.facts.get("digits", 0)
    lost = max(lost, output.history.error / u if output.history.error < math.inf else 0.0)
    finer = twin_unit(0.0 if magnifier.step.in_double_words else u)
    return bool(lost * finer > 10.0**-_SHOWN_DIGITS)


def _truth(report: Report, worst: Measured) -> str:
    history, is_undefined = worst.history, worst.ruling.verdict is Verdict.UNDEFINED
    if not worst.worst or history.beyond_range or worst.ruling.is_branch or is_undefined:
        return ""
    if worst.ruling.culprit and worst.ruling.culprit.facts.keys() & {"share", "hidden"}:
        return ""
    if worst.history.unchecked:
        return "Unchecked steps feed it too, so the true value is not known."
    if worst.history.is_estimate:
        return ""
    if _has_rough_reference(worst) and not worst.settled_bits:
        return f"That leaves even {_precision(worst)} with few digits, so the reference is rough."
    element = worst.worst[0]
    real = text(element.real, dtype=worst.dtype.name)
    digits = min(17, math.ceil(worst.digits) + _SHOWN_DIGITS)
    is_whole = isinstance(element.reference, int)
    reference = str(element.reference) if is_whole else f"{element.reference:.{digits}g}"
    if not is_whole and real == reference:  # the shortest form hides the difference
        real = f"{element.real:.{digits}g}"
    at = f" at [{', '.join(map(str, element.position))}]" if worst.size > 1 else ""
    how = "With wide enough numbers" if is_whole else f"In {_precision(worst)}"
    return f"{how} the same code gives {reference}{at}, not {real}."


def first_non_finite(report: Report, worst: Measured | None) -> tuple[Finding, str] | None:
    """Return the step behind the first NaN or infinity that reached an output, and which it is."""
    for output in [*([worst] if worst else []), *report.outputs.values()]:
        if output.has_nan and output.history.first_nan:
            return output.history.first_nan, "NaN"
        if output.has_inf and output.history.first_inf:
            return output.history.first_inf, "infinity"
    return None


def first_non_finite_lines(report: Report, worst: Measured) -> list[str]:
    found = first_non_finite(report, worst)
    if found is None:
        return []
    finding, what = found
    step, culprit = finding.step, worst.ruling.culprit
    if culprit and (culprit.step is step or worst.ruling.verdict is Verdict.UNDEFINED):
        return []
    if finding.facts["given"]:
        return [f"The first {what} was in the data given to the {step.op} at {where(step)}."]
    line = f"The first {what} comes from the {step.op} at {where(step)}{turn(finding)}."
    if finding.facts["in_twin"] and not culprit and not worst.history.unchecked:
        line += " It is one in high precision too, so precision is not the cause."
    if earlier := finding.facts.get("after"):
        line += f" It follows an infinity from line {earlier.step.site.line}."
    return [line]


def _other_causes(others: list[Measured], worst: Measured | None) -> Iterator[str]:
    """Name what else went wrong: once for each cause and pass, the most widespread first."""
    found: dict[object, list[tuple[Measured, Finding]]] = {}
    for output in [*filter(None, [worst]), *others]:
        if culprit := output.ruling.culprit:
            found.setdefault((culprit.cause, culprit.step.backward), []).append((output, culprit))
    apart = [group for group in found.values() if group[0][0] is not worst]
    for (output, culprit), *_ in sorted(apart, key=len, reverse=True)[:_OTHER_CAUSES]:
        yield f"`{output.path}` has another cause. {explain(culprit)}"


def _notes(report: Report, worst: Measured | None) -> Iterator[str]:
    if worst and worst.ruling.verdict not in (*FINE, Verdict.UNDEFINED):
        yield from _scale_note(worst)
    others = [x for x in report.outputs.values() if x is not worst and x.ruling.verdict not in FINE]
    if temporaries := [f"`{each.path}`" for each in others if each.is_temporary]:
        yield f"Not ok on the way: {listing(temporaries)}. That does no harm to the results."
    if others := [each for each in others if not each.is_temporary]:
        yield f"Also not ok: {listing([f'`{x.path}` ({x.ruling.verdict})' for x in others])}."
        yield from _other_causes(others, worst)
    unchecked = [step for step in report.steps if step.unchecked]
    if unchecked and (worst is None or worst.ruling.verdict is not Verdict.UNDECIDED):
        step = unchecked[0]
        harmless = not any(each.history.unchecked for each in report.outputs.values())
        yield (
            f"{plural(len(unchecked), 'step')} could not be checked"
            f"{', with no effect on the outputs' if harmless else ''}. "
            f"The first is the {step.op} at {where(step)}: {step.unchecked}."
        )
    if any(each.history.is_estimate for each in report.outputs.values()):
        yield estimates.note([step for step in report.steps if step.is_estimated])
    for step in report.loop_exits[:1]:
        yield sentence(step, "is a convergence test that high precision would answer differently")
    remarks = {step.remark: step for step in report.steps if isinstance(step.remark, Remark)}
    for remark, step in remarks.items():
        yield f"Note on the {step.op} at line {step.site.line}: {remark}."
    if report.moved_to_host:
        yield "The device has no float64, so the reference is worked out and kept on the host."


_ANSWERS = {
    Verdict.IDENTICAL: _identical,
    Verdict.ROUNDING: _rounding,
    Verdict.UNDECIDED: _undecided,
}
