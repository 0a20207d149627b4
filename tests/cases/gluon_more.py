"""More MXNet cases: other interfaces, other causes, and the mistakes that ports make."""

import mxnet as mx
import numpy as np
import torch
from mxnet import gluon, nd

from tests.cases.kinds import FINE, Function, Runs

_OFFSET = (1e4 + np.random.default_rng(0).random(1000)).astype("float32")


def _normal(*shape, dtype="float32"):
    return np.random.default_rng(1).normal(size=shape).astype(dtype)


def _variance(x):
    with mx.np_shape(isinstance(x, mx.np.ndarray)):
        return (x * x).mean() - x.mean() ** 2


def one_pass_variance_in_mx_np():
    truth = _OFFSET.astype("float64").var()
    return Function(_variance, (mx.np.array(_OFFSET),), "unstable", truth, ("x * x",), "cancellation")


def one_pass_variance_in_float64():
    host = 1e8 + np.random.default_rng(0).random(1000)
    x = nd.array(host, dtype="float64")
    return Function(_variance, (x,), "unstable", [host.var()], ("x * x",), "cancellation")


def _variance_through_python(x):
    mean = x.mean().asscalar()
    square = mean * mean
    return (x * x).mean() - square


def one_pass_variance_through_python_scalars():
    truth = [_OFFSET.astype("float64").var()]
    x = nd.array(_OFFSET)
    return Function(_variance_through_python, (x,), "unstable", truth, ("- square",), "cancellation")


def _variance_through_torch(x):
    mean, mean_sq = x.mean().asnumpy(), torch.from_numpy((x * x).mean().asnumpy())
    return mean_sq - torch.from_numpy(mean) ** 2


def one_pass_variance_finished_in_torch():
    truth = [_OFFSET.astype("float64").var()]
    x = nd.array(_OFFSET)
    return Function(_variance_through_torch, (x,), "unstable", truth, ("mean_sq -",), "cancellation")


def _variance_in_rows(x):
    both = nd.zeros((2, 1))
    both[0] = (x * x).mean()
    row = both[1]
    row += x.mean()
    row *= row
    return both[0] - both[1]


def one_pass_variance_through_views_and_writes():
    truth = [_OFFSET.astype("float64").var()]
    x = nd.array(_OFFSET)
    return Function(_variance_in_rows, (x,), "unstable", truth, ("both[0] - ",), "cancellation")


def _two_pass(x):
    return ((x - x.mean()) ** 2).mean()


def two_pass_variance_is_sound():
    host = _normal(500)
    return Function(_two_pass, (nd.array(host),), FINE, [host.astype("float64").var()])


def _softmax(x):
    e = nd.exp(x)
    return e / e.sum()


def softmax_without_a_shift():
    truth = np.exp([-2.0, -1, 0]) / np.exp([-2.0, -1, 0]).sum()
    return Function(_softmax, (nd.array([98, 99, 100]),), "unstable", truth, ("exp(x)",), "overflow")


def _distance(a, b):
    here, there = nd.array(a), nd.array(b)
    return (here - there).astype("float64")


def nd_array_throws_away_the_distance():
    a, b = np.array([48.85661234]), np.array([48.85661299])
    return Function(_distance, (a, b), "cast", a - b, ("nd.array(a)",), "narrowing")


def _brighten(image):
    return image + image


def uint8_wraps_round():
    image = nd.array([100, 200], dtype="uint8")
    return Function(_brighten, (image,), "unstable", [200, 400], ("image + image",), "wraparound")


class _Standardise(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        mean = F.mean(x)
        return F.mean(x * x) - mean * mean


def a_users_block():
    truth = [_OFFSET.astype("float64").var()]
    x = nd.array(_OFFSET)
    return Function(_Standardise(), (x,), "unstable", truth, ("mean * mean",), "cancellation")


def a_users_hybridized_block():
    case = a_users_block()
    case.fn.hybridize()
    return case


def _convnet(hybridize=False, eps=1e-5, pool=torch.nn.MaxPool2d):
    nn = gluon.nn
    torch.manual_seed(0)
    port = torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3), torch.nn.BatchNorm2d(16, eps), torch.nn.ReLU(), pool(2),
        torch.nn.Flatten(), torch.nn.Linear(144, 8), torch.nn.Tanh(), torch.nn.Dropout(),
        torch.nn.Linear(8, 4),
    ).eval()
    port[1].running_var.uniform_(0.5, 2)
    block = nn.HybridSequential()
    block.add(
        nn.Conv2D(16, 3, in_channels=3), nn.BatchNorm(in_channels=16), nn.Activation("relu"),
        nn.MaxPool2D(2), nn.Flatten(), nn.Dense(8, "tanh", in_units=144), nn.Dropout(0.5),
        nn.Dense(4, in_units=8),
    )
    block.initialize()
    weights = [x for x in port.state_dict().values() if x.is_floating_point()]
    for theirs, ours in zip(block.collect_params().values(), weights, strict=True):
        theirs.set_data(nd.array(ours.numpy()))
    block.hybridize(hybridize)
    return block, port


def _runs(block, port, x, *answer):
    return Runs(lambda x: block(nd.array(x)), lambda x: port(torch.from_numpy(x)), (x,), *answer)


def a_convnet_is_sound():
    block, port = _convnet()
    x = _normal(2, 3, 8, 8)
    truth = port.double()(torch.from_numpy(x).double()).detach()
    return Function(block, (nd.array(x),), FINE, truth)


def a_hybridized_convnet_is_sound():
    case = a_convnet_is_sound()
    case.fn.hybridize(static_alloc=True)
    return case


def a_convnets_port_is_right():
    return _runs(*_convnet(), _normal(2, 3, 8, 8), FINE)


def a_hybridized_convnets_port_pools_another_way():
    return _runs(*_convnet(True, pool=torch.nn.AvgPool2d), _normal(2, 3, 8, 8), "different", "3")


def a_port_has_another_epsilon():
    return _runs(*_convnet(eps=1e-3), _normal(2, 3, 8, 8), "different", "1")


def a_port_has_a_slightly_other_epsilon():
    return _runs(*_convnet(eps=1.1e-5), _normal(2, 3, 8, 8), "different", "1")


def a_port_is_left_in_training():
    block, port = _convnet()
    port[1].train()
    return _runs(block, port, _normal(2, 3, 8, 8), "different", "1")


def a_port_misses_a_weight():
    block, port = _convnet()
    port[5].reset_parameters()
    return _runs(block, port, _normal(2, 3, 8, 8), "different", "5")


def a_port_of_an_lstm_is_right():
    torch.manual_seed(0)
    port, block = torch.nn.LSTM(5, 6), gluon.rnn.LSTM(6, input_size=5)
    block.initialize()
    for theirs, ours in zip(block.collect_params().values(), port.parameters(), strict=True):
        theirs.set_data(nd.array(ours.detach().numpy()))
    x = _normal(4, 2, 5)
    return Runs(lambda x: block(nd.array(x)), lambda x: port(torch.from_numpy(x))[0], (x,), FINE)
