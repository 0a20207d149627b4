"""What one analysis knows of an operator, all do: they read one table, and nothing else."""

import ast
import math
import operator
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import torch

import tensorlens as tl
from tensorlens.arrays import registry
from tensorlens.operations.entry import UNKNOWN, Trait, Use
from tensorlens.operations.table import OPERATIONS

ROOT = Path(tl.__file__).parent
TABLES = {library: registry.engine(library).operators for library in ("numpy", "torch")}
LISTED = [each for table in TABLES.values() for each in table.listed.values()]
EVERY = [*LISTED, *registry.engine("jax").operators.listed.values()]


def judging_code():
    for folder in ("analysis/audit", "analysis/twin", "analysis/lineage", "analysis/runs"):
        yield from (ROOT / folder).glob("*.py")
    yield from (ROOT / "results/audit").glob("*.py")


def is_operators_name(node):
    text = ast.unparse(node)
    return text.endswith((".op", "operator.name", "operation.name")) and " " not in text


def goes_by_a_name(node):
    """Whether this compares an operator's name, looks it up, or calls a method of it."""
    match node:
        case ast.Compare(left, _, others):
            return any(map(is_operators_name, [left, *others]))
        case ast.Subscript(_, name) | ast.Attribute(name) | ast.Match(name):
            return is_operators_name(name)
        case ast.Call(ast.Attribute(_, "get"), [name, *_]):
            return is_operators_name(name)
    return False


@pytest.mark.parametrize(
    "code", ["step.op in POLES", "KINDS[call.operator.name]", "step.op.startswith('arg')"]
)
def test_a_table_of_names_would_be_noticed(code):
    assert any(map(goes_by_a_name, ast.walk(ast.parse(code))))


def test_no_analysis_goes_by_an_operators_name():
    found = [
        f"{file.name}: {ast.unparse(node)}"
        for file in judging_code()
        for node in ast.walk(ast.parse(file.read_text()))
        if goes_by_a_name(node)
    ]
    assert found == []


def test_each_trait_and_use_is_given_by_the_table_and_read_outside_it():
    others = [x for x in ROOT.rglob("*.py") if x.name != "table.py"]
    code = "".join(each.read_text() for each in others)
    for fact in [*Trait, *Use]:
        assert any(each.has(fact) for each in EVERY), fact
        assert str(fact) in code, fact


def test_an_operator_with_a_signature_has_a_reference_to_call():
    lacking = [x for x in EVERY if not (x.operation.reference or x.operation.in_balls)]
    assert [x.name for x in lacking if x.signature] == []


def test_each_reference_is_reached_by_some_operator():
    reached = {each.operation.name for each in EVERY if each.signature}
    unreached = {name for name, each in OPERATIONS.items() if each.reference} - reached
    assert unreached == set()


def numpy_has(name):
    for home in (np, np.ndarray, math, operator, np.lib.stride_tricks, scipy.special):
        for spelling in (name.removeprefix("math."), f"{name}_"):
            try:
                return bool(operator.attrgetter(spelling)(home))
            except AttributeError:
                continue
    return False


def test_the_tables_list_only_operators_that_exist():
    def torch_has(name):
        spellings = (name, f"_{name}", f"{name}_", f"_{name}_", f"__{name}__")
        return any(hasattr(torch.ops.aten, x) or hasattr(torch.Tensor, x) for x in spellings)

    has = {"numpy": numpy_has, "torch": torch_has}
    missing = {x.name for x in LISTED if not ({"*", "?"} & set(x.name) or has[x.library](x.name))}
    # Python's conversions, and what numpy had before version 2.4.
    assert missing <= {"float", "int", "complex", "trapz"}


def test_operators_of_one_name_are_one_operation_in_both_libraries():
    ours, theirs = TABLES["numpy"].listed, TABLES["torch"].listed
    apart = {x for x in ours.keys() & theirs.keys() if ours[x].operation is not theirs[x].operation}
    # These mean other things: torch's `copy` writes to an operand, and its `put` can add.
    assert apart == {"copy", "put", "repeat", "dot"}


def test_an_operator_that_is_not_listed_is_still_redone():
    assert TABLES["numpy"].get("sinc").operation is UNKNOWN
    assert tl.audit(lambda x: np.sinc(x), np.float32([0.3, 0.4])).verdict == "rounding"


TERMS = np.full(300_000, 0.1, "float32")
RUNNING_SUMS = [
    lambda x: np.cumsum(x),
    lambda x: x.cumsum(),
    lambda x: np.cumulative_sum(x),
    lambda x: np.add.accumulate(x),
    lambda x: np.nancumsum(x),
]


@pytest.mark.parametrize("running_sum", RUNNING_SUMS)
def test_every_spelling_of_a_running_sum_is_blamed_for_accumulation(running_sum):
    audit = tl.audit(running_sum, TERMS)
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "accumulation")


@pytest.mark.parametrize("running_sum", RUNNING_SUMS[:4])
def test_every_spelling_of_a_running_sum_has_the_long_reference(running_sum):
    audit = tl.audit(running_sum, np.array([1.0, 2.0**-60, -1.0]))
    assert (audit.reference_bits, audit.reference[-1]) == (100, 2.0**-60)


def by_put(a, value):
    np.put(a, [0], value, "raise")


def by_place(a, value):
    np.place(a, [True, False], value.tolist())


def by_putmask(a, value):
    np.putmask(a, [True, False], value.tolist())


def by_axis(a, value):
    np.put_along_axis(a, np.array([0]), value, 0)


def by_index(a, value):
    a[[0]] = value


@pytest.mark.parametrize("store", [by_put, by_place, by_putmask, by_axis, by_index])
def test_every_way_to_store_a_value_is_known_to_the_audit_and_to_lineage(store):
    def stored(x, dtype):
        a = np.zeros(2, dtype)
        store(a, x + 2.0**-60)
        return a

    audit = tl.audit(lambda x: stored(x, "float64") - x, np.ones(1))
    assert audit.reference.tolist() == [2.0**-60, -1.0]
    [step] = tl.lineage(tl.track(stored)(np.array([0.1]), "float32")).steps
    assert step.max_abs_loss == abs(float(np.float32(0.1)) - 0.1)


def test_maths_remainder_is_not_taken_for_numpys():
    audit = tl.audit(lambda x: math.remainder(x, 3.0), 5.0)
    assert audit.value == -1.0 and audit.culprit is None
