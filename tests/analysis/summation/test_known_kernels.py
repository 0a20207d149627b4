"""Kernels written here, whose orders are known."""

import math
import random
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tensorlens.analysis.summation.bench import Bench
from tensorlens.analysis.summation.folding import Joining, folded
from tensorlens.analysis.summation.orders import NoOrder, Outcome
from tensorlens.analysis.summation.study import study_kernel
from tensorlens.results.summation.picture import patterns
from tensorlens.results.summation.result import SummationOrder
from tests.summing import fractions, normal, rounded


def study(kernel, *operands):
    return study_kernel(Bench(lambda: kernel(*operands), operands), np.asarray(kernel(*operands)))


def random_tree(terms, seed, widest=2):
    draw, nodes = random.Random(seed), list(terms)
    draw.shuffle(nodes)
    while len(nodes) > 1:
        count = min(draw.randint(2, widest), len(nodes))
        at = draw.choice([0, draw.randrange(len(nodes) - count + 1)])
        nodes[at : at + count] = [tuple(nodes[at : at + count])]
    return nodes[0]


def added(tree, x):
    return x[tree] if isinstance(tree, int) else added(tree[0], x) + added(tree[1], x)


def unordered(tree):
    return tree if isinstance(tree, int) else frozenset(map(unordered, tree))


def tree_of(order):
    nodes = list(range(order.terms))
    for parts in order.additions:
        nodes.append(frozenset(nodes[x] for x in parts))
    return nodes[-1]


def in_sequence(parts):
    tree, *rest = parts
    for each in rest:
        tree = tree, each
    return tree


def in_pairs(parts):
    parts = list(parts)
    return parts[0] if len(parts) == 1 else in_pairs(zip(parts[::2], parts[1::2], strict=True))


def unfolded(fold):
    parts = [unfolded(each) for each in fold.parts]
    join = {Joining.SEQUENCE: in_sequence, Joining.PAIRWISE: in_pairs, Joining.AT_ONCE: tuple}
    return join[fold.how](parts) if parts else fold.first


def terms_in(fold):
    return [x for part in fold.parts for x in terms_in(part)] or [fold.first]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("dtype", "accumulator"),
    [
        ("float64", "float64"),
        ("float32", "float32"),
        ("float32", "float64"),
        ("float16", "float16"),
        ("float16", "float32"),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        (ml_dtypes.bfloat16, "float32"),
    ],
)
def test_a_random_tree_is_recovered_with_its_accumulator(dtype, accumulator, seed):
    count = (3, 17, 60)[seed]
    tree = random_tree(range(count), seed)
    x = normal(count, 2, dtype=dtype)
    found = study(lambda x: added(tree, x.astype(accumulator)).astype(dtype), x)
    [order] = found.orders
    assert found.outcome is Outcome.EXACT
    assert (tree_of(order), order.accumulator) == (unordered(tree), np.dtype(accumulator).name)
    fold = folded(order)
    assert unordered(unfolded(fold)) == unordered(tree)

    shapes, [root] = patterns([fold])

    def drawn(number, first):
        parts = shapes[number]["parts"]
        starts = [(x, first + at + k * step) for x, at, count, step in parts for k in range(count)]
        return [term for part in starts for term in drawn(*part)] or [first]

    assert drawn(root, 0) == terms_in(fold)


def test_each_position_gets_its_own_order():
    trees = [random_tree(range(20), seed) for seed in range(3)]
    which = [0, 1, 1, 0, 2, 0]
    found = SummationOrder(
        study(
            lambda x: [added(trees[k], row) for k, row in zip(which, x, strict=True)], normal(6, 20)
        )
    )
    assert [tree_of(found.order_at(p)) for p in range(6)] == [unordered(trees[k]) for k in which]
    assert [each.count for each in found.orders] == [3, 2, 1]
    assert found.to_dict()["positions"] == [[0, 1], [1, 2], [0, 1], [2, 1], [0, 1]]


def test_hardware_that_adds_several_at_once_gives_longer_tuples():
    tree = random_tree(range(24), 0, widest=5)

    def aligned(tree, x):
        """As a tensor core does: the addends are cut to the largest one's last place."""
        if isinstance(tree, int):
            return float(x[tree])
        parts = [aligned(each, x) for each in tree]
        last = 2.0 ** (math.frexp(max(map(abs, parts)))[1] - 24)
        return float(np.float32(sum(math.trunc(each / last) for each in parts) * last))

    found = SummationOrder(study(lambda x: np.float32(aligned(tree, x)), normal(24)))
    assert tree_of(found.orders[0]) == unordered(tree)
    assert not found.exact
    assert found.summary.startswith("Undecided. The probes suggest one order, but replaying it")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fused_products_are_told_from_rounded_ones(dtype):
    def kernel(a, b):
        total = Fraction(0)
        for k, (x, y) in enumerate(zip(fractions(a), fractions(b), strict=True)):
            total = rounded(total + (x * y if k < 8 else rounded(x * y, dtype)), dtype)
        return np.array(float(total), dtype)

    found = study(kernel, normal(12, dtype=dtype), normal(12, dtype=dtype, seed=2))
    assert (found.outcome, found.orders[0].fused) == (Outcome.EXACT, set(range(1, 8)))


