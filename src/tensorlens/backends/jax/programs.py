"""Follow a jaxpr equation by equation, beside the compiled call that gives the user's result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensorlens.arrays.registry import has_engine
from tensorlens.backends.jax import private
from tensorlens.backends.jax.arrivals import Arrivals
from tensorlens.backends.jax.idioms import sign_bits
from tensorlens.backends.jax.places import Place
from tensorlens.backends.jax.scopes import Line, Scopes, Span
from tensorlens.backends.jax.steps import Steps
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported
from tensorlens.tracing.tracer import Tracer

# These hand their operands on as they are.
_IDENTITIES = frozenset(
    """copy stage stop_gradient name device_put optimization_barrier sharding_constraint reshard
    layout_constraint with_memory_space_constraint""".split()
)
# These only call the jaxpr that is their parameter of this name.
_CALLS = {
    "jit": "jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr", "composite": "jaxpr",
    "eval_jaxpr": "call_jaxpr", "closed_call": "call_jaxpr", "call": "call_jaxpr",
    "custom_vmap_call": "call",
    "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "linear_call": "callee",
}  # fmt: skip

Values = list[Any]  # arrays of JAX or numpy, keys, and the user's own numbers


@dataclass
class _Listing:
    """What is worked out once about a jaxpr, though a loop runs it often."""

    lines: list[Line]
    constants: dict[Any, Any]  # by the variable, or by the id of a literal
    signs: set[Any]  # the variables on the way from a float to its sign bit
    last_use: dict[Any, int] = field(default_factory=dict)
    forward_use: dict[Any, int] = field(default_factory=dict)


@dataclass
class _Activation:
    listing: _Listing
    known: dict[Any, Any]
    real: dict[Any, Any]  # the compiled call's own array for a variable
    is_alone: bool  # the compiled call is one primitive, and so need not be run again

    def read(self, atom: Any) -> Any:
        return (
            self.listing.constants[id(atom)] if type(atom) is private.Literal else self.known[atom]
        )


class Interpreter:
    def __init__(self, tracer: Tracer, arrivals: Arrivals, scopes: Scopes, steps: Steps) -> None:
        self._tracer, self._arrivals, self._scopes, self._steps = tracer, arrivals, scopes, steps
        self._listings: dict[tuple[int, int], _Listing] = {}
        self._controls: dict[str, Callable[[Mapping[str, Any], Values, Place], Values]] = {
            "cond": self._cond,
            "scan": self._scan,
            "while": self._while,
            "custom_linear_solve": self._linear_solve,
        }

    def call(
        self,
        program: Any,
        args: Values,
        place: Place,
        real: Sequence[Any] = (),
        is_alone: bool = False,
    ) -> Values:
        """A step that gives the bits of one of the `real` results has that for its own."""
        jaxpr, listing = getattr(program, "jaxpr", program), self._listing(program, place)
        known = {x: listing.constants[x] for x in jaxpr.constvars}
        known.update(zip(jaxpr.invars, args, strict=True))
        pairs = zip(jaxpr.outvars, real, strict=False)
        wanted = {x: y for x, y in pairs if type(x) is not private.Literal and y is not None}
        for _, equation, *_ in reversed(listing.lines):
            for x, y in zip(equation.invars, equation.outvars, strict=False):
                if y in wanted and type(x) is not private.Literal and _is_identity(equation):
                    wanted.setdefault(x, wanted[y])
        is_alone = is_alone and sum(not _is_identity(x.equation) for x in listing.lines) == 1
        frame = _Activation(listing, known, wanted, is_alone)
        self._run(listing.lines, 0, frame)
        return [frame.read(each) for each in jaxpr.outvars]

    def _listing(self, program: Any, outer: Place) -> _Listing:
        if (found := self._listings.get((id(program), id(outer)))) is not None:
            return found
        jaxpr, constant = getattr(program, "jaxpr", program), self._arrivals.constant
        listing = self._listings[id(program), id(outer)] = _Listing([], {}, sign_bits(jaxpr))
        closed_over = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))

        def note_uses(atoms: Iterable[Any], number: int, place: Place) -> None:
            for x in atoms:
                if type(x) is private.Literal:
                    listing.constants[id(x)] = constant(x.val, x.aval.dtype, place)
                    continue
                if x in closed_over:
                    listing.constants[x] = constant(closed_over.pop(x), _dtype(x), place)
                listing.last_use[x] = number
                if not place.is_backward and number < len(jaxpr.eqns):
                    listing.forward_use[x] = number

        for number, equation in enumerate(jaxpr.eqns):
            place = outer.of(equation, number)
            listing.lines.append(Line(number, equation, place, self._scopes.levels(place)))
            note_uses(equation.invars, number, place)
        note_uses(jaxpr.outvars, len(jaxpr.eqns), outer.inside())
        listing.constants.update(closed_over)
        return listing

    def _run(self, lines: list[Line], depth: int, frame: _Activation) -> None:
        for part in self._scopes.parts(lines, depth, frame.known):
            if isinstance(part, Span):
                run = partial(self._run_layer, part.lines, depth + 1, frame)
                self._tracer.within_layer(part.layer, (tuple(part.inputs), {}), run)
                continue
            equation = part.equation
            results = self._equation(
                equation, list(map(frame.read, equation.invars)), part.place, frame
            )
            frame.known.update(zip(equation.outvars, results, strict=True))
            for x in (*equation.invars, *equation.outvars):
                if (
                    type(x) is not private.Literal
                    and frame.listing.last_use.get(x, 0) <= part.number
                ):
                    frame.known.pop(x, None)

    def _run_layer(self, lines: list[Line], depth: int, frame: _Activation) -> Any:
        """Its output is the last array that later steps use, unless only a derivative does."""
        self._run(lines, depth, frame)
        made = [
            x for line in lines for x in line.equation.outvars if has_engine(frame.known.get(x))
        ]
        used = [x for x in made if frame.listing.forward_use.get(x, 0) > lines[-1].number]
        return frame.known[(used or made)[-1]] if made else None

    def _equation(self, equation: Any, args: Values, place: Place, frame: _Activation) -> Values:
        name, params = equation.primitive.name, equation.params
        real = [frame.real.get(each) for each in equation.outvars]
        if not equation.outvars:
            return []  # a print or a callback, which the compiled call has run
        if _is_identity(equation):
            return args
        if equation.outvars[0] in frame.listing.signs:
            is_first = name == "bitcast_convert_type"
            return (
                [self._steps.on_host("signbit", "", np.signbit, args, place)]
                if is_first
                else args[:1]
            )
        is_number = real[0] is None and len(args) == 1 and type(args[0]) in (int, float)
        if name == "convert_element_type" and is_number and host_dtype(params["new_dtype"]).format:
            # It rounds in the step that uses it.
            return (
                args if type(args[0]) is float else [self._tracer.admitted_number(float(args[0]))]
            )
        if name in _CALLS:
            program = params[_CALLS[name]]
            if name == "jit" and (report := self._steps.whole(params["name"], program, place)):
                return report(args, place, self._steps.run(equation, args, real))
            return self.call(program, args, place, real, frame.is_alone)
        if name in self._controls:
            return self._controls[name](params, args, place)
        return self._steps.primitive(equation, args, place, real, frame.is_alone)

    def _cond(self, params: Mapping[str, Any], args: Values, place: Place) -> Values:
        taken = self._steps.choice("cond", args[0], place)
        return self.call(params["branches"][taken], args[1:], place)

    def _while(self, params: Mapping[str, Any], args: Values, place: Place) -> Values:
        of_test, of_body, state = _split(args, params["cond_nconsts"], params["body_nconsts"])
        on_host = partial(self._steps.on_host, shown="while_loop", place=place)
        while True:
            (goes_on,) = self.call(params["cond_jaxpr"], of_test + state, place)
            # Under vmap, the loop runs until its last member has ended.
            is_batched = bool(np.ndim(goes_on))
            is_any = on_host("any", func=np.any, args=[goes_on]) if is_batched else goes_on
            if not self._steps.choice("while_loop", is_any, place):
                return state
            later = self.call(params["body_jaxpr"], of_body + state, place)
            for at, new in enumerate(later if is_batched else ()):
                if not has_engine(new):
                    raise Unsupported("it holds a while_loop under vmap that carries keys")
                axes = tuple(range(goes_on.ndim, new.ndim))
                mask = on_host("expand_dims", func=np.expand_dims, args=[goes_on, axes])
                later[at] = on_host("where", func=np.where, args=[mask, new, state[at]])
            state = later

    def _scan(self, params: Mapping[str, Any], args: Values, place: Place) -> Values:
        body, length, counts = params["jaxpr"], params["length"], private.scan_counts(params)
        (fixed, state, rows), carried = _split(args, *counts), counts[1]
        avals, turns = body.out_avals[carried:], []
        for at in range(length)[:: -1 if params["reverse"] else 1]:
            given = [self._row(each, at, place) for each in rows]
            state, made = _split(self.call(body, fixed + state + given, place), carried)
            turns.append(made)
        turns = turns[::-1] if params["reverse"] else turns
        return state + [self._stack([x[k] for x in turns], y, place) for k, y in enumerate(avals)]

    def _row(self, rows: Any, at: int, place: Place) -> Any:
        if not has_engine(rows):
            return rows[at]  # keys
        return self._steps.on_host("getitem", "scan", _getitem, [rows, at], place)

    def _stack(self, rows: Values, aval: Any, place: Place) -> Any:
        if not isinstance(aval.dtype, np.dtype):
            return private.stacked_keys(rows)
        if not rows:
            return np.empty((0, *aval.shape), aval.dtype)
        dtype = None if all(hasattr(x, "shape") for x in rows) else aval.dtype
        return self._steps.on_host("stack", "scan", np.stack, [rows], place, dtype)

    def _linear_solve(self, params: Mapping[str, Any], args: Values, place: Place) -> Values:
        lengths = params["const_lengths"]
        _, _, fixed, _, given = _split(args, *lengths)
        return self.call(params["jaxprs"].solve, fixed + given, place)


def _getitem(rows: Any, at: int) -> Any:
    return np.asarray(rows)[at]


def _dtype(variable: Any) -> Any:
    return getattr(variable.aval, "dtype", None)


def _is_identity(equation: Any) -> bool:
    if equation.primitive.name == "convert_element_type":  # from a weak type to the same strong one
        return bool(_dtype(equation.invars[0]) == _dtype(equation.outvars[0]))
    return equation.primitive.name in _IDENTITIES


def _split(values: Values, *lengths: int) -> list[Values]:
    ends = np.cumsum([0, *lengths]).tolist()
    return [values[start:stop] for start, stop in zip(ends, [*ends[1:], None], strict=True)]
