"""Errors about dtypes that do not say which operand is meant."""

import numpy as np
import torch
from torch import nn

from tests.cases.kinds import Failure


def _predict(net, batch):
    return net(batch)


def float64_data_into_a_float32_network() -> Failure:
    """pytorch/pytorch#11951"""
    net = nn.Sequential(nn.Linear(4, 2))
    batch = torch.from_numpy(np.ones((3, 4)))
    return Failure(_predict, (net, batch), ("0.weight", "float32", "float64"))


def _encode(lstm, sequence):
    return lstm(sequence)


def refused_before_any_kernel() -> Failure:
    args = (nn.LSTM(4, 2), torch.ones(1, 4, dtype=torch.float64))
    return Failure(_encode, args, ("lstm.weight_ih_l0", "sequence = sequence.float()"))


def _lookup(table, ids):
    return table(ids)


def floats_as_indices() -> Failure:
    return Failure(_lookup, (nn.Embedding(5, 2), torch.tensor([1.0])), ("ids = ids.long()",))


def _converted_late(net, raw):
    batch = raw.half()
    return net(batch)


def the_note_says_where_the_dtype_came_from() -> Failure:
    args = (nn.Conv1d(1, 1, 2), torch.ones(1, 1, 4))
    return Failure(_converted_late, args, ("net.weight", "float32 → float16 (half, mismatches.py"))
