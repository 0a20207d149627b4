"""A device's own kernels have references. The oracle is the same code in float64 on the CPU."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import PackedSequence

import tensorlens as tl
from tensorlens.backends.torch import kernels
from tests.cases.common import normal
from tests.toy_device import ToyTensor

pytestmark = pytest.mark.filterwarnings("ignore")
aten = torch.ops.aten


@pytest.fixture
def cuda(accelerator):
    if accelerator.kind != "cuda":
        pytest.skip("only CUDA has these kernels")
    return accelerator


def differentiated(forward):
    def run(*operands):
        output = forward(*operands)
        outputs = list(output) if isinstance(output, tuple | list) else [output]
        wanted = [x for x in operands if torch.is_tensor(x) and x.requires_grad]
        wanted += [x for net in operands if isinstance(net, nn.Module) for x in net.parameters()]
        loss = sum((y * y.detach().cos()).sum() for y in outputs)
        return [y.detach() for y in outputs] + list(torch.autograd.grad(loss, wanted))

    return run


def widened(x):
    if not torch.is_tensor(x):
        return copy.deepcopy(x).double()
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def check(device, run, *operands, uses=(), oracle=None):
    truths = (oracle or run)(*map(widened, operands))
    audit = tl.audit(run, *map(device, operands))
    assert (audit.verdict, audit.unchecked) == ("rounding", []), audit.summary
    for found, truth in zip(audit.reference, truths, strict=True):
        torch.testing.assert_close(found.cpu(), truth, rtol=1e-10, atol=1e-11)
    if device.is_toy:  # a real device chooses its kernels by more than these tests know
        assert set(uses) <= {step.op for step in audit.steps}
    return audit


def test_linear_layers_and_max_pooling(accelerator):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3), nn.MaxPool2d(3, 2, 1), nn.Linear(4, 5), nn.Linear(5, 2, False)
    uses = ["linear_backward", "max_pool2d_backward"] * (accelerator.kind == "mps")
    run = differentiated(lambda net, x: net(x))
    check(accelerator, run, nn.Sequential(*layers), normal(2, 2, 9, 9), uses=uses)


def test_the_gradient_of_a_bias_beside_a_frozen_weight(accelerator):
    run = differentiated(F.linear)
    check(accelerator, run, normal(3, 4), normal(5, 4, seed=1), normal(5).requires_grad_())


@pytest.mark.parametrize("takes_last", [False, True])
def test_any_of_several_equal_maxima_may_take_the_gradient(accelerator, takes_last):
    ToyTensor.personality.takes_last_maximum = takes_last
    x = accelerator(normal(2, 8, 8).round().requires_grad_())
    audit = tl.audit(differentiated(lambda x: F.max_pool2d(x / 3, 2)), x)
    assert (audit.verdict, audit.unchecked) == ("rounding", []), audit.summary


RECURRENT = {
    "lstm": lambda: nn.LSTM(3, 4),
    "deep": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "no bias": lambda: nn.LSTM(3, 4, 2, bias=False),
    "projected": lambda: nn.LSTM(3, 4, 2, proj_size=2, bidirectional=True),
    "projected, no bias": lambda: nn.LSTM(3, 4, proj_size=2, bias=False),
    "gru": lambda: nn.GRU(3, 4, 2, bidirectional=True),
    "tanh": lambda: nn.RNN(3, 4, 2),
    "relu": lambda: nn.RNN(3, 4, nonlinearity="relu", batch_first=True),
}


def _recur(net, x):
    output, state = net(x)
    return output, *(state if isinstance(state, tuple) else [state])


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers(accelerator, name):
    if accelerator.kind == "mps" and name not in ("lstm", "deep", "no bias"):
        pytest.skip("MPS has no kernel of its own for it")
    torch.manual_seed(0)
    forward = "cudnn_rnn" if accelerator.kind == "cuda" else "lstm_mps"
    x, uses = normal(5, 2, 3).requires_grad_(), [forward, f"{forward}_backward"]
    check(accelerator, differentiated(_recur), RECURRENT[name](), x, uses=uses)


@pytest.mark.parametrize("name", ["projected", "gru"])
def test_packed_sequences(cuda, name):
    def run(net, x):
        output, state = net(PackedSequence(x, torch.tensor([4, 3, 3, 1, 1])))
        return output.data, state[0]

    torch.manual_seed(0)
    check(cuda, differentiated(run), RECURRENT[name](), normal(12, 3), uses=["cudnn_rnn"])


def test_weights_keep_their_twins_when_cudnn_gathers_them(cuda):
    def run(net, x):
        with torch.no_grad():
            net.weight_hh_l0.div_(3)
            if x.is_cuda:
                weights = list(net.parameters())
                aten._cudnn_rnn_flatten_weight(weights, 4, 3, 2, 4, 0, 1, False, False)
            return [net(x)[0]]

    torch.manual_seed(0)
    check(cuda, run, nn.LSTM(3, 4), normal(5, 2, 3), uses=["cudnn_rnn_flatten_weight"])


def _normalise(net, x):
    return *differentiated(lambda net, x: net(x))(net, x), net.running_var * 1, net.running_mean * 1


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm(cuda, is_training):
    net, x = nn.BatchNorm2d(3).train(is_training), normal(4, 3, 2, 2).requires_grad_()
    uses = ["cudnn_batch_norm", *["cudnn_batch_norm_backward"] * is_training]
    check(cuda, _normalise, net, x, uses=uses)


def test_cudnn_in_float64_has_a_reference_in_double_words(cuda):
    torch.manual_seed(0)
    x = normal(3, 2, 3).double().requires_grad_()
    for run, net in [(differentiated(_recur), nn.GRU(3, 2)), (_normalise, nn.BatchNorm1d(2))]:
        assert check(cuda, run, net.double(), x).reference_bits == 100


def _attention(**options):
    def run(q, k, v, mask=None):
        return F.scaled_dot_product_attention(q, k, v, mask, **options)

    return run


def _heads(dtype, keys=6, shared=4):
    shapes = [(2, 4, 6, 8), (2, shared, keys, 8), (2, shared, keys, 8)]
    return [normal(*x, seed=n).to(dtype).requires_grad_() for n, x in enumerate(shapes)]


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
@pytest.mark.parametrize(
    "options", [{}, {"is_causal": True, "scale": 0.3}], ids=["plain", "causal"]
)
def test_fused_attention(cuda, kernel, options):
    ToyTensor.personality.attention, name = kernel, f"scaled_dot_product_{kernel}_attention"
    run = differentiated(_attention(**options))
    check(cuda, run, *_heads(torch.float16), uses=[name, f"{name}_backward"])


def test_attention_with_a_trained_bias_and_with_shared_heads(cuda):
    bias = normal(4, 6, 16).requires_grad_()
    check(cuda, differentiated(_attention()), *_heads(torch.float32, keys=16), bias)
    ToyTensor.personality.attention = "flash"
    check(cuda, differentiated(_attention(enable_gqa=True)), *_heads(torch.float16, shared=2))


def test_flash_attention_aligns_its_causal_mask_with_the_last_key_and_gives_its_log_sums(cuda):
    def run(q, k, v):
        return list(aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)[:2])

    def oracle(q, k, v):
        scores = (q @ k.mT / math.sqrt(8)).where(torch.ones(6, 9).tril(3).bool(), -math.inf)
        return scores.softmax(-1) @ v, scores.logsumexp(-1)

    operands = [x.detach() for x in _heads(torch.float16, keys=9)]
    check(cuda, run, *operands, oracle=oracle)


def test_attention_without_gradients_and_with_a_mask(accelerator):
    mask = (normal(6, 6) > 0) | torch.eye(6, dtype=torch.bool)
    operands = [x.detach() for x in _heads(torch.float32)]
    uses = ["scaled_dot_product_attention_math_for_mps"] * (accelerator.kind == "mps")
    check(accelerator, lambda *xs: [_attention()(*xs)], *operands, mask, uses=uses)


def test_a_row_that_is_masked_throughout_is_not_blamed_on_precision(accelerator):
    mask = torch.ones(6, 6, dtype=torch.bool).tril(-1)
    operands = [accelerator(x.detach()) for x in (*_heads(torch.float32), mask)]
    audit = tl.audit(_attention(), *operands)
    assert audit.verdict == ("undefined" if audit.value.isnan().any() else "rounding")


def test_dropout_inside_a_kernel_is_unchecked(cuda):
    attention = tl.audit(_attention(dropout_p=0.5), *map(cuda, _heads(torch.float16)))
    recurrent = tl.audit(_recur, cuda(nn.LSTM(3, 4, 2, dropout=0.5)), cuda(normal(5, 2, 3)))
    for audit in (attention, recurrent):
        assert audit.verdict == "undecided"
        assert "dropout mask stays inside the kernel" in audit.summary


def test_large_logits_in_fused_attention_are_found(cuda):
    q, k, v = (x.detach() for x in _heads(torch.float32))
    audit = tl.audit(_attention(), cuda(q * 30), cuda(k / 30 + 3e4), cuda(v))
    assert (audit.verdict, audit.unchecked) == ("unstable", [])


@pytest.mark.parametrize("softmax", [torch.softmax, torch.log_softmax])
def test_a_softmax_that_widens_its_result(accelerator, softmax):
    def run(x):
        return softmax(x, -1, dtype=torch.promote_types(x.dtype, torch.float32))

    check(accelerator, differentiated(run), normal(3, 7).half().requires_grad_())


def test_a_mask_as_a_factor(accelerator):
    def run(x, mask):
        return [x / 3 * mask, aten.native_dropout_backward(x / 3, mask, 2.0)]

    check(accelerator, run, normal(5, 4), normal(5, 4, seed=1) > 0)


def test_a_question_about_dtypes_is_no_step():
    audit = tl.audit(lambda x: x.to(torch.promote_types(x.dtype, torch.half)) / 3, normal(5))
    assert (audit.verdict, [step.op for step in audit.steps]) == ("rounding", ["div"])


@pytest.mark.parametrize("kernel", [aten._fused_adam_, aten._fused_adamw_])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_fused_adam(cuda, kernel, is_scaled):
    settings = {"beta1": 0.9, "beta2": 0.99, "weight_decay": 0.0, "eps": 1e-8}

    def run(weight, grad, step, lr, scale, found):
        mean, square = grad / 3, grad * grad / 7
        amp = {"lr": lr, "grad_scale": scale, "found_inf": found} if is_scaled else {"lr": 0.25}
        lists = [weight], [grad * 4 if is_scaled else grad], [mean], [square], [], [step]
        kernel(*lists, **settings, **amp, amsgrad=False, maximize=False)
        return [weight]

    def oracle(weight, grad, *_):
        mean = (0.9 / 3 + 0.1) * grad / (1 - 0.9**3)
        square = (0.99 / 7 + 0.01) * grad**2 / (1 - 0.99**3)
        return [weight - 0.25 * mean / (square.sqrt() + 1e-8)]

    scalars = map(torch.tensor, (3.0, 0.25, 4.0, 0.0))
    check(cuda, run, normal(9), normal(9, seed=1), *scalars, oracle=oracle)


def test_a_kernel_that_only_the_device_has_is_redone_by_its_decomposition(accelerator):
    def run(x, rstd):
        if x.is_cpu:
            unit = x * rstd
            return [(x - unit * (unit * x).mean(-1, keepdim=True)) * rstd]
        return [aten._fused_rms_norm_backward(x, x, [5], rstd, None, [True, False])[0]]

    if not accelerator.is_toy:
        pytest.skip("it is given a kernel that the real device may lack")
    kernel = torch._decomp.decomposition_table[aten._fused_rms_norm_backward.default]

    def narrow_only(input, **named):
        if input.dtype == torch.float64:
            raise NotImplementedError("not implemented for 'Double'")
        return kernel(input=input, **named)

    ToyTensor.personality.fused_rms_norm_backward = narrow_only
    check(accelerator, run, normal(3, 5), normal(3, 1).abs() + 2)


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_product_with_a_wider_result_is_the_plain_product(name):
    packet = getattr(aten, name)
    if "dtype" not in packet.overloads():
        pytest.skip("this torch has no such overload")
    shape = (2, 3, 3) if name[0] == "b" else (3, 3)
    *bias, a, b = (normal(*shape, seed=n).double() for n in range(2 + ("add" in name)))
    found = kernels.spelled_out(packet.dtype)(*bias, a, b, torch.float64)
    torch.testing.assert_close(found, sum(bias) + a @ b)
