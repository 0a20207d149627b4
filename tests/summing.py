"""An oracle for sums: an order carried out in fractions, with each rounding written out."""

import math
from fractions import Fraction

import numpy as np

FORMATS = {
    "bfloat16": (8, -126),
    "float16": (11, -14),
    "float32": (24, -126),
    "float64": (53, -1022),
}


def rounded(x, dtype):
    bits, lowest = FORMATS[dtype]
    if not x:
        return x
    exponent = math.floor(math.log2(abs(x)))
    exponent -= Fraction(2) ** exponent > abs(x)
    ulp = Fraction(2) ** (max(exponent, lowest) + 1 - bits)
    return round(x / ulp) * ulp


def fractions(values):
    return [Fraction(float(x)) for x in np.ravel(values)]


def replayed(order, dtype, terms, others=None, bias=None):
    """Return what the order makes of these terms, or of their products with the `others`."""
    nodes = fractions(terms)
    for k, other in enumerate(() if others is None else fractions(others)):
        nodes[k] = nodes[k] * other if k in order.fused else rounded(nodes[k] * other, dtype)
    nodes += [] if bias is None else fractions(bias)
    count = len(nodes)
    assert sorted(x for parts in order.additions for x in parts) == list(
        range(count + len(order.additions) - 1)
    )
    for parts, kept_in in zip(order.additions, order.dtypes, strict=True):
        nodes.append(rounded(sum(nodes[x] for x in parts), kept_in))
    total = nodes[-1]
    if way := order.division:
        share = Fraction(1, count)
        total = rounded(
            total * (rounded(share, way.dtype) if way.by_reciprocal else share), way.dtype
        )
    return float(rounded(total, dtype))


def normal(*shape, dtype="float32", seed=1):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)
