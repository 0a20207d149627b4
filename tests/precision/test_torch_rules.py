import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlens.backends.torch.references import ALIASES, DECOMPOSED, FOREACH, MOVES, RULES, redo
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision import DoubleWord, NoRule, elementwise
from tests import toy_device
from tests.precision.oracle import assert_accurate, each, mp, values, wide

aten = torch.ops.aten
F64 = torch.float64
RNG = np.random.default_rng(0)


def normal(*shape):
    return torch.tensor(RNG.standard_normal(shape))


A, B, SQUARE, CUBE, IMAGE = (
    normal(3, 4),
    normal(3, 4),
    normal(4, 4),
    normal(2, 3, 3),
    normal(2, 4, 5, 6),
)
V, POSITIVE, ONE = A[0], A.abs() + 0.1, normal(1)[0]
INDEX, GRID = torch.tensor([2, 0, 2]), torch.tensor([[2, 0, 2], [1, 1, 1]])
FILTERS, GEOMETRY = normal(6, 2, 2, 3), ([2, 1], [1, 2], [1, 2], False, [0, 0], 2)
FLASH = "_scaled_dot_product_flash_attention_for_cpu"
QKV = IMAGE, IMAGE.flip(0), IMAGE.flip(1)


def call(*args, **kwargs):
    return args, kwargs


def all_of(names, *calls):
    return dict.fromkeys(names.split(), calls)


