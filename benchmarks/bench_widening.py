"""t5-small in float16, with one weight scaled until it overflows: which layers need float32?

Each answer is checked apart from tensorlens: the code that the view offers is run on a copy of the
model, with all of the layers and with each left out, against the model in float64.
"""

import copy
import sys
import time

import torch
from pretrained import transformers

import tensorlens as tl

NAME = "google-t5/t5-small"
WEIGHTS = [
    "encoder.block.2.layer.1.DenseReluDense.wo",
    "decoder.block.4.layer.2.DenseReluDense.wi",
    "encoder.block.5.layer.0.SelfAttention.o",
]


def overflowing(sound, path, inputs):
    model = copy.deepcopy(sound)
    layer, seen = model.get_submodule(path), []
    hook = layer.register_forward_hook(lambda *call: seen.append(call[-1].isfinite().all()))
    while model(**inputs) and seen[-1]:
        layer.weight *= 2
    assert layer.weight.isfinite().all()
    hook.remove()
    return model


def error(model, lines, inputs, truth):
    space = {"model": copy.deepcopy(model)}
    exec("\n".join(lines), space)
    try:
        logits = space["model"](**inputs).logits
    except RuntimeError:  # mixed dtypes
        return float("inf")
    return float(((logits - truth).abs().max() / truth.abs().max()).nan_to_num(float("inf")))


@torch.no_grad()
def main():
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    sound = transformers.T5ForConditionalGeneration.from_pretrained(NAME).half().eval()
    ids = tokenizer("translate English to German: The house is old.", return_tensors="pt").input_ids
    inputs = {
        "input_ids": ids,
        "decoder_input_ids": torch.tensor([[0, 644, 4598]]),
        "use_cache": False,
    }
    failed = False
    for path in sys.argv[1:] or WEIGHTS:
        model, start = overflowing(sound, path, inputs), time.perf_counter()
        repair = tl.repair(model, kwargs=inputs)
        print(f"{path}, {time.perf_counter() - start:.0f} s\n{repair.summary}")
        truth = copy.deepcopy(model).double()(**inputs).logits
        lines = repair._view()["code"].splitlines()
        calls = [x for x in lines if x.startswith("widen(")]
        left_out = [error(model, [x for x in lines if x != call], inputs, truth) for call in calls]
        cured = error(model, lines, inputs, truth)
        print(
            f"error {cured:.2g}; with one layer left out, at least {min(left_out, default=0):.2g}\n"
        )
        failed |= not (repair.ok and cured < 0.01 and min(left_out) > 2 * cured)
    return failed


if __name__ == "__main__":
    sys.exit(main())
