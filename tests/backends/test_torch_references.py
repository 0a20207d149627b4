"""Every rule for torch has aten's signature, and reaches the 100 bits that are claimed."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlens.backends.torch import references
from tensorlens.backends.torch.operators import OPERATORS
from tensorlens.precision import DoubleWord, NoRule
from tests import toy_device
from tests.backends.calls import call, leaves, map_leaves
from tests.backends.network_oracles import gelu, silu
from tests.backends.sweep import assert_as_claimed, computed, moved, swept, with_low_words
from tests.backends.test_derived import TORCH
from tests.backends.torch_calls import (
    CALLS,
    DELICATE,
    F64,
    FLASH,
    FOREACH_CALLS,
    GRID,
    INDEX,
    QKV,
    A,
    B,
    aten,
    normal,
    overload_for,
)
from tests.backends.torch_oracles import COPYING, ORACLES
from tests.precision.oracle import assert_accurate, each, mp, values, wide


def redo(func, args, kwargs):
    return references.redo(func, args, kwargs)


def test_the_sweep_covers_every_rule():
    assert swept(OPERATORS, [each[0] for each in TORCH]) <= {name.strip("_") for name in CALLS}
    assert FOREACH_CALLS.keys() == references.FOREACH


def doubled(tree):
    def convert(x):
        return (
            DoubleWord.of(x.detach().clone()) if torch.is_tensor(x) and x.is_floating_point() else x
        )

    return map_leaves(convert, tree)


def assert_agrees(got, want):
    for value, plain in zip(leaves(got), leaves(want), strict=True):
        if isinstance(plain, float) or (torch.is_tensor(plain) and plain.is_floating_point()):
            plain = torch.as_tensor(plain, dtype=getattr(plain, "dtype", F64)).detach()
            tolerance = 1e-11 if plain.dtype == F64 else 1e-6
            assert value.lo.shape == plain.shape
            torch.testing.assert_close(value.hi, plain.double(), rtol=tolerance, atol=1e-13)
        elif plain is None:
            assert value is None
        else:
            torch.testing.assert_close(value, plain)


class Checking(TorchDispatchMode):
    """Redoes each operator that touches floats, and holds it against the real result."""

    def __init__(self):
        super().__init__()
        self.checked = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands, options = doubled(args), {key: doubled(x) for key, x in kwargs.items()}
        result = func(*args, **kwargs)
        if any(isinstance(x, DoubleWord) for x in leaves(operands)):
            with torch.no_grad():
                assert_agrees(redo(func, operands, options), args[0] if result is None else result)
            self.checked.add(func.overloadpacket.__name__)
        return result


@pytest.mark.parametrize("name", CALLS)
def test_rules_agree_with_torch(name):
    for args, kwargs in CALLS[name]:
        func, operands = overload_for(name, args, kwargs), doubled(args)
        got = redo(func, operands, kwargs)
        assert_agrees(got, func(*args, **kwargs))
        if name in COPYING:
            assert not any(x.lo.any() for x in leaves(got) if isinstance(x, DoubleWord))


def truth(name, arguments):
    if name in COPYING:
        return moved(getattr(aten, name), arguments)
    return computed(ORACLES[name], arguments)


@pytest.mark.parametrize("name", CALLS | DELICATE)
def test_rules_reach_100_bits(name):
    for plain in (*CALLS[name], *DELICATE.get(name, ())):
        arguments = with_low_words(plain)
        assert_as_claimed(redo(overload_for(name, *plain), *arguments), truth(name, arguments))


@pytest.mark.parametrize("reduction", [0, 2], ids=["none", "sum"])
@pytest.mark.parametrize("name", ["nll_loss", "nll_loss_nd", "cross_entropy_loss"])
def test_losses_heed_their_reduction_under_inference_mode(name, reduction):
    """In inference mode, the other two reach the rule of `nll_loss`."""
    plain = call(A, INDEX, None, reduction)
    arguments = with_low_words(plain)
    with torch.inference_mode():
        got = redo(overload_for(name, *plain), *arguments)
    assert_as_claimed(got, truth(name, arguments))


@pytest.mark.parametrize("name", FOREACH_CALLS)
def test_foreach_rules_reach_100_bits(name):
    for plain in FOREACH_CALLS[name]:
        args, kwargs = with_low_words(plain)
        items = [[x[i] if isinstance(x, list) else x for x in args] for i in range(len(args[0]))]
        got = redo(overload_for(f"_foreach_{name}_", *plain), args, kwargs)
        assert_as_claimed(got, [truth(name, (item, kwargs)) for item in items])


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "pow",
        "log",
        "sin",
        "erf",
        "var",
        "cumsum",
        "sort",
        "_softmax",
        "mm",
        "index_add",
        "nll_loss_forward",
        "native_layer_norm_backward",
        "convolution_backward",
        FLASH,
    ],
)
def test_only_scalars_leave_another_device(name):
    def on_device(x):
        return toy_device.to_toy(x) if torch.is_tensor(x) else x

    args, kwargs = call(normal(20, 30), normal(30, 20)) if name == "mm" else CALLS[name][0]
    func = overload_for(name, args, kwargs)
    with toy_device.traffic() as sent:
        got = redo(func, doubled(map_leaves(on_device, args)), kwargs)
    assert sent.largest <= 8
    assert all(getattr(x, "hi", x).device.type == "toy" for x in leaves(got))
    back = map_leaves(lambda x: x.cpu() if torch.is_tensor(x) else x.map(torch.Tensor.cpu), got)
    assert_agrees(back, func(*args, **kwargs))


@pytest.mark.parametrize("name", FOREACH_CALLS)
def test_foreach_rules_agree_with_torch(name):
    for plain in FOREACH_CALLS[name]:
        args, kwargs = map_leaves(lambda x: x.clone() if torch.is_tensor(x) else x, plain)
        with Checking() as mode:
            getattr(torch, f"_foreach_{name}_")(*args, **kwargs)
        assert f"_foreach_{name}_" in mode.checked


def test_in_place_and_out_overloads_mutate_nothing():
    x, y = wide(A, torch.tensor, 1), wide(B, torch.tensor, 2)
    p, q, mask = values(x), values(y), A > 0
    assert_accurate(redo(aten.add_.Tensor, [x, y], {"alpha": 0.1}), p + q * 0.1, 4)
    assert_accurate(redo(aten.mul.out, [x, y], {"out": x}), p * q)
    assert_accurate(redo(aten.copy_.default, [x, y], {}), q)
    assert_accurate(redo(aten.masked_fill_.Scalar, [x, mask, 0.1], {}), np.where(mask, 0.1, p))
    assert_accurate(redo(aten.index_put_.default, [x, [mask], y[mask]], {}), np.where(mask, q, p))
    assert_accurate(redo(aten.lt_.Tensor, [x, y], {}), (p < q) * 1)
    assert (values(x) == p).all()
    assert (values(y) == q).all()


def network():
    torch.manual_seed(0)
    attention = nn.TransformerEncoderLayer(6, 2, 8, 0.0, "gelu", batch_first=True)
    layers = nn.Embedding(3, 6), attention, nn.Conv1d(3, 2, 2), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(10, 3), nn.Tanh()).double()


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
def test_a_training_step_is_redone(optimizer, foreach):
    model = network()
    stepper = optimizer(model.parameters(), lr=0.1, weight_decay=0.1, foreach=foreach)
    with Checking() as mode:
        out = model(GRID)
        (functional.cross_entropy(out, INDEX[:2]) + functional.mse_loss(out, A[:2, :3])).backward()
        stepper.step()
    assert {"addmm", "convolution_backward", f"{FLASH}_backward"} <= mode.checked
    assert ("_foreach_add_" if foreach else "add_") in mode.checked


def test_undecomposed_operators_of_inference_mode_are_redone():
    model = network()
    with torch.inference_mode(), Checking() as mode:
        functional.cross_entropy(model(GRID), INDEX[:2])
    assert {"linear", "layer_norm", "conv1d", "cross_entropy_loss"} <= mode.checked


def test_layer_norm_and_its_gradient_hold_no_rounded_constant():
    x, grad = wide(normal(7), torch.tensor), wide(normal(7), torch.tensor)
    out, mean, scale = redo(aten.native_layer_norm.default, [x, [7], None, None, 1e-5], {})
    v, g = values(x) - values(x).sum() / 7, values(grad)
    deviation = mp.sqrt((v * v).sum() / 7 + 1e-5)
    v = v / deviation
    assert_accurate(out, v, 1)
    args = [grad, x, [7], mean, scale, None, None, [True, False, False]]
    got = redo(aten.native_layer_norm_backward.default, args, {})[0]
    assert_accurate(got, (g - g.sum() / 7 - v * (g * v).sum() / 7) / deviation, 4)


@pytest.mark.parametrize(
    ("name", "oracle", "args", "back_args", "kwargs"),
    [
        ("gelu", lambda x: x * mp.ncdf(x), [], [], {}),
        ("gelu", lambda x: gelu(x, "tanh"), [], [], {"approximate": "tanh"}),
        ("silu", silu, [], [], {}),
        ("softplus", lambda x: mp.log1p(mp.exp(3 * x)) / 3, [3, 99], [3, 99], {}),
        ("leaky_relu", lambda x: max(x, x * 0.1), [0.1], [0.1, False], {}),
    ],
)
def test_activations_and_gradients_hold_no_rounded_constant(name, oracle, args, back_args, kwargs):
    x, grad = wide(A, torch.tensor, 1), wide(B, torch.tensor, 2)
    assert_accurate(redo(getattr(aten, name).default, [x, *args], kwargs), each(oracle, values(x)))
    got = redo(getattr(aten, f"{name}_backward").default, [grad, x, *back_args], kwargs)
    slopes = each(lambda x: mp.diff(oracle, x), values(x))
    assert_accurate(got, values(grad) * slopes, values(grad))


def test_losses_and_attention_hold_no_rounded_constant():
    x, y = wide(A[:, :3], torch.tensor, 1), wide(B[:, :3], torch.tensor, 2)
    p, q, one = values(x), values(y), DoubleWord.of(torch.tensor(1.0))

    def softmax(scores):
        return each(mp.exp, scores) / each(mp.exp, scores).sum(1, keepdims=True)

    assert_accurate(redo(aten.mse_loss.default, [x, y], {}), ((p - q) ** 2).sum() / 9)
    assert_accurate(redo(aten.mse_loss_backward.default, [one, x, y, 1], {}), (p - q) * 2 / 9)
    picked = each(mp.log, softmax(p))[range(3), INDEX.tolist()]
    assert_accurate(redo(aten.cross_entropy_loss.default, [x, INDEX], {}), -picked.sum() / 3)
    got = redo(aten.nll_loss_backward.default, [one, x, INDEX, None, 1, -100, one * 3], {})
    assert_accurate(got, np.eye(3)[INDEX.numpy()] * (mp.mpf(-1) / 3))
    got = redo(aten.scaled_dot_product_attention.default, [x, y, y], {})
    assert_accurate(got, softmax(p @ q.T / mp.sqrt(3)) @ q, 4)


def test_integer_division_is_redone_in_double_words():
    got = redo(aten.div.Tensor, [torch.tensor([2**60 + 1]), 7], {})
    assert_accurate(got, [mp.mpf(2**60 + 1) / 7])


@pytest.mark.parametrize(
    ("func", "arguments"),
    [
        (aten.nextafter.default, call(A, B)),
        (aten.normal_.default, call(A)),
        (aten.histc.default, call(A)),
        (aten.view.dtype, call(A, torch.int64)),
        (aten._to_copy.default, call(A, dtype=torch.float32)),
        (aten.sum.default, call(A, dtype=torch.float32)),
        (aten.scatter.reduce, call(A, 1, GRID, B, reduce="multiply")),
        (aten.scaled_dot_product_attention.default, call(*QKV, None, 0.5)),
    ],
)
def test_what_has_no_rule_is_refused(func, arguments):
    with pytest.raises(NoRule):
        redo(func, doubled(arguments[0]), arguments[1])
