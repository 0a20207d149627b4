"""The order of the search: known forms, then a model's layers, then lines."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensorlens.analysis.audit.history import OUTRIGHT, Cause, Finding
from tensorlens.analysis.audit.report import Report
from tensorlens.analysis.forms.rewrites import rewrites
from tensorlens.analysis.repair.changes import Patched, Proposal
from tensorlens.analysis.repair.layers import LayerAuditor, LayerWidener, Spread
from tensorlens.analysis.repair.lines import LineWidener
from tensorlens.analysis.repair.trials import MOST_TRIALS, Attempt, OutOfTrials, Repairable, Trials
from tensorlens.analysis.verdict import Verdict
from tensorlens.core.formats import float_format, wider

_MOST_REWRITES, _MOST_FORMS_TRIED = 6, 40
_FEW_LAYERS = 2  # with more, the summary says how the error is spread


@dataclass(frozen=True)
class RepairOutcome:
    before: Report
    after: Report | None = None
    patched: Patched | None = None
    is_whole: bool = False  # no set of the model's layers will do
    spread: Spread | None = None
    widths: tuple[str, ...] = ()  # the wider dtypes that were tried
    unconfirmed: tuple[Proposal, str] | None = None  # ok, but this output has another reference
    is_misled: bool = False  # the reference is that of the code with everything widened
    is_unrepeatable: bool = False
    ran_out: bool = False
    has_source: bool = True


def find_repair(subject: Repairable) -> RepairOutcome:
    trials, auditor = Trials(subject), LayerAuditor()
    original = trials.begin(auditor)
    outcome = RepairOutcome(original.report, has_source=bool(original.definitions))
    if original.worst is None or original.worst.ruling.verdict not in (
        Verdict.UNSTABLE,
        Verdict.CAST,
    ):
        return outcome
    found = None
    try:
        found = _by_forms(trials)
        if found is None:
            found, outcome = _by_widening(trials, auditor, outcome)
    except OutOfTrials:
        outcome = replace(outcome, ran_out=True)
    finally:
        trials.close(found)
    if found:
        is_misled = trials.yardstick is not original
        return replace(outcome, after=found.report, patched=found.patched, is_misled=is_misled)
    trials.yardstick = original
    again = (
        original
        if outcome.ran_out or trials.count >= MOST_TRIALS
        else trials.audit(Proposal(), False)
    )
    other = trials.unconfirmed
    return replace(
        outcome,
        unconfirmed=(other.patched.change, other.disagrees) if other else None,
        is_unrepeatable=again is None or bool(again.disagrees),
    )


def _suspects(attempt: Attempt) -> list[Finding]:
    """The culprit first. In an audit that is ok, the step that costs the most."""
    worst = attempt.worst
    assert worst is not None
    ruling, history = worst.ruling, worst.history
    found = ruling.culprit, ruling.origin, ruling.magnifier, history.magnifier, history.origin
    return list(filter(None, (*found, history.underflow, history.beyond_range)))


def _by_forms(trials: Trials) -> Attempt | None:
    """Try each rewrite. Where one helps but is not enough, go on from it."""
    waiting, tried, best = deque([trials.original]), set[str](), None
    while waiting and len(tried) < _MOST_FORMS_TRIED:
        last = waiting.popleft()
        for change in _rewritten(last):
            if (key := "".join(change.texts.values())) in tried:
                continue
            tried.add(key)
            found = trials.audit(change, only_to_cure=False)
            if found is None or found.worst is None or (found.disagrees and found.is_fine):
                continue
            if found.is_accurate:
                return found
            best = best or (found if found.cures else None)
            if len(change.forms) < _MOST_REWRITES:
                waiting.append(found)
    return best


def _rewritten(last: Attempt) -> Iterator[Proposal]:
    before, files = last.patched.change, {x: k for k, x in last.patched.files.items()}
    suspects = _suspects(last)
    for each in rewrites(last.definitions, last.report.steps, suspects) if suspects else ():
        file = files.get(each.file, each.file)
        if file == each.file and file in before.texts:
            continue  # in a function that has kept its old text
        yield Proposal({**before.texts, file: each.text}, (*before.forms, each._replace(file=file)))


def _narrow(original: Attempt, culprit: Finding) -> str:
    step = culprit.step
    if culprit.cause is Cause.WRAPAROUND:
        return step.dtype
    if culprit.cause is Cause.NARROWING and float_format(str(culprit.facts.get("to"))):
        return str(culprit.facts["to"])
    named = [step.dtype, *step.operand_dtypes, *(x.dtype for x in original.report.steps)]
    return max(named, key=lambda x: limits.unit if (limits := float_format(x)) else 0.0)


def _by_widening(
    trials: Trials, auditor: LayerAuditor, outcome: RepairOutcome
) -> tuple[Attempt | None, RepairOutcome]:
    culprit = _suspects(trials.original)[0]
    narrow = _narrow(trials.original, culprit)
    wide = wider(narrow)
    while wide:
        outcome = replace(outcome, widths=(*outcome.widths, wide))
        widener = LayerWidener(trials, auditor, narrow, wide)
        found = widener.search(culprit.step.layer) if float_format(narrow) else None
        layers = found.patched.change.layers if found else ()
        models = {id(each.layer) for each in auditor.top.children if each.children}
        is_whole = any(id(each.layer) in models for each in layers)
        is_open = not found or is_whole
        if is_open and (lines := LineWidener(trials, narrow, wide).search(culprit.step)):
            return lines, outcome
        if found:
            # An overflow passes through several layers, but begins in one.
            is_wide = (is_whole or len(layers) > _FEW_LAYERS) and culprit.cause not in OUTRIGHT
            spread = widener.spread() if is_wide else None
            return found, replace(outcome, spread=spread, is_whole=is_whole)
        wide = wider(wide)
    return None, outcome
