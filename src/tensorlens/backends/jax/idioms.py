"""Functions of JAX's own that mean more as a whole than their equations do."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from tensorlens.backends.jax import private
from tensorlens.backends.jax.places import Place

_SOLVERS = {"solve": 2, "inv": 1}  # with the number of their operands
_TO_SIGN = ["bitcast_convert_type", "shift_right_arithmetic", "convert_element_type"]


def is_draw(program: Any, name: str, place: Place) -> bool:
    """A shuffle hands on values, and a backward pass draws nothing."""
    is_random = private.package_of(program.jaxpr) == "random"
    return is_random and "shuffle" not in name and not place.is_backward


def is_solver(program: Any, name: str) -> bool:
    """A jaxpr keeps its name under `grad` and `vmap`, so it is compared with the plain one."""
    given = program.in_avals
    if _SOLVERS.get(name) != len(given) or private.package_of(program.jaxpr) != "linalg":
        return False
    if given[0].ndim != 2 or given[-1].ndim > 2 or len({each.dtype for each in given}) > 1:
        return False
    try:
        plain = jax.make_jaxpr(getattr(jnp.linalg, name))(*given)
    except (TypeError, ValueError):  # the shapes are those of a batch
        return False
    return str(plain.eqns[0].params.get("jaxpr")) == str(program)


def sign_bits(jaxpr: Any) -> set[Any]:
    """Return the variables by which `signbit`, and so `copysign`, gets from a float to a bool."""
    found = set()
    for at, first in enumerate(jaxpr.eqns):
        three = jaxpr.eqns[at : at + 3]
        if first.primitive.name != _TO_SIGN[0] or [x.primitive.name for x in three] != _TO_SIGN:
            continue
        made, source = [x.outvars[0] for x in three], first.invars[0].aval.dtype
        used = [x for each in jaxpr.eqns for x in each.invars] + list(jaxpr.outvars)
        is_chain = all(y.invars[0] is x for x, y in zip(made, three[1:], strict=False))
        is_chain &= all(sum(x is y for y in used) == 1 for x in made[:2])
        is_sign = getattr(three[1].invars[1], "val", None) == 8 * source.itemsize - 1
        if is_chain and is_sign and source.kind == "f" and made[2].aval.dtype == bool:
            found.update(made)
    return found
