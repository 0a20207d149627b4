"""Sound models, to be tried in every precision and task."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.common import normal
from tests.cases.kinds import FINE, Function


def convolutions():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(16, 16, 3), nn.GroupNorm(4, 16), nn.SiLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 10)), normal(8, 3, 16, 16)


def transformer():
    blocks = [nn.TransformerEncoderLayer(32, 4, 64, 0.1, "gelu", batch_first=True) for _ in "abc"]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(256, 10)), normal(8, 8, 32)


def perceptron():
    layers = [nn.Linear(64, 128), nn.ReLU(), nn.LayerNorm(128), nn.Linear(128, 10)]
    return nn.Sequential(*layers), normal(8, 64)


class _Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 16, 2, bidirectional=True), nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0][-1])


def recurrent():
    return _Recurrent(), normal(12, 8, 8)


MODELS = [convolutions, transformer, perceptron, recurrent]
PRECISIONS = ["float32", "bfloat16", "float16", "autocast"]


def model_case(build, precision, task):
    """Return a case that predicts, takes gradients, or trains float32 weights."""
    torch.manual_seed(0)
    net, x = build()
    if precision != "autocast":
        net, x = net.to(getattr(torch, precision)), x.to(getattr(torch, precision))
    optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.AdamW}.get(task)
    optimizer = optimizer and optimizer(net.parameters(), 1e-2)

    def run(x):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            logits = net.train(task != "predict")(x)
            if task == "predict":
                return logits.softmax(-1)
            loss = F.cross_entropy(logits, torch.arange(8))
        loss.backward()
        if optimizer:
            optimizer.step()
        return loss.item()

    return Function(run, (x,), FINE)