ALONG = call(A), call(A, [1]), call(A, [0], True)
CALLS = {
    **all_of(" ".join(elementwise.UNARY) + " rsqrt", call(POSITIVE), call(INDEX + 1)),
    **all_of(" ".join([*elementwise.BINARY, *elementwise.COMPARISONS, "equal_to"]), call(A, V)),
    **all_of("add subtract rsub", call(A, V), call(A, 2, 3), call(INDEX, A.T, alpha=0.1)),
    **all_of("sigmoid erf erfc frac relu silu nan_to_num trace zero hardtanh", call(A * 3)),
    **all_of("sum mean", *ALONG, call(A, []), call(INDEX, dtype=F64), call(ONE, [0])),
    **all_of("amax amin logsumexp", *ALONG[1:]),
    **all_of("prod max min argmax argmin", call(A), call(A, 1), call(A, 0, True)),
    **all_of("var std var_mean std_mean", call(A), call(A, False), call(A, [1], correction=2)),
    **all_of("cumsum cumprod sort _safe_softmax", call(A, 0), call(A, -1)),
    **all_of("_softmax _log_softmax", call(A, 1, False)),
    **all_of("addcmul addcdiv", call(A, B, V), call(A, B, V, value=0.1)),
    **all_of("clamp_min clamp_max fill full_like", call(A, 0.1)),
    **all_of("zeros ones", call([2], dtype=F64), call([2], dtype=torch.int32)),
    **all_of("zeros_like ones_like linalg_inv linalg_inv_ex", call(SQUARE)),
    **all_of("new_zeros new_ones view", call(A, [2, 6])),
    **all_of("linalg_solve _linalg_solve_ex", call(SQUARE, V), call(CUBE, CUBE[0, :2])),
    "divide": (call(A, 3), *(call(A, V, rounding_mode=mode) for mode in ("floor", "trunc"))),
    "power": (call(A, 2), call(POSITIVE, B), call(2.5, A)),
    "eye": (call(3, dtype=F64),),
    "scalar_tensor": (call(0.1, dtype=F64),),
    "full": (call([2], 0.1, dtype=F64),),
    "new_full": (call(A, [2], 0.1),),
    "_to_copy": (call(A), call(A * 9, dtype=torch.int64), call(INDEX, dtype=F64)),
    "copy": (call(A, V), call(A.T, INDEX), call(INDEX, V[:3] * 9)),
    "_local_scalar_dense": (call(ONE),),
    "arange": (call(0, 1, 0.1, dtype=F64), call(3, dtype=F64), call(1, 4, dtype=F64), call(3)),
    "linspace": (call(0, 1, 7, dtype=F64),),
    "equal": (call(A, A), call(A, B), call(A, V)),
    "where": (call(A > 0, A, ONE),),
    "lerp": (call(A, B, 0.1), call(A, B, POSITIVE)),
    "round": (call(A * 9), call(A, decimals=2)),
    "clamp": (call(A, -0.5, 0.5), call(A, None, B)),
    "dropout": (call(A, 0.5, False),),
    "gelu": (call(A), call(A, approximate="tanh")),
    "gelu_backward": (call(B, A), call(B, A, approximate="tanh")),
    "linalg_vector_norm": (call(A), call(A, 3, [1], True)),
    "topk": (call(A, 2), call(A, 2, 0, False)),
    "diff": (call(A), call(A, 2, 0, B)),
    "matmul": (call(A, SQUARE), call(CUBE, A)),
    "addmm": (call(V, A, SQUARE, beta=0.1, alpha=3), call(V / 0, A, SQUARE, beta=0)),
    "addmv": (call(V, SQUARE, V),),
    "baddbmm": (call(CUBE, CUBE, CUBE),),
    "einsum": (call("ij,kj", [A, B]),),
    "tensordot": (call(A, B, [0], [0]),),
    "index_put": (call(A, [INDEX[:2]], V), call(A, [INDEX], B, True), call(A, [A > 0], ONE, True)),
    "index_add": (call(A, 0, INDEX, B, alpha=2),),
    "scatter": (call(A, 1, GRID[:1, :2], B), call(A, 1, GRID, 0.1)),
    "scatter_add": (call(A, 1, GRID, B),),
    "embedding_dense_backward": (call(B, INDEX, 5, -1, False), call(B, INDEX, 5, 0, False)),
    "native_layer_norm": (call(A, [4], V, B[0], 1e-5), call(CUBE, [3, 3], None, None, 0.1)),
    "mse_loss": tuple(call(A, B, reduction) for reduction in range(3)),
    "mse_loss_backward": (call(A, A, B, 0), call(ONE, A, B, 1), call(ONE, A, B, 2)),
    "cross_entropy_loss": (call(A, INDEX), call(A, INDEX, POSITIVE[0], 2, 0), call(A, POSITIVE)),
    "scaled_dot_product_attention": (call(*QKV), call(*QKV, normal(5, 5) > 0, scale=0.3)),
    FLASH: (call(*QKV, 0.0, True), call(*QKV, attn_mask=normal(5, 5))),
    f"{FLASH}_backward": (call(IMAGE, *QKV, *getattr(aten, FLASH)(*QKV, 0.0, True), 0.0, True),),
    "convolution": (call(IMAGE, FILTERS, normal(6), *GEOMETRY),),
    "convolution_backward": (call(normal(2, 6, 3, 6), IMAGE, FILTERS, [6], *GEOMETRY, [True] * 3),),
    **all_of(
        """alias detach clone contiguous lift_fresh lift_fresh_copy t numpy_T mT squeeze flatten
        diagonal unbind tril triu diag diag_embed conj_physical""",
        call(A),
    ),
    **all_of("transpose movedim select slice", call(A, 0, 1)),
    **all_of("unsqueeze split chunk", call(A, 1)),
    **all_of("permute flip", call(A, [1, 0])),
    **all_of("expand repeat", call(A, [2, 3, 4])),
    **all_of("narrow unfold", call(A, 1, 2, 1)),
    **all_of("cat stack", call([A, B]), call([V[:3], INDEX])),
    **all_of("reflection_pad1d replication_pad1d", call(CUBE, [1, 2])),
    **all_of("reflection_pad2d replication_pad2d", call(CUBE, [1, 2, 0, 1])),
    "unflatten": (call(A, 1, [2, 2]),),
    "split_with_sizes": (call(A, [1, 2]),),
    "index": (call(A, [None, INDEX]),),
    "index_select": (call(A, 1, INDEX),),
    "gather": (call(A, 1, GRID),),
    "masked_select": (call(A, A > 0),),
    "embedding": (call(A, GRID),),
    "roll": (call(A, [1]),),
    "select_backward": (call(V, [3, 4], 0, 1),),
    "slice_backward": (call(A, [5, 4], 0, 1, 4, 1),),
    "diagonal_backward": (call(V, [4, 4], 0, 0, 1),),
    "select_scatter": (call(A, V, 0, 1),),
    "slice_scatter": (call(A, B[:2], 0, 1),),
    "masked_fill": (call(A, A > 0, -np.inf), call(A, A > 0, ONE)),
    "masked_scatter": (call(A, A > 0, B),),
    "constant_pad_nd": (call(A, [1, 2]), call(A, [1, 2], 0.1)),
    "index_copy": (call(A, 0, INDEX[:2], B[:2]),),
    "index_fill": (call(A, 0, INDEX, 0.1),),
    **all_of("tanh_backward sigmoid_backward silu_backward type_as linear", call(A, B)),
    **all_of("leaky_relu softplus", call(A)),
    **all_of("_softmax_backward_data _log_softmax_backward_data", call(A, B, 1, F64)),
    **all_of("nll_loss nll_loss_nd", call(A, INDEX)),
    "threshold": (call(A, 0.1, 0.3),),
    "threshold_backward": (call(A, B, 0),),
    "leaky_relu_backward": (call(A, B, 0.1, False),),
    "hardtanh_backward": (call(A, B, -0.5, 0.5),),
    "softplus_backward": (call(A, B, 2, 20),),
    "native_layer_norm_backward": (
        call(B, A, [4], *aten.native_layer_norm(A, [4], V, V, 0.1)[1:], V, V, [True] * 3),
    ),
    "native_dropout_backward": (call(A, B > 0, 1.1),),
    "nll_loss_forward": (call(A, INDEX, None, 1, -100), call(A, INDEX, POSITIVE[0], 1, 0)),
    "nll_loss_backward": (call(ONE, A, INDEX, None, 1, -100, ONE * 0 + 3),),
    "layer_norm": (call(A, [4], V, V),),
    "outer": (call(V, V),),
    "conv1d": (call(CUBE, CUBE),),
    "conv2d": (call(IMAGE, IMAGE, V[:2]),),
    "conv3d": (call(IMAGE[None], IMAGE[None]),),
    "to": (call(A, F64), call(INDEX, F64)),
}
CALLS |= {alias: CALLS[name] for alias, name in ALIASES.items()} | {
    **all_of("softmax log_softmax", call(A, 1)),
    **all_of("dot vdot", call(V, V)),
    "true_divide": (call(A, 3), call(INDEX, INDEX + 1)),
    "mm": (call(A, SQUARE),),
    "bmm": (call(CUBE, CUBE),),
    "mv": (call(A, V),),
}
SPELT_OTHERWISE = {"power", "equal_to"}  # reached through their aliases


