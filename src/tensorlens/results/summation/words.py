"""The orders of a sum in plain words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.summation.folding import Fold, Joining
from tensorlens.analysis.summation.orders import Order, Outcome, Study
from tensorlens.results.audit.causes import where
from tensorlens.results.comparison.numbers import index_text
from tensorlens.results.wording import listing, plural

_NUMBERS = "No One Two Three Four Five Six Seven Eight Nine".split()
_LEVELS = 3  # of a tree, in words
_WITHOUT_ORDERS = {
    Outcome.NO_SUM: "Nothing to probe: {}.",
    Outcome.INTEGERS: "No order to find: it adds integers, which give one result in any order.",
    Outcome.VARIES: "The order changes from run to run: {}.",
    Outcome.COMPENSATED: "A compensated or exact sum: {}.",
    Outcome.TOO_LARGE: "Too large to probe: {}. A smaller array may be added in another order.",
    Outcome.UNDECIDED: "Undecided, because {}.",
}
_NONE_SEEN = "no sum, mean, dot or matrix product of arrays was seen"


class Account(NamedTuple):
    headline: str
    orders: list[str]  # a paragraph for each
    notes: list[str]


def account(study: Study, folds: list[Fold]) -> Account:
    arithmetic = [_arithmetic(study, each) for each in study.orders]
    shared = [x for x in arithmetic[0] if all(x in y for y in arithmetic)] if arithmetic else []
    paragraphs, seen = [], set()
    for number, (fold, facts) in enumerate(zip(folds, arithmetic, strict=True)):
        own = " ".join(x for x in facts if x not in shared)
        is_one, key = study.orders[number].count == 1, (_phrase(fold, ""), own)
        text = f"{_positions(study, number)} {_phrase(fold, 's' * is_one)}. {own}".strip()
        paragraphs.append(text + " It differs from an earlier order in detail." * (key in seen))
        seen.add(key)
    return Account(
        _headline(study), paragraphs, [x for x in (" ".join(shared), *_notes(study)) if x]
    )


def label(fold: Fold) -> str:
    """Name one level of a tree."""
    if fold.is_flat:
        return f"{fold.size:,} terms {fold.how}"
    if _is_with_tail(fold):
        return f"a sum of {fold.parts[0].size:,}, then {plural(len(fold.parts) - 1, 'more term')}"
    manner = _manner(fold)
    return f"{len(fold.parts):,} {_noun(fold)}s of {_sizes(fold)}{manner and f', added{manner}'}"


def _headline(study: Study) -> str:
    if study.chosen is None:
        return _WITHOUT_ORDERS[study.outcome].format(study.why or _NONE_SEEN)
    count, size = len(study.orders), study.chosen.size
    found = f"{_NUMBERS[count] if count < len(_NUMBERS) else count} order{'s' * (count > 1)}"
    it, everywhere = "them" if count > 1 else "it", f" at all {size:,} positions" * (size > 1)
    missed = f" at {study.mismatched:,} of {size:,} positions" * (size > 1)
    return {
        Outcome.EXACT: f"{found}. Replaying {it} gives the real bits{everywhere}.",
        Outcome.ONLY_ON_RANDOM: f"Not exact. The probes find {found.lower()}, and replaying {it} "
        f"gives the kernel's bits on random operands, but not on the real ones{missed}.",
        Outcome.NO_REPLAY: f"Undecided. The probes suggest {found.lower()}, but replaying {it} "
        "does not give the kernel's bits, so what follows is not all that it does.",
        Outcome.ONLY_ALONE: "Undecided, because its steps, run one by one, did not reproduce the "
        "compiled code's bits. What follows is how this step adds when it runs alone.",
        Outcome.ONLY_WATCHED: "Undecided, because a plain call may run another kernel. What "
        "follows is the order of the kernel that ran while the call was watched.",
        Outcome.COMPENSATED: "A compensated sum. Given two terms that its additions would each "
        "lose, it keeps their sum, as Kahan's method does. It takes the terms as follows, but "
        "plain additions in that order do not give its bits.",
    }[study.outcome]


def _positions(study: Study, number: int) -> str:
    assert study.chosen is not None
    at, size = np.flatnonzero(study.chosen == number), study.chosen.size
    if len(at) == size:
        return "It" if size == 1 else f"All {size:,} positions"
    start = index_text([int(x) for x in np.unravel_index(at[0], study.chosen.shape)])
    if len(at) == 1:
        return f"Position {start}"
    if at[-1] == len(at) - 1 or at[0] == size - len(at):
        return f"The {'last' if at[0] else 'first'} {len(at):,} positions"
    return f"{len(at):,} positions, such as {start},"


def _is_with_tail(fold: Fold) -> bool:
    return fold.how is Joining.SEQUENCE and all(x.size == 1 for x in fold.parts[1:])


def _is_run(fold: Fold) -> bool:
    return fold.size == 1 or (fold.is_flat and fold.how is Joining.SEQUENCE)


def _noun(fold: Fold) -> str:
    if fold.is_interleaved:
        return "interleaved sum"
    return "run" if all(map(_is_run, fold.parts)) else "block"


def _sizes(fold: Fold) -> str:
    sizes = sorted({x.size for x in fold.parts})
    if len(fold.parts) == 2 == len(sizes):
        return " and ".join(f"{x.size:,}" for x in fold.parts)
    between = " or " if len(sizes) == 2 else " to "
    return between.join(f"{x:,}" for x in sorted({sizes[0], sizes[-1]}))


def _manner(fold: Fold) -> str:
    return f" {fold.how}" if len(fold.parts) > 2 else ""


def _phrase(fold: Fold, s: str, level: int = 1) -> str:
    """Say what a sum does, with `s` after each verb."""
    if fold.is_flat:
        return f"add{s} {fold.size:,} terms {fold.how}{_direction(fold) * (level == 1)}"
    if _is_with_tail(fold):
        head, tail = fold.parts[0], len(fold.parts) - 1
        outer, stop, inner = _phrase(head, s, level + (head.is_flat)).partition(". ")
        more = "one more term" if tail == 1 else f"{tail:,} more terms one by one"
        return f"{outer}, then {more}{stop}{inner}"
    noun, count, are_runs = _noun(fold), len(fold.parts), all(map(_is_run, fold.parts))
    if fold.is_interleaved:
        kind = "interleaved running sums" if are_runs else "interleaved sums"
        outer = f"keep{s} {count:,} {kind} of {_sizes(fold)} terms, and add{s} those"
    else:
        outer = f"add{s} {count:,} {noun}s of {_sizes(fold)} terms, and then the {noun}s"
    if are_runs or level >= _LEVELS:
        return outer + _manner(fold)
    size = max(x.size for x in fold.parts)
    inner, *others = (_phrase(x, "s", level + 1) for x in fold.parts if x.size == size)
    which = "The" if not others else "Each" if set(others) == {inner} else "One"
    return f"{outer}{_manner(fold)}. {which} {noun.split()[-1]} of {size:,} {inner}"


def _direction(run: Fold) -> str:
    """The first two terms could come in either order."""
    later = [x.first for x in run.parts[2:]]
    if run.how is not Joining.SEQUENCE or not later:
        return ""
    if later == list(range(2, run.size)):
        return ", first to last"
    return ", last to first" if later == list(range(run.size - 2))[::-1] else ""


def _arithmetic(study: Study, order: Order) -> list[str]:
    others = Counter(x for x in order.dtypes if x != order.accumulator)
    but = listing([f"{count:,} rounded to {name}" for name, count in others.items()])
    facts = [f"The additions are in {order.accumulator}{f', but for {but}' * bool(but)}."]
    products, fused = order.terms - study.has_bias, len(order.fused)
    if len(study.factors) == 2:
        which = "Each product is" if fused == products else f"{fused:,} of the products are"
        how = " (fused multiply-add)" * (order.accumulator == study.factors[0])
        facts.append(
            f"{which} added unrounded{how}." if fused else "Each product is rounded first."
        )
    if study.has_bias:
        partners = next(x for x in order.additions if products in x)
        when = f"to term {min(partners)}" if min(partners) < products else "to a partial sum"
        when = "last" if partners is order.additions[-1] else when
        facts.append(f"The bias counts as term {products}, and is added {when}.")
    if (division := order.division) and study.outcome is Outcome.EXACT:
        ways = {False: f"dividing by {order.terms}", True: f"multiplying by 1/{order.terms}"}
        way, other = ways[division.by_reciprocal], ways[not division.by_reciprocal]
        tail = f"or equally from {other}" if division.either_fits else f"not from {other}"
        facts.append(f"The mean's bits come from {way} in {division.dtype}, {tail}.")
    return facts


def _remark(step: Step) -> str:
    return f" Note that {step.remark}." * bool(step.remark)


def _notes(study: Study) -> Iterator[str]:
    if study.is_bland and study.outcome is Outcome.EXACT:
        yield (
            "These operands give the same bits when added in another order, so they alone prove "
            "little. The probes found the order, and it replays on random operands too."
        )
    if study.is_compiled and study.outcome is not Outcome.ONLY_ALONE and study.orders:
        same = (
            " That code may add otherwise, but here gave the bits that its steps give one by one."
        )
        yield (
            "It is a step of compiled code, where it cannot be given probes, so it was probed "
            f"alone.{same * (study.outcome is Outcome.EXACT)}"
        )
    if study.shares_memory and study.orders:
        yield "Its operands share memory, and the probes' do not. Some libraries go by that."
    if step := study.step:
        yield f"The step is {step.op}, at {where(step)}.{_remark(step)}"
    if study.chosen is not None:
        yield (
            f"Found in {study.calls:,} calls of its kernel on {study.device}. Other shapes, "
            "strides, devices or numbers of threads may give other orders."
        )
    if later := study.later:
        yield (
            f"{'A later' if study.step else 'One'} step may add too, but cannot be probed: "
            f"{later.op}, at {where(later)}.{_remark(later)}"
        )
