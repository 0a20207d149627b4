"""Pretrained models with inputs for them, and what an audit is asked about each."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.cbook
import matplotlib.pyplot
import torch
import torch.nn.functional as F
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

TEXT = (
    "The survey team left the harbour before dawn and followed the coast north, stopping at each "
    "headland to measure the angle to the next. By noon the wind had risen, and two of the "
    "readings disagreed by more than the instrument should allow. Nobody could say which was "
    "right, so they went back and took both again, slowly, writing down every digit. "
)


@dataclass
class Model:
    net: Any
    inputs: Any
    labels: Any

    def outputs(self, inputs):
        with torch.no_grad():
            found = self.net(inputs, output_hidden_states=True)
        probabilities = found.logits.softmax(-1)
        return {
            "logits": found.logits,
            "probabilities": probabilities,
            "hidden": found.hidden_states,
        }

    def logits(self, inputs):
        with torch.no_grad():
            return self.net(inputs).logits

    def gradients(self, inputs):
        self.net.zero_grad()
        loss = self.net(inputs, labels=self.labels).loss
        loss.backward()
        return loss


def language_model(name, batch, length, loader=transformers.AutoModelForCausalLM):
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT * 32, verbose=False).input_ids
    inputs = torch.tensor(ids[: batch * length]).view(batch, length)
    return Model(loader.from_pretrained(name).eval(), inputs, inputs)


@cache
def _photograph():
    with matplotlib.cbook.get_sample_data("grace_hopper.jpg") as file:
        pixels = torch.tensor(matplotlib.pyplot.imread(file)).permute(2, 0, 1) / 255
    return (F.interpolate(pixels[None], (256, 256), mode="bilinear")[0] - 0.45) / 0.225


def image_model(name, batch):
    crops = [_photograph()[:, 4 * i : 4 * i + 224, 4 * i : 4 * i + 224] for i in range(batch)]
    torch.manual_seed(0)  # for a classifier head that the checkpoint lacks
    net = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    return Model(net, torch.stack(crops), torch.arange(batch))
