"""A comparison in words: the answer, then the evidence, then what to do."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorlens.analysis.compare.casts import Cast
from tensorlens.analysis.compare.elements import ElementPair
from tensorlens.analysis.compare.findings import Accuracy, Findings
from tensorlens.analysis.compare.judge import Reason
from tensorlens.analysis.compare.trend import Trend
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays import Description
from tensorlens.results.comparison import explanations, numbers
from tensorlens.results.comparison.numbers import OTHER, digits_text, figure, gap_text, ulps_text
from tensorlens.results.wording import plural

_SETTLE = (
    "tl.compare_runs(f, g, *args) on the code behind them would settle it: rounding shrinks in "
    "higher precision, and a real difference stays."
)
_AXES = "Check the order of the axes: a reshape does not move values as a transpose does."
_ADVICE = {
    Reason.SMALL: "Values alone cannot prove rounding; tl.compare_runs(f, g, *args) can.",
    Reason.CARRIED: "tl.audit(fn, *args) shows the line where the precision was lowered.",
    Reason.OVERFLOW: "Use a dtype with more range, or scale the values down.",
    Reason.NOT_FINITE: "tl.audit(fn, *args) shows whether an overflow is behind it, and where.",
    Reason.LARGE: "If both should compute the same, tl.compare_runs(f, g, *args) shows whether the "
    "maths differs or one side loses precision.",
}
_UNDECIDED = {
    Reason.BETWEEN: "The difference is more than {format} rounding usually leaves, and too small "
    "to rule it out.",
    Reason.SUBNORMAL: "All the values are subnormal in {format}, with too few digits to judge by.",
    Reason.RESIDUAL: "The values have only a few significant bits, like what is left after "
    "cancellation, so the difference may be noise from larger terms.",
    Reason.NOISE_BESIDE_PEAK: "The small values disagree, but by no more than the {format} "
    "rounding of the largest ones: noise, if they ought to be zero.",
    Reason.NOISE_OF_ONES: "The values disagree, but are only as large as the {format} rounding of "
    "numbers near 1: noise, if they ought to be zero.",
    Reason.WHOLE: "The difference is small, but the values are whole numbers that {format} holds "
    "exactly.",
    Reason.LOWER_PRECISION: "The differences are too large for {format} rounding, and spread as "
    "an operation in lower precision would leave them.",
    Reason.TAIL: "Most differences are what {format} rounding leaves, and the largest may be only "
    "their far end.",
    Reason.EXPONENTIAL: "The values span a range like a softmax's, where {format} rounding of the "
    "exponents can leave this much.",
    Reason.NEIGHBOURS: "The worst values lie among much larger ones, whose {format} rounding can "
    "leave this much.",
}


def headline(found: Findings) -> str:
    """Return the one sentence that follows the verdict."""
    diagnosis, name = found.diagnosis, _format(found)
    match diagnosis.reason:
        case Reason.EQUAL:
            return _equal(_size(found))
        case Reason.SMALL:
            digits = digits_text(found.digits)
            return f"a and b agree to {digits} digits, which is consistent with {name} rounding."
        case Reason.CAST if diagnosis.cast:
            return _cast(diagnosis.cast, getattr(found, diagnosis.cast.result).dtype)
        case Reason.CARRIED:
            side = diagnosis.carried
            why = f"its difference from {OTHER[side]} is consistent with {name} rounding"
            return f"{side} holds only {name} values, and {why}."
        case Reason.MOVED if moved := diagnosis.rearrangement:
            if moved.code is None:
                return "b holds exactly a's values, in other places."
            nearly = "" if moved.exact else ", up to rounding"
            return f"b holds a's values {moved.name}: it is {moved.code}{nearly}."
        case Reason.SIGNS if diagnosis.signs and found.a:
            return explanations.signs_sentence(diagnosis.signs, len(found.a.shape), diagnosis.fmt)
        case Reason.QUANTIZED if diagnosis.quantization and found.a:
            return explanations.quantization_sentence(diagnosis.quantization, len(found.a.shape))
        case Reason.OVERFLOW:
            values = plural(found.unmatched, "value")
            return f"{values} overflowed on one side: {_at(found.worst[0])}."
        case Reason.NOT_FINITE:
            what = "a NaN, an infinity or a mask" if _is_masked(found) else "a NaN or an infinity"
            places = plural(found.unmatched, "place")
            return f"In {places} one side has {what} that the other has not: {_at(found.worst[0])}."
        case Reason.TREND if diagnosis.trend:
            return _trend(diagnosis.trend, found)
        case Reason.LARGE:
            return f"Rounding in {name} does not explain it: {_at(found.worst[0])}."
        case Reason.INEXACT if found.difference:
            return f"Whole numbers are exact, and {_at(found.worst[0])}."
        case Reason.INEXACT:
            return f"These are compared for equality, and {_at(found.worst[0])}."
        case Reason.SHAPE if found.a and found.b:
            shapes = f"a has shape {found.a.shape} and b has {found.b.shape}"
            return f"{shapes}, so their values do not pair up."
        case Reason.MISSING:
            return f"Only {OTHER[diagnosis.detail]} has this key."
        case Reason.NOT_ARRAYS | Reason.UNREADABLE | Reason.LABELS:
            return diagnosis.detail
    return _UNDECIDED[diagnosis.reason].format(format=name)


def evidence(found: Findings) -> Iterator[str]:
    if found.mismatched == 0:
        yield from _same_but(found)
    elif found.mismatched is not None:
        yield from _how_much(found)
    yield from _details(found)
    if found.accuracy and found.reference:
        yield against_reference(found.reference.dtype, *found.accuracy)
    if found.a and found.b and found.a.caveat and found.a.caveat == found.b.caveat:
        yield found.a.caveat
    for name, sentence in found.conversions:
        is_converted = sentence.startswith("Conv")
        yield f"{name} was c{sentence[1:]}" if is_converted else f"{name}: {sentence}"


def advice(found: Findings) -> str | None:
    diagnosis = found.diagnosis
    if diagnosis.cast:
        return _cast_advice(diagnosis.cast)
    if diagnosis.signs:
        return explanations.signs_advice(diagnosis.signs)
    if diagnosis.quantization:
        return explanations.quantization_advice(diagnosis.quantization)
    if found.shortenings:
        return _rule_out(found)
    if diagnosis.verdict == Verdict.UNDECIDED and diagnosis.reason != Reason.UNREADABLE:
        return _SETTLE
    if diagnosis.reason == Reason.SHAPE:
        return "Shapes are never broadcast: slice, reshape or broadcast one side yourself."
    if moved := diagnosis.rearrangement:
        return _AXES if {"reshaped", "transposed"} <= set((moved.name or "").split()) else None
    if diagnosis.reason == Reason.OVERFLOW and found.narrow and found.narrow.largest > 1e300:
        return "Scale the values down."
    if diagnosis.reason == Reason.NOT_FINITE and _is_masked(found):
        return None
    if diagnosis.trend and diagnosis.trend.rival:
        return "Values that vary would show which it is."
    if diagnosis.trend:
        return _TREND_ADVICE[diagnosis.trend.kind]
    return _ADVICE.get(diagnosis.reason)


def _rule_out(found: Findings) -> str:
    sides = " and ".join(dict.fromkeys(side for side, _ in found.shortenings))
    ways = " and ".join(dict.fromkeys(f"`{each.way_off}`" for _, each in found.shortenings))
    held = found.shortenings[0][1].held
    return (
        f"Rule out {held.name} first: it is allowed on the device of {sides}, and holds "
        f"{held.digits:.1f} digits. Compute again after {ways}. tl.compare_runs(f, g, *args) "
        "measures whether it is the cause."
    )


def side_text(info: Description) -> str:
    device = "" if info.device == "cpu" else f" on {info.device}"
    sparse = f" sparse {info.sparse}" if info.sparse else ""
    return f"{info.library}{sparse} {info.dtype} {info.shape}{device}"


def closer(a: Accuracy, b: Accuracy) -> str:
    if a.max_abs_error == b.max_abs_error:
        return "tie"
    return "a" if a.max_abs_error < b.max_abs_error else "b"


def against_reference(dtype: str, a: Accuracy, b: Accuracy) -> str:
    winner = closer(a, b)
    first, second = (b, a) if winner == "b" else (a, b)
    digits = 3
    # Two errors that differ should not read the same.
    while winner != "tie" and digits < 17:
        if figure(a.max_abs_error, digits) != figure(b.max_abs_error, digits):
            break
        digits += 1
    errors = [figure(side.max_abs_error, digits) for side in (first, second)]
    correct = [digits_text(side.correct_digits) for side in (first, second)]
    start = f"Against the {dtype} reference,".replace("  ", " ")
    if winner != "tie":
        largest = (
            f"{start} {winner} is closer: its largest error is {errors[0]} against {errors[1]}"
        )
        if first.correct_digits >= second.correct_digits:
            return f"{largest}, with {correct[0]} digits correct against {correct[1]}."
        lead = "slightly ahead" if correct[0] == correct[1] else "ahead"
        return (
            f"{largest}. But digits go by each error relative to its value, not by the largest "
            f"absolute one, and there {OTHER[winner]} is {lead}: {correct[1]} against {correct[0]}."
        )
    if not a.max_abs_error:
        return f"{start} both are exact."
    each = correct[0] if correct[0] == correct[1] else " and ".join(correct)
    largest = f"the largest error is {errors[0]}"
    why = "" if correct[0] == correct[1] else ", since digits are relative to each value"
    return f"{start} neither is closer: {largest}, with {each} digits correct{why}."


def _format(found: Findings) -> str:
    return found.diagnosis.fmt.name if found.diagnosis.fmt else "integer"


def _is_masked(found: Findings) -> bool:
    return any(side and side.masked for side in (found.a, found.b))


def _size(found: Findings) -> int:
    return found.a.size if found.a else 0


def _count(found: Findings) -> str:
    if _size(found) == 1:
        return "The two values differ"
    verb = "differs" if found.mismatched == 1 else "differ"
    return f"{found.mismatched:,} of {_size(found):,} values {verb}"


def _at(element: ElementPair) -> str:
    a, b = numbers.side_by_side(element)
    place = f"at {numbers.index_text(element.index)} " if element.index else ""
    return f"{place}a is {a} and b is {b}"


def _equal(size: int) -> str:
    if size < 2:
        return "The two values are equal." if size else "Both arrays are empty, with one shape."
    return f"All {size:,} values are equal."


def _cast(cast: Cast, stored: str) -> str:
    result, source = cast.result, OTHER[cast.result]
    how = "truncated" if cast.mode == "toward zero" else "rounded"
    ties = " (ties away from zero)" if cast.mode == "ties away" else ""
    back = "" if cast.direct else f", then stored as {stored}"
    digits = plural(cast.places, "significant digit")
    return f"{result} is " + {
        "float": f"exactly {source} {how} to {cast.to}{ties}{back}.",
        "integer": f"exactly {source} {how} to whole numbers.",
        "wrapped": f"exactly {source} wrapped around to fit {cast.to}.",
        "flushed": f"exactly {source} with its subnormal values flushed to zero.",
        "real part": f"the real part of {source}: the imaginary part was dropped.",
        "decimals": f"{source} rounded to {plural(cast.places, 'decimal')}, as in a printout.",
        "digits": f"{source} rounded to {digits}, as in a printout.",
    }[cast.kind]  # fmt: skip


def _cast_advice(cast: Cast) -> str | None:
    if cast.correctly_rounded:
        return f"That is the best that {cast.to} can do; more digits need the wider dtype."
    if cast.kind in ("decimals", "digits"):
        return "A printout is not the value: pass the array itself, or save it in a binary format."
    return "tl.audit(fn, *args) shows the line that converts it."


def _shape_hint(a: tuple[int, ...], b: tuple[int, ...]) -> str | None:
    if [n for n in a if n != 1] == [n for n in b if n != 1]:
        return "The shapes differ only by axes of length 1."
    if a == b[::-1]:
        return "b.T has a's shape."
    if math.prod(a) == math.prod(b):
        return f"Both have {plural(math.prod(a), 'value')}."
    if all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False)):
        return "numpy and torch would broadcast them without a word, which can hide a bug."
    return None


_TREND_ADVICE = {
    "factor": "Look for a scale or a normalisation that the two apply differently.",
    "offset": "Look for a bias, a mean or an epsilon that the two apply differently.",
    "conjugate": "Look for a sign convention, or a transpose that should be a conjugate one.",
}


def _trend(trend: Trend, found: Findings) -> str:
    if trend.kind == "conjugate":
        return "b is the complex conjugate of a."
    relation, also = explanations.relation(trend), explanations.ambiguity(trend)
    if not trend.everywhere:
        return f"The differences are small but one-sided: on average b is about {relation}."
    if found.diagnosis.verdict == Verdict.DIFFERENT:
        return f"b is {relation} throughout{', up to rounding' if found.narrow else ''}.{also}"
    if trend.few:
        return f"b is {relation} throughout, but equal values may all be rounded alike.{also}"
    return f"b is {relation} throughout, which is more than one rounded sum usually explains.{also}"


def _same_but(found: Findings) -> Iterator[str]:
    a, b = found.a, found.b
    assert a is not None and b is not None
    place = [(side.device, side.data_ptr, side.strides, side.dtype) for side in (a, b)]
    if a.data_ptr and a.size and place[0] == place[1]:
        yield "a and b are the same memory."
    if a.size and (a.library != b.library or a.dtype != b.dtype):
        names = (a.library, b.library) if a.dtype == b.dtype else (a.dtype, b.dtype)
        yield f"If they look different, it is only how {names[0]} and {names[1]} are printed."
    if count := found.equality.zero_signs:
        yield f"The bits differ in {plural(count, 'zero')}: 0.0 on one side and -0.0 on the other."
    if count := found.equality.nan_bits:
        yield f"The bits differ in {plural(count, 'NaN')}, by sign or payload."


def _how_much(found: Findings) -> Iterator[str]:
    largest, farthest = found.largest, found.farthest
    if largest is None or farthest is None:
        yield f"{_count(found)}."
        return
    amount = gap_text(found, largest.gap)
    is_told = found.diagnosis.reason in (Reason.LARGE, Reason.INEXACT) and largest is found.worst[0]
    place = "" if is_told else f": {_at(largest)}"
    by = "; the finite ones by up to" if found.unmatched else ", by up to"
    yield f"{_count(found)}{' by' if _size(found) == 1 else by} {amount}{place}."
    if found.narrow is None:
        return
    ulps, most = (element.ulps(found.narrow) for element in (largest, farthest))
    sentence = f"That is {ulps_text(ulps)} {'ulp' if ulps == 1 else 'ulps'} of {found.narrow.name}"
    if most > max(ulps, 1) and ulps_text(most) != ulps_text(ulps):
        near_zero = farthest.gap / most < largest.gap / ulps
        where = "nearer to zero, where ulps are finer" if near_zero else "elsewhere"
        sentence += f"; the most is {ulps_text(most)}, {where}"
    # Digits are counted on the typical scale, which says nothing of a value that was flushed.
    is_flushed = bool(found.diagnosis.cast and found.diagnosis.cast.flushed)
    says_digits = found.diagnosis.reason == Reason.SMALL or found.unmatched or is_flushed
    agreement = f" The worst pair agrees to {digits_text(found.digits)} digits."
    yield f"{sentence}.{'' if says_digits else agreement}"


def _details(found: Findings) -> Iterator[str]:
    diagnosis, cast = found.diagnosis, found.diagnosis.cast
    if cast and cast.overflowed:
        yield f"{plural(cast.overflowed, 'value')} overflowed the range of {cast.to}."
    if cast and cast.flushed:
        yield f"{plural(cast.flushed, 'value')} underflowed to zero."
    if diagnosis.trend and diagnosis.reason != Reason.TREND:
        yield _trend(diagnosis.trend, found)
    if (quantized := diagnosis.quantization) and 2 * quantized.zeroed > _size(found):
        yield f"{plural(quantized.zeroed, 'value')} became zero."
    if diagnosis.carried and diagnosis.reason != Reason.CARRIED:
        who = "Both sides hold" if diagnosis.carried == "ab" else f"{diagnosis.carried} holds"
        yield f"{who} only {_format(found)} values, so that format's rounding was allowed for."
    if found.a and found.b and (a := found.a.shape) != (b := found.b.shape):
        if diagnosis.reason == Reason.MOVED:
            yield f"a has shape {a} and b has {b}."
        elif diagnosis.reason == Reason.SHAPE and (hint := _shape_hint(a, b)):
            yield hint
