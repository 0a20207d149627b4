"""Give a call's floats low words, and hold a rule's result against an oracle's."""

from fnmatch import fnmatch

import numpy as np
import torch

from tensorlens.operations.entry import Kind
from tensorlens.precision import DoubleWord
from tests.backends.calls import leaves, map_leaves
from tests.backends.oracles import Claim, exact
from tests.precision.oracle import assert_accurate, values
from tests.precision.special_oracles import SPECIAL

# As docs/reference.md says. Not the package's constant, which would move the test along with it.
CLAIMED_BITS = 100

# Labels are far from every fill value and integer in a call, and close enough to be told apart.
FIRST_LABEL = 2.0**40


def with_low_words(arguments):
    """Give each float64 array random low words. An array that is passed twice has the same."""
    rng, made = np.random.default_rng(0), {}

    def widen(x):
        if not str(getattr(x, "dtype", "")).endswith("float64"):
            return x
        if id(x) not in made:
            hi = np.array(x.numpy() if torch.is_tensor(x) else x)
            share = rng.uniform(0.25, 1, hi.shape) * rng.choice([-1, 1], hi.shape)
            lo = np.where(np.isfinite(hi), hi * 2.0**-54 * share, 0.0)
            made[id(x)] = DoubleWord(_like(x, hi), _like(x, lo))
        return made[id(x)]

    return map_leaves(widen, arguments)


def _like(x, array):
    return torch.tensor(array) if torch.is_tensor(x) else array[()]


def computed(oracle, arguments):
    """Call an oracle with mpmath numbers for floats, and numpy arrays for other tensors."""

    def convert(x):
        if isinstance(x, DoubleWord):
            return values(x)
        if isinstance(x, float):
            return exact(x)[()]
        return x.numpy() if torch.is_tensor(x) else x

    args, kwargs = map_leaves(convert, arguments)
    return oracle(*args, **kwargs)


def moved(function, arguments):
    """The oracle of a function that computes nothing: run it on labels, and see where they go."""
    labelled = {}

    def label(x):
        if not isinstance(x, DoubleWord):
            return x
        labels = FIRST_LABEL + len(labelled) + np.arange(np.prod(x.shape)).reshape(x.shape)
        labelled.update(zip(np.ravel(labels), values(x).flat, strict=True))
        return _like(x.hi, np.asarray(labels))

    def look_up(result):
        result = np.asarray(result)
        if result.dtype.kind != "f":
            return result
        return Claim(np.frompyfunc(lambda x: labelled.get(x, x), 1, 1)(result), 0)

    args, kwargs = map_leaves(label, arguments)
    return map_leaves(look_up, function(*args, **kwargs))


def assert_as_claimed(got, want):
    """Floats are within 2^-100 of their scale. Positions, masks and integers are equal."""
    assert leaves(want)
    for value, truth in zip(leaves(got), leaves(want), strict=True):
        if truth is None:
            assert value is None
        elif truth is NotImplemented:  # for which nothing is claimed
            continue
        elif isinstance(value, DoubleWord):
            claim = truth if isinstance(truth, Claim) else Claim(truth, truth)
            assert_accurate(value, exact(claim.value), exact(claim.scale), CLAIMED_BITS)
        else:
            value = np.asarray(value)
            assert value.dtype.kind in "biu"
            assert value.tolist() == np.asarray(getattr(truth, "value", truth)).tolist()


def swept(operators, derived):
    """Name the operators with a rule, apart from those that are held to their oracles elsewhere.

    That is in test_derived.py, which names them, and in the tests of `precision`: special
    functions, transforms, factorizations, and the sums that a library's own kernel makes.
    """
    return {
        name
        for name, each in operators.listed.items()
        if each.signature and each.operation.reference
        if each.operation.name not in {*SPECIAL, "fourier", "gather_sums", "bincount", "complex"}
        if each.kind is not Kind.SOLVE and not any(fnmatch(x.strip("_"), name) for x in derived)
    }
