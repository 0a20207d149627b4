"""The short cut for steps on a few values gives what the general path does."""

import linecache
import random
from fractions import Fraction

import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.few_values import FewValues

SHAPES = [(), (1,), (4,), (4,), (2, 3), (3, 3), (12,), (8, 8)]
DTYPES = ["float32", "float32", "float64", "float64", "float16"]
LITERALS = ["2", "3", "0.1", "1.5", "1000", "1e-4", "1e-9", "1e-20", "1e20", "0", "k"]
FUNCTIONS = (
    "sqrt exp expm1 log log1p log2 log10 sin cos tanh square reciprocal negative abs".split()
)
OTHERS = [
    "{x}[..., None] [..., 0]", "{x}.reshape(-1).reshape({x}.shape)", "abs({x})", "-{x}",
    "{x} ** 2", "{x} ** k", "2 ** {x}",
    "{x}.sigmoid_() if xp.__name__ == 'torch' else xp.tanh({x})",
    "{x}.sum() + {y}", "{y} * {x}.reshape(-1)[0]", "{y} - {x}[..., None][..., :1].mean(-1)",
    "{y} / {x}[:1] if {x}.ndim else {y} + 1", "({x} + 1e3) - 1e3", "{x} * 3 / 3 - {x}",
]  # fmt: skip


def program(rng, name):
    lines = []
    for _ in range(rng.randint(2, 7)):
        made, x, y = (rng.choice("abcd") for _ in range(3))
        sign, luck = rng.choice("+-*/"), rng.random()
        y_or_literal = y if rng.random() < 0.65 else rng.choice(LITERALS)
        if luck < 0.2:
            lines.append(f"{made} {sign}= {y_or_literal}")
        elif luck < 0.35:
            lines.append(f"{made} = xp.{rng.choice(FUNCTIONS)}({x})")
        elif luck < 0.48:
            lines.append(f"{made} = {rng.choice(OTHERS).format(x=x, y=y)}")
        else:
            lines.append(f"{made} = " + f" {sign} ".join(rng.sample([x, y_or_literal], 2)))
    body = "".join(f"        {line}\n" for line in lines)
    turns = rng.choice([1, 2, 3, 12])
    source = (
        f"def f(xp, a, b, c, d, k):\n    for _ in range({turns}):\n{body}    return a, b, c, d\n"
    )
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope := {})
    return scope["f"], source


def operands(seed, xp):
    rng = np.random.default_rng(seed)
    shape, dtype, arrays = SHAPES[rng.integers(len(SHAPES))], rng.choice(DTYPES), []
    for _ in range(4):
        x = rng.uniform(0.5, 2, shape) * rng.choice([1, 1, -1], shape)
        match rng.integers(24):
            case 0:
                x = x * 10.0 ** rng.integers(-30, 30, shape)
            case 1:
                x = np.where(rng.random(shape) < 0.4, rng.choice([0, np.inf, np.nan]), x)
            case 2 | 3:
                x = np.round(x * 4)
            case 4:
                x = 1 + x * 1e-6
        arrays.append(np.array(x, rng.choice(DTYPES) if rng.random() < 0.05 else dtype))
    return arrays if xp is np else [torch.tensor(each) for each in arrays]


def facts(data):
    if isinstance(data, dict):
        return [x for key, each in data.items() for x in (key, *facts(each))]
    if isinstance(data, list):
        return [x for each in data for x in facts(each)]
    return [f"{data:.8e}" if isinstance(data, float) else data]  # sums have another order


def assert_both_paths_agree(seed, xp, monkeypatch):
    f, source = program(random.Random(seed), f"<few values {seed}>")
    found = []
    for is_general in (False, True):
        monkeypatch.setattr(Auditor, "needs_operands", is_general)
        with np.errstate(all="ignore"):
            audit = tl.audit(f, xp, *operands(seed, xp), 0.7)
        steps = [(x.count, x.error_added, x.error_so_far) for x in audit.steps]
        found.append(facts([audit.to_dict(), *map(list, steps)]))
    assert found[0] == found[1], source


@pytest.mark.parametrize("xp", [np, torch])
def test_random_programs_get_the_same_audit_either_way(xp, monkeypatch):
    taken, record = [], FewValues.record
    monkeypatch.setattr(FewValues, "record", lambda *x: taken.append(record(*x)) or taken[-1])
    for seed in range(60):
        assert_both_paths_agree(seed, xp, monkeypatch)
    assert taken.count(True) > 200 and taken.count(False) > 50


def relax(x, rate, turns):
    for _ in range(turns):
        x += (3 - x * rate) / 16
    return x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_the_error_of_a_long_loop_is_the_true_one(convert, dtype):
    x, rate = np.array([0.3, 1.1, 2.3], dtype), np.array([0.009, 0.006, 0.003], dtype)
    audit = tl.audit(relax, convert(x), convert(rate), 600)  # more than one window of the program
    errors = []
    for start, factor, real in zip(x.tolist(), rate.tolist(), audit.value.tolist(), strict=True):
        limit = 3 / Fraction(factor)
        truth = limit + (Fraction(start) - limit) * (1 - Fraction(factor) / 16) ** 600
        errors.append((abs(Fraction(real) - truth), truth))
    typical = sorted(truth for _, truth in errors)[1]
    expected = max(gap / max(truth, typical) for gap, truth in errors)
    assert audit.verdict == "rounding"
    assert audit.steps[-1].count == 600
    assert audit.correct_digits == pytest.approx(-np.log10(float(expected)), abs=1e-4)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_a_change_behind_the_audits_back_is_noticed_between_two_steps(convert):
    scope = {"np": np}
    exec("def poke(held): memoryview(np.asarray(held[0]))[0] *= 3", scope)

    def f(x):
        y = x / 3
        y = y * 7
        scope["poke"]([y])
        return y * 7

    assert tl.audit(f, convert(np.array([1.0, 2.0, 4.0]))).verdict == "undecided"