def test_a_partial_sum_that_is_stored_in_fewer_bits_is_found():
    def kernel(x):
        halves = [np.cumsum(half, dtype="float32")[-1].astype("float16") for half in np.split(x, 2)]
        return halves[0] + halves[1]

    found = study(kernel, normal(20, dtype="float16"))
    assert found.outcome is Outcome.EXACT
    assert [k for k, x in enumerate(found.orders[0].dtypes[:-1]) if x == "float16"] == [8, 17]


@pytest.mark.parametrize(
    ("divide", "says"),
    [
        (lambda total: total / np.float32(7), "dividing by 7 in float32, not from"),
        (lambda total: total * np.float32(1 / 7), "multiplying by 1/7 in float32, not from"),
    ],
)
def test_a_mean_is_said_to_divide_or_to_multiply(divide, says):
    found = SummationOrder(study(lambda x: divide(np.cumsum(x)[-1]), normal(7)))
    assert found.exact and says in found.summary


def test_a_mean_of_a_power_of_two_claims_neither():
    found = SummationOrder(study(lambda x: np.cumsum(x)[-1] / np.float32(8), normal(8)))
    assert "or equally from multiplying by 1/8" in found.summary


def kahan(x):
    total = error = x.dtype.type(0)
    for each in x:
        step = each - error
        total, error = total + step, ((total + step) - total) - step
    return total


def test_kahans_sum_is_called_compensated():
    found = SummationOrder(study(kahan, normal(30)))
    assert not found.exact and found.summary.startswith("A compensated sum.")


def shuffled(x, draw=random.Random(0)):  # noqa: B008
    return np.cumsum(x[draw.sample(range(len(x)), len(x))])[-1]


@pytest.mark.parametrize(
    ("kernel", "outcome"),
    [
        (lambda x: np.float32(math.fsum(x)), Outcome.COMPENSATED),
        (shuffled, Outcome.VARIES),
        (lambda x: np.abs(x).sum(), Outcome.UNDECIDED),
        (lambda x: x.sum() * np.float32(3), Outcome.UNDECIDED),
        (lambda x: x.sum() + np.float32(1), Outcome.UNDECIDED),
    ],
)
def test_what_has_no_tree_gets_none(kernel, outcome):
    with pytest.raises(NoOrder) as raised:
        study(kernel, normal(30))
    assert raised.value.outcome is outcome


def test_an_order_that_misses_only_the_real_operands_is_not_exact():
    x = normal(9)
    x[4] = 1234.5
    found = SummationOrder(study(lambda x: np.cumsum(x)[-1] + np.float32(x[4] == 1234.5), x))
    assert not found.exact and "but not on the real ones" in found.summary


def runs(count, length):
    return [in_sequence(range(k * length, (k + 1) * length)) for k in range(count)]


LANES = [in_sequence(range(k, 32, 4)) for k in range(4)]


@pytest.mark.parametrize(
    ("tree", "count", "words"),
    [
        (in_sequence(range(9)), 9, "adds 9 terms in sequence, first to last."),
        (in_sequence(range(8, -1, -1)), 9, "adds 9 terms in sequence, last to first."),
        (in_pairs(range(16)), 16, "adds 16 terms pairwise."),
        (in_sequence(runs(5, 6)), 30, "adds 5 runs of 6 terms, and then the runs in sequence."),
        (in_pairs(runs(4, 5)), 20, "adds 4 runs of 5 terms, and then the runs pairwise."),
        (
            in_sequence([in_pairs(LANES), 32, 33]),
            34,
            "keeps 4 interleaved running sums of 8 terms, and adds those pairwise, then 2 more "
            "terms one by one.",
        ),
        (
            in_sequence(in_pairs(range(k, k + 4)) for k in (0, 4, 8)),
            12,
            "adds 3 blocks of 4 terms, and then the blocks in sequence. Each block of 4 adds 4 "
            "terms pairwise.",
        ),
    ],
)
def test_a_tree_is_put_in_words(tree, count, words):
    found = SummationOrder(study(lambda x: added(tree, x), normal(count)))
    assert found.summary.split("\n")[1] == f"It {words}"