def doubled(tree):
    def convert(x):
        return (
            DoubleWord.of(x.detach().clone()) if torch.is_tensor(x) and x.is_floating_point() else x
        )

    return map_leaves(convert, tree)


def overload_for(name, args, kwargs):
    packet = getattr(aten, name)
    return getattr(packet, torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs))


def assert_agrees(got, want):
    for value, plain in zip(leaves(got), leaves(want), strict=True):
        if isinstance(plain, float) or (torch.is_tensor(plain) and plain.is_floating_point()):
            plain = torch.as_tensor(plain, dtype=getattr(plain, "dtype", F64)).detach()
            tolerance = 1e-11 if plain.dtype == F64 else 1e-6
            assert value.lo.shape == plain.shape
            torch.testing.assert_close(value.hi, plain.double(), rtol=tolerance, atol=1e-13)
        elif value is not None:
            torch.testing.assert_close(value, plain)


class Checking(TorchDispatchMode):
    """Redoes each operator that touches floats, and holds it against the real result."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands, options = doubled(args), {key: doubled(x) for key, x in kwargs.items()}
        result = func(*args, **kwargs)
        if any(isinstance(x, DoubleWord) for x in leaves(operands)):
            with torch.no_grad():
                assert_agrees(redo(func, operands, options), args[0] if result is None else result)
        return result


def test_the_sweep_covers_every_rule():
    assert CALLS.keys() == {*RULES, *MOVES, *DECOMPOSED, *ALIASES}


@pytest.mark.parametrize("name", sorted(CALLS.keys() - SPELT_OTHERWISE))
def test_rules_agree_with_torch(name):
    for args, kwargs in CALLS[name]:
        func, operands = overload_for(name, args, kwargs), doubled(args)
        got = redo(func, operands, kwargs)
        assert_agrees(got, func(*args, **kwargs))
        if name in MOVES:
            assert not any(x.lo.any() for x in leaves(got))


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
    def moved(x):
        return toy_device.to_toy(x) if torch.is_tensor(x) else x

    args, kwargs = call(normal(20, 30), normal(30, 20)) if name == "mm" else CALLS[name][0]
    func = overload_for(name, args, kwargs)
    with toy_device.traffic() as sent:
        got = redo(func, doubled(map_leaves(moved, args)), kwargs)
    assert sent.to_host <= 8 * sent.transfers
    assert all(getattr(x, "hi", x).device.type == "toy" for x in leaves(got))
    back = map_leaves(lambda x: x.cpu() if torch.is_tensor(x) else x.map(torch.Tensor.cpu), got)
    assert_agrees(back, func(*args, **kwargs))


@pytest.mark.parametrize("name", sorted(FOREACH))
def test_foreach_rules_agree_with_torch(name):
    arity = {"lerp": 3, "addcmul": 3, "addcdiv": 3}.get(name, 2)
    arity = 1 if name in ("neg", "abs", "sqrt", "reciprocal", "zero") else arity
    operands = [[POSITIVE + i, POSITIVE[0] + i] for i in range(arity)]
    with Checking():
        getattr(torch, f"_foreach_{name}_")(*operands)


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
    with Checking():
        out = model(GRID)
        (functional.cross_entropy(out, INDEX[:2]) + functional.mse_loss(out, A[:2, :3])).backward()
        stepper.step()


def test_undecomposed_operators_of_inference_mode_are_redone():
    model = network()
    with torch.inference_mode(), Checking():
        functional.cross_entropy(model(GRID), INDEX[:2])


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


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def tanh_gelu(x):
    return x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2


@pytest.mark.parametrize(
    ("name", "oracle", "args", "back_args", "kwargs"),
    [
        ("gelu", lambda x: x * mp.ncdf(x), [], [], {}),
        ("gelu", tanh_gelu, [], [], {"approximate": "tanh"}),
        ("silu", lambda x: x * sigmoid(x), [], [], {}),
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
        (aten.atan.default, call(A)),
        (aten.normal_.default, call(A)),
        (aten.mul.Tensor, call(A, 1j)),
        (aten.view.dtype, call(A, torch.int64)),
        (aten._to_copy.default, call(A, dtype=torch.float32)),
        (aten.sum.default, call(A, dtype=torch.int64)),
        (aten.scatter.reduce, call(A, 1, GRID, B, reduce="add")),
        (aten.masked_fill.Tensor, call(INDEX, INDEX > 0, ONE)),
        (aten.cross_entropy_loss.default, call(A, INDEX, None, 1, -100, 0.1)),
        (aten.scaled_dot_product_attention.default, call(*QKV, None, 0.5)),
    ],
)
def test_what_has_no_rule_is_refused(func, arguments):
    with pytest.raises(NoRule):
        redo(func, doubled(arguments[0]), arguments[1])
