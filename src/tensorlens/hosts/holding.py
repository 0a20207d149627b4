"""What answers a displayed view, and tells it when it is no longer current.

| shown | answered by | after a cell |
|---|---|---|
| an inspection, a map | the result made anew from its operands | its revision may differ |
| a comparison | itself while the user has it, else made anew | a notice of a changed operand |
| an audit, and the like | its record, which holds no array | nothing: it tells of a past run |
"""

from __future__ import annotations

import ast
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress

from tensorlens.analysis.inspection.fingerprint import Fingerprint, fingerprint_within
from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.hosts import session
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.operands import Unbound, held
from tensorlens.hosts.requests import Gone
from tensorlens.results.base import Answerer, Judgement, Result
from tensorlens.results.wording import listing, shortened

CHANGED = "The values have changed since this verdict was reached."
_SIDES = ("a", "b", "the reference")


def hold(result: Result) -> Answerer:
    if record := result._record():
        return record
    make, operands = result._made_by or (lambda same: same, (result,))
    return Displayed(result, make, [(operand, None) for operand in operands])


def fingerprint_of(operand: object) -> Fingerprint:
    return fingerprint_within(operand, session.REACH)


def standing(names: Sequence[str], then: Sequence[int], now: Sequence[Fingerprint]) -> Json:
    """Tell a verdict's view whether its operands are as they were."""
    changed = [name for name, x, y in zip(names, then, now, strict=True) if x != y.digest]
    what = f"{shortened(listing(changed), 200)} {'have' if changed[1:] else 'has'}"
    notice = {"notice": f"{what} changed since this verdict was reached."} if changed else {}
    return {"revision": 0, "complete": all(each.complete for each in now)} | notice


class Displayed(Answerer):
    """A result by its operands, each given with its expression if it has one."""

    def __init__(
        self,
        result: Result,
        make: Callable[..., Result],
        operands: Sequence[tuple[object, ast.expr | None]],
    ) -> None:
        KERNEL.watch(session.shell())
        self._original, self._make, self._digest = weakref.ref(result), make, result._digest()
        self._operands = [held(value, node) for value, node in operands]
        self._is_verdict = isinstance(result, Judgement)
        self._shown = [fingerprint_of(x).digest for x, _ in operands if self._is_verdict]

    def _answer(self, method: str, params: Json) -> Json | Work[Json]:
        if method != "revision":
            return self._result()._answer(method, params)
        if self._is_verdict:
            return self._standing() | self._unbound()
        KERNEL.scratch.pop(self, None)  # a thread or a widget may have written meanwhile
        return self._answer_revision() | self._unbound()

    def _answer_revision(self) -> Json:
        return self._result()._answer_revision()

    def _child(self, key: str) -> Answerer:
        return self._result()._child(key)

    def _unbound(self) -> Json:
        try:
            for operand in self._operands:
                operand.get()
        except Gone as gone:
            return {"unbound": str(gone)} if isinstance(gone, Unbound) else {}
        return {}

    def _standing(self) -> Json:
        now = [Fingerprint(digest, True) for digest in self._shown]
        for at, operand in enumerate(self._operands):
            with suppress(Gone):
                now[at] = fingerprint_of(operand.get())
        names = [each.name or side for each, side in zip(self._operands, _SIDES, strict=False)]
        return standing(names, self._shown, now)

    def _result(self) -> Result:
        kept = self._original()
        if kept is not None and self._is_verdict:
            return kept
        fresh: Result | None = KERNEL.scratch.get(self)
        if fresh is None:
            fresh = self._remade(kept)
            if fresh._digest() != self._digest:
                raise Gone(CHANGED)
            if session.shell():  # without one, no cell would come to empty it
                KERNEL.scratch[self] = fresh
        return fresh

    def _remade(self, kept: Result | None) -> Result:
        try:
            return self._make(*(operand.get() for operand in self._operands))
        except Gone:
            if kept is None:
                raise
        # The user still has the result, and so its arrays.
        make, operands = kept._made_by or (lambda: kept, ())
        return make(*operands)
