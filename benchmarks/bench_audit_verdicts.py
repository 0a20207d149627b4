"""Verdicts on pretrained models: false alarms on sound float32 code, and planted faults."""

import copy
import sys

import torch
import transformers
from pretrained import image_model, language_model

import tensorlens as tl


class InBfloat16(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer.bfloat16()

    def forward(self, x):
        return self.layer(x.bfloat16()).float()


def change_epsilon(net, path):
    net.get_submodule(path).eps /= 10


def swap_gelu(net, path):
    net.set_submodule(path, torch.nn.GELU())


def cast_to_bfloat16(net, path):
    net.set_submodule(path, InBfloat16(net.get_submodule(path)))


MASKED = transformers.AutoModelForMaskedLM
# The rules were settled on all but the last two models, which are held out.
MODELS = {
    "distilgpt2": lambda: language_model("distilbert/distilgpt2", 2, 64),
    "resnet-50": lambda: image_model("microsoft/resnet-50", 1),
    "distilbert": lambda: language_model("distilbert/distilbert-base-uncased", 2, 64, MASKED),
    "vit-base": lambda: image_model("google/vit-base-patch16-224", 1),
    "gpt2": lambda: language_model("openai-community/gpt2", 2, 64),
    "roberta-base": lambda: language_model("FacebookAI/roberta-base", 2, 64, MASKED),
    "dinov2-small": lambda: image_model("facebook/dinov2-small", 1),
}
FAULTS = {
    "distilgpt2": [
        (change_epsilon, "transformer.h.3.ln_2"),
        (swap_gelu, "transformer.h.2.mlp.act"),
        (cast_to_bfloat16, "transformer.h.4.mlp.c_fc"),
    ],
    "resnet-50": [
        (change_epsilon, "resnet.encoder.stages.1.layers.2.layer.1.normalization"),
        (cast_to_bfloat16, "resnet.encoder.stages.2.layers.0.layer.1.convolution"),
    ],
}


def report_alarms(title, model):
    for task in (model.outputs, model.gradients):
        audit = tl.audit(task, model.inputs)
        alarms = sum(
            each.verdict not in ("identical", "rounding") for each in audit.outputs.values()
        )
        print(
            f"{title}, {task.__name__}: {audit.verdict}, {alarms} alarms in {len(audit.outputs)} "
            f"outputs, {len(audit.unchecked)} unchecked, {audit.correct_digits or 0:.1f} digits"
        )
        if alarms:
            print(audit.summary)


def report_fault(title, model, plant, path):
    faulty = copy.deepcopy(model)
    plant(faulty.net, path)
    runs = tl.compare_runs(model.logits, faulty.logits, model.inputs)
    found = runs.first_divergence and runs.first_divergence.name_a
    outcome = f"found at {path}" if found == path else f"MISSED: {found}, not {path}"
    print(f"{title}, {plant.__name__}: {runs.verdict}, {outcome}")


if __name__ == "__main__":
    for title in sys.argv[1:] or MODELS:
        model = MODELS[title]()
        report_alarms(title, model)
        model.net.zero_grad()
        for plant, path in FAULTS.get(title, []):
            report_fault(title, model, plant, path)
