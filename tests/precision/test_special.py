"""Special functions reach 100 bits, and each library's operator is the function of its row."""

import numpy as np
import pytest
import scipy.special
import torch

import tensorlens as tl
from tensorlens.arrays import registry
from tensorlens.operations.table import OPERATIONS
from tensorlens.precision import DoubleWord, evaluation, special
from tests.precision.oracle import assert_accurate, mp, values, wide
from tests.precision.special_oracles import SPECIAL

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = [
    (library, name, each.operation.name)
    for library in ("numpy", "torch")
    for name, each in registry.engine(library).operators.listed.items()
    if each.operation.name in SPECIAL and (library, name) != ("numpy", "lgamma")
]


def test_every_function_has_an_oracle():
    assert SPECIAL.keys() == special.FUNCTIONS.keys()


@pytest.mark.parametrize("name", SPECIAL)
def test_a_function_reaches_100_bits(name):
    oracle, points = SPECIAL[name]
    columns = np.transpose(points)
    operands = [wide(x) if (x % 1).any() else DoubleWord.of(x) for x in columns]
    truths = [oracle(*point) for point in zip(*map(values, operands), strict=True)]
    assert_accurate(OPERATIONS[name].reference(*operands), list(map(mp.re, truths)))


@pytest.mark.parametrize(("library", "name", "operation"), ROWS)
def test_an_operator_is_the_function_of_its_row(library, name, operation):
    operands = list(np.array(SPECIAL[operation][1][1:2]).T)
    if library == "torch":
        operands = [torch.tensor(x) for x in operands]
        operands[0] = int(operands[0]) if name == "polygamma" else operands[0]
    function = getattr(torch.ops.aten if library == "torch" else scipy.special, name)
    audit = tl.audit(lambda *x: function(*x), *operands)
    assert audit.ok and not audit.unchecked, audit.summary


def test_at_a_pole_or_a_limit_the_librarys_value_holds():
    audit = tl.audit(lambda x: torch.special.ndtri(x), torch.tensor([0, 0.3, 1], dtype=float))
    assert audit.ok and audit.reference[::2].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize(("name", "a", "x"), [("gammainc", -1, 2), ("gammaincc", 2, -0.5)])
def test_a_function_is_not_continued_beyond_the_librarys_domain(name, a, x):
    function = getattr(scipy.special, name)
    audit = tl.audit(lambda a, x: function(a, x), *np.array([[a], [x]], float))
    assert audit.verdict == "undefined"


def test_too_many_elements_are_unchecked_with_the_limit():
    audit = tl.audit(lambda x: scipy.special.j0(x) * 1j, np.ones(evaluation.MOST_EVALUATED + 1))
    assert audit.verdict == "undecided" and "131,072 elements" in audit.unchecked[0].reason
