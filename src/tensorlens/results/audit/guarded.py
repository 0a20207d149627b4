"""What a guard found, in words that lead the audit of the second run."""

from __future__ import annotations

from collections.abc import Iterator

from tensorlens.analysis.audit.report import FLOAT64_BITS, Report
from tensorlens.analysis.guard.incident import LOSS, Incident, Sighting
from tensorlens.analysis.guard.watch import Sign
from tensorlens.results.audit.causes import figure
from tensorlens.results.audit.result import Audit
from tensorlens.results.audit.summary import first_non_finite, first_non_finite_lines
from tensorlens.results.wording import listing, plural
from tensorlens.tracing.sites import file_label, source_of

_GROWTH = 1000.0  # of the gradients, that is worth a mention
_NO_RUN = Report(None, None, FLOAT64_BITS, {}, {}, [], [], False)


def audit_of(incident: Incident) -> Audit:
    audit = Audit(incident.report or _NO_RUN)
    audit._paragraphs = [_opening(incident), *_cause(incident, audit), *_state(incident)]
    return audit


def _named(found: Sighting) -> str:
    return found.name if " " in found.name else f"`{found.name}`"


def _place(found: Sighting) -> str:
    at = f" at [{', '.join(map(str, found.first))}]" * bool(found.first)
    more = f", and {found.wrong:,} of its {found.size:,} values are not finite" * (found.wrong > 1)
    return f"{_named(found)} has {found.value}{at}{more}"


def _places(found: list[Sighting]) -> str:
    return "; ".join(map(_place, found[:3]))


def _opening(incident: Incident) -> str:
    seen, site = incident.seen, incident.site
    what = seen[0].value if seen else "a value that is not finite"
    found = f"{what} in {listing([*map(_named, seen)], 3)}" if seen else what
    step = f"the step of {incident.optimizer} at line {site.line} of {file_label(site.file)}"
    if incident.sign is Sign.UPDATE and incident.had_gradients:
        return (
            f"Call {incident.call:,} made {found}, in the optimizer's own update: {step}, "
            f"`{source_of(site)}`. The gradients were finite."
        )
    if incident.sign is Sign.UPDATE:
        return f"Call {incident.call:,} made {found}, during {step}."
    stopped = f". It was stopped before {step}" * bool(incident.optimizer)
    return f"Call {incident.call:,} has {found}{stopped}."


def _cause(incident: Incident, audit: Audit) -> Iterator[str]:
    report, lead = audit._report, audit._lead
    if any(each.name == LOSS for each in incident.seen):  # no backward pass has spoiled that
        loss = (report.outputs | report.passed_through).get("loss")
        lead = loss if loss and not loss.ruling.culprit and first_non_finite(report, loss) else lead
    first = first_non_finite(report, lead)
    is_given = bool(first and first[0].facts["given"]) or (first is None and incident.repeats)
    after = lead and (x := lead.ruling.culprit) and x.facts.get("after")
    if is_given or (after and after.facts["given"]):
        if incident.arguments:
            # An infinity may be a sound mask, of which a later step made the NaN.
            what = "It" if is_given else "An infinity"
            yield f"{what} came in with the arguments: {_places(incident.arguments)}."
        elif held := incident.held or incident.held_all_along:
            yield f"It was there before this call: {_places(held)}."
    if incident.failure:
        yield f"The call could not be run again ({incident.failure.splitlines()[0].rstrip('.')})."
    elif not incident.repeats:
        yield (
            "A second run, from the same arguments and random state, did not repeat it. "
            "The guard cannot rewind an iterator, a file or a clock, and some kernels add in "
            "another order each time."
        )
    if not incident.repeats:
        yield from (f"In the first run, {_place(each)}." for each in incident.seen[:3])
        yield from (f"The argument {_place(each)}." for each in incident.arguments[:3])
    elif lead and (audit.ok or (is_given and not lead.ruling.culprit)):
        yield from first_non_finite_lines(report, lead)
    elif lead:
        # The opening has named the arrays already.
        yield from (x for x in Audit(report)._paragraphs if not x.startswith("Also not ok"))


def _state(incident: Incident) -> Iterator[str]:
    lengths = incident.lengths
    if lengths and lengths[-1] > _GROWTH * lengths[0] > 0:
        grown = f"from {figure(lengths[0])} to {figure(lengths[-1])}"
        yield f"Over the {len(lengths)} updates before, the largest gradient's norm grew {grown}."
    cleared = ", and its gradients cleared" * incident.has_gradients
    if incident.applied:
        steps = plural(incident.applied, "optimizer step")
        yield f"The call was taken back{cleared}, but for {steps} made with finite values."
    elif incident.held:
        yield f"Afterwards {_place(incident.held[0])}."
    elif not incident.failure:
        yield f"The call was taken back{cleared}."
