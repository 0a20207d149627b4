"""Dtypes that changed behind someone's back."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.kinds import History

NARROWED = ["float64", "float32"]


def _scale(factor):
    ones = torch.ones(3)
    return factor * ones


def zero_dim_float64_loses_to_float32() -> History:
    """pytorch/pytorch#89565"""
    factor = torch.tensor(0.1, dtype=torch.float64)
    return History(_scale, (factor,), ["float64", "float32"], "factor * ones")


def _buffered(samples):
    buffer = np.empty(samples.shape, "float16")
    buffer[:] = samples
    return torch.from_numpy(buffer)[1:].double() * 2


def assigned_into_a_narrow_buffer() -> History:
    dtypes = ["float64", "float16", "float64"]
    return History(_buffered, (np.linspace(0.1, 0.9, 5),), dtypes, "buffer[:] = samples")


def _project(x):
    with torch.autocast("cpu", torch.bfloat16):
        y = x @ x.t()
    return y.float()


def autocast() -> History:
    x = torch.linspace(0.1, 0.9, 6).view(2, 3)
    return History(_project, (x,), ["float32", "bfloat16", "float32"], "x @ x.t()")


def narrowing_that_loses_nothing() -> History:
    return History(lambda x: x.half(), (torch.tensor([0.5, 3.0]),), ["float32", "float16"])


def _values():
    return np.linspace(0.1, 0.8, 4)


def tensor_of_a_list() -> History:
    return History(lambda x: torch.tensor(x), (_values().tolist(),), NARROWED, "torch.tensor(x)")


def tensor_of_one_number_that_fits() -> History:
    return History(lambda: torch.tensor([0.5]), (), NARROWED)


def _accumulate(x):
    total = np.zeros(4, "float32")
    total += x
    return total


def added_into_a_narrow_total() -> History:
    return History(_accumulate, (_values(),), NARROWED, "total += x")


def _scatter(x):
    rows = torch.zeros(8, dtype=torch.bfloat16)
    rows[2:6] = x
    rows[0] = 0.0
    return rows.float().sum()


def assigned_into_a_part_of_a_tensor() -> History:
    dtypes = ["float64", "bfloat16", "float32"]
    return History(_scatter, (torch.from_numpy(_values()),), dtypes, "rows[2:6] = x")


def _fancy(x):
    counts = np.zeros(8, "int32")
    counts[[3, 2, 1, 0]] = x * 7
    return counts / 2


def truncated_by_an_integer_buffer() -> History:
    return History(_fancy, (_values(),), ["float64", "int32", "float64"], "counts[[3")


def _through_numpy(x):
    view = x.numpy()[::2]
    return torch.from_numpy(np.sqrt(view.astype("float16"))).T.clone().float()


def there_and_back_between_libraries() -> History:
    x = torch.tensor([[0.1, 0.2], [0.3, 0.4]])
    return History(_through_numpy, (x,), ["float32", "float16", "float32"], "astype")


class _Cheap(nn.Module):
    def forward(self, x):
        small = np.float16(x.numpy())
        return torch.tensor(small, dtype=x.dtype)


def inside_a_layers_own_forward() -> History:
    net = nn.Sequential(nn.ReLU(), _Cheap(), nn.Tanh())
    dtypes = ["float64", "float16", "float64"]
    return History(net, (torch.from_numpy(_values()),), dtypes, "np.float16")


def module_half() -> History:
    layer = nn.Linear(4, 4)
    return History(lambda net: net.half().weight, (layer,), ["float32", "float16"], "net.half()")


def _logged(x):
    losses = [each.item() for each in x.float()]
    return np.array(losses).mean()


def through_python_floats() -> History:
    dtypes = ["float64", "float32", "float64"]
    return History(_logged, (torch.from_numpy(_values()),), dtypes, "x.float()")


def timestamps_do_not_fit_float64() -> History:
    stamps = np.array([1_700_000_000_123_456_789])
    return History(lambda t: t / 1e9, (stamps,), ["int64", "float64"], "t / 1e9")


def imaginary_part_dropped() -> History:
    z = torch.tensor([1 + 2j])
    return History(lambda z: z.float(), (z,), ["complex64", "float32"], "z.float()")


def the_operand_that_lost_most_is_followed() -> History:
    def mix(x):
        fine = x.astype("float32")
        coarse = x.astype("float16").astype("float32")
        return fine + coarse

    return History(mix, (_values(),), ["float64", "float16", "float32"], "coarse")


def a_mask_is_no_conversion() -> History:
    return History(lambda x: (x > 0.3) * x, (torch.from_numpy(_values()),), ["float64"])


def an_index_hands_on_no_history() -> History:
    return History(lambda x: x[(x * 3).astype("int32")], (_values(),), ["float64"])


def argmax_makes_new_values() -> History:
    return History(lambda x: x.half().argmax(), (torch.from_numpy(_values()),), ["int64"])


def _overwritten(x):
    y = x.astype("float32")
    y[:] = np.ones(4, "float32")
    return y


def overwriting_ends_a_history() -> History:
    return History(_overwritten, (_values(),), ["float32"])


def _unwatched_layers(x):
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        y = F.linear(x, x)
    return y.to(torch.float32).to(torch.float32)


def autocast_under_inference_mode() -> History:
    x = torch.linspace(0.1, 0.9, 6).view(2, 3)
    return History(_unwatched_layers, (x,), ["float32", "bfloat16", "float32"], "F.linear")


def _gradient(x):
    weight = torch.ones(4, requires_grad=True)
    (weight.double() * x).sum().backward()
    return weight.grad


def a_gradient_comes_back_narrow() -> History:
    return History(_gradient, (torch.from_numpy(_values()),), NARROWED, "weight.double()")


# "Which dtype does this run in?"


def _dot(weights, inputs):
    return np.dot(weights.astype("float32"), inputs.astype("float32"))


def dot_stays_in_float32() -> History:
    rng = np.random.default_rng(4)
    args = (rng.normal(size=(4, 3)), rng.normal(size=(3, 1)))
    return History(_dot, args, ["float64", "float32"], "astype")


def _add_bias(activations):
    bias = np.zeros(3)
    return activations + bias


def default_zeros_promote_to_float64() -> History:
    return History(_add_bias, (np.full(3, 0.1, "float32"),), ["float32", "float64"])
