"""Gluon networks and their ports to torch. They need the MXNet environment."""

import numpy as np
import torch
from mxnet import gluon, nd

from tests.cases.common import host_normal
from tests.cases.kinds import FINE, Function, Runs


def _block_and_port(activation):
    torch.manual_seed(0)
    port = torch.nn.Sequential(torch.nn.Linear(16, 32), activation, torch.nn.Linear(32, 4))
    block = gluon.nn.HybridSequential()
    block.add(
        gluon.nn.Dense(32, in_units=16), gluon.nn.LeakyReLU(0.1), gluon.nn.Dense(4, in_units=32)
    )
    block.initialize()
    for theirs, ours in zip(block.collect_params().values(), port.parameters(), strict=True):
        theirs.set_data(nd.array(ours.detach().numpy()))
    x = np.random.default_rng(0).normal(size=(8, 16)).astype("float32")
    return (lambda x: block(nd.array(x))), (lambda x: port(torch.from_numpy(x))), (x,)


def port_to_torch_is_right() -> Runs:
    return Runs(*_block_and_port(torch.nn.LeakyReLU(0.1)), FINE)


def port_to_torch_keeps_the_default_slope() -> Runs:
    return Runs(*_block_and_port(torch.nn.LeakyReLU()), "different", first_divergence="1")


def _convnet(hybridize=False, eps=1e-5, pool=torch.nn.MaxPool2d):
    nn = gluon.nn
    torch.manual_seed(0)
    port = torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3),
        torch.nn.BatchNorm2d(16, eps),
        torch.nn.ReLU(),
        pool(2),
        torch.nn.Flatten(),
        torch.nn.Linear(144, 8),
        torch.nn.Tanh(),
        torch.nn.Dropout(),
        torch.nn.Linear(8, 4),
    ).eval()
    port[1].running_var.uniform_(0.5, 2)
    block = nn.HybridSequential()
    block.add(
        nn.Conv2D(16, 3, in_channels=3),
        nn.BatchNorm(in_channels=16),
        nn.Activation("relu"),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Dense(8, "tanh", in_units=144),
        nn.Dropout(0.5),
        nn.Dense(4, in_units=8),
    )
    block.initialize()
    weights = [x for x in port.state_dict().values() if x.is_floating_point()]
    for theirs, ours in zip(block.collect_params().values(), weights, strict=True):
        theirs.set_data(nd.array(ours.numpy()))
    block.hybridize(hybridize)
    return block, port


def a_convnet_is_sound() -> Function:
    block, port = _convnet()
    x = host_normal(2, 3, 8, 8)
    truth = port.double()(torch.from_numpy(x).double()).detach()
    return Function(block, (nd.array(x),), FINE, truth)


def a_hybridized_convnet_is_sound() -> Function:
    case = a_convnet_is_sound()
    case.fn.hybridize(static_alloc=True)
    return case


def _runs(block, port, x, *answer):
    return Runs(lambda x: block(nd.array(x)), lambda x: port(torch.from_numpy(x)), (x,), *answer)


def a_convnets_port_is_right() -> Runs:
    return _runs(*_convnet(), host_normal(2, 3, 8, 8), FINE)


def a_hybridized_convnets_port_pools_another_way() -> Runs:
    return _runs(
        *_convnet(True, pool=torch.nn.AvgPool2d), host_normal(2, 3, 8, 8), "different", "3"
    )


def a_port_has_another_epsilon() -> Runs:
    return _runs(*_convnet(eps=1e-3), host_normal(2, 3, 8, 8), "different", "1")


def a_port_has_a_slightly_other_epsilon() -> Runs:
    return _runs(*_convnet(eps=1.1e-5), host_normal(2, 3, 8, 8), "different", "1")


def a_port_is_left_in_training() -> Runs:
    block, port = _convnet()
    port[1].train()
    return _runs(block, port, host_normal(2, 3, 8, 8), "different", "1")


def a_port_misses_a_weight() -> Runs:
    block, port = _convnet()
    port[5].reset_parameters()
    return _runs(block, port, host_normal(2, 3, 8, 8), "different", "5")


def a_port_of_an_lstm_is_right() -> Runs:
    torch.manual_seed(0)
    port, block = torch.nn.LSTM(5, 6), gluon.rnn.LSTM(6, input_size=5)
    block.initialize()
    for theirs, ours in zip(block.collect_params().values(), port.parameters(), strict=True):
        theirs.set_data(nd.array(ours.detach().numpy()))
    x = host_normal(4, 2, 5)
    return Runs(lambda x: block(nd.array(x)), lambda x: port(torch.from_numpy(x))[0], (x,), FINE)
