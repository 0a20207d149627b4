"""Faults planted at random in two language models, which are run plain, cached and padded.

Side a is always the sound model, in one pass. Arguments: how often to plant each kind of fault in
each way of running, a seed, and the models.
"""

import copy
import random
import sys
from collections import Counter
from functools import partial

import torch
import torch.nn.functional as F
import transformers
from pretrained import TEXT

import tensorlens as tl

STEPS = 2  # tokens that are decoded one at a time, from the cache


def modules(net, *kinds):
    return [path for path, x in net.named_modules() if type(x).__name__.endswith(kinds)]


def change_arguments(layer, change):
    layer.register_forward_pre_hook(lambda _, args, kwargs: change(args, kwargs), with_kwargs=True)


def epsilon(net, draw):
    path = draw.choice(modules(net, "Norm"))
    net.get_submodule(path).variance_epsilon *= draw.choice([0.1, 10, 100])
    return path


def activation(net, draw):
    path = draw.choice(modules(net, "ReLU", "SiLU", "SiLUActivation"))
    net.set_submodule(path, draw.choice([torch.nn.GELU, torch.nn.Mish, torch.nn.LeakyReLU])())
    return path


def transposed_weight(net, draw):
    linears = {path: net.get_submodule(path) for path in modules(net, "Linear")}
    path = draw.choice([path for path, x in linears.items() if x.in_features == x.out_features])
    linears[path].weight.data = linears[path].weight.data.T.contiguous()
    return path


class Causal:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    loader = transformers.AutoModelForCausalLM

    def __init__(self):
        self.net = self.loader.from_pretrained(
            self.name, dtype=torch.float32, attn_implementation="eager"
        ).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name)
        self.text, self.pad = tokenizer(TEXT).input_ids, tokenizer.pad_token_id

    def prompt(self, draw, length):
        start = draw.randrange(len(self.text) - length)
        return torch.tensor([self.text[start : start + length]])

    def inputs(self, draw):
        length = draw.randint(5, 8)
        return self.prompt(draw, length), self.prompt(draw, length + draw.randint(1, 3))

    def plain(self, net, tokens, _):
        return net(tokens, use_cache=False).logits[0]

    def cached(self, net, tokens, _):
        cache, logits = None, []
        for piece in (tokens[:, :-STEPS], *tokens[:, -STEPS:].split(1, 1)):
            found = net(piece, past_key_values=cache, use_cache=True)
            cache, logits = found.past_key_values, [*logits, found.logits[0]]
        return torch.cat(logits)

    def padded(self, net, tokens, longer):
        pads = longer.shape[1] - tokens.shape[1]
        batch = torch.cat([longer, F.pad(tokens, (pads, 0), value=self.pad)])
        mask = torch.ones_like(batch)
        mask[1, :pads] = 0
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        found = net(batch, attention_mask=mask, position_ids=positions, use_cache=False)
        return found.logits[1, pads:]

    def position(self, net, draw):
        start = draw.randint(1, 4)

        def shifted(args, kwargs):
            positions = kwargs["position_ids"]
            return args, kwargs | {"position_ids": positions + (positions >= start)}

        change_arguments(net.model.rotary_emb, shifted)
        return "model.rotary_emb"

    def mask(self, net, draw):
        path = draw.choice(modules(net, "Attention"))
        change_arguments(net.get_submodule(path), lambda x, y: (x, y | {"attention_mask": None}))
        return path


class Translator(Causal):
    name = "google-t5/t5-small"
    loader = transformers.AutoModelForSeq2SeqLM

    def inputs(self, draw):
        source, longer = super().inputs(draw)
        target = F.pad(self.prompt(draw, draw.randint(4, 6)), (1, 0), value=self.pad)
        return source, longer, target

    def plain(self, net, source, _, target):
        return net(source, decoder_input_ids=target, use_cache=False).logits[0]

    def cached(self, net, source, _, target):
        encoded, cache, logits = net.encoder(source), None, []
        for piece in (target[:, :-STEPS], *target[:, -STEPS:].split(1, 1)):
            found = net(encoder_outputs=encoded, decoder_input_ids=piece, past_key_values=cache)
            cache, logits = found.past_key_values, [*logits, found.logits[0]]
        return torch.cat(logits)

    def padded(self, net, source, longer, target):
        pads = longer.shape[1] - source.shape[1]
        batch = torch.cat([longer, F.pad(source, (0, pads), value=self.pad)])
        found = net(batch, batch != self.pad, target.repeat(2, 1), use_cache=False)
        return found.logits[1]

    def position(self, net, draw):
        path = f"{draw.choice(['encoder', 'decoder'])}.block.0.layer.0.SelfAttention"
        layer = net.get_submodule(path)
        bucket = layer._relative_position_bucket
        layer._relative_position_bucket = lambda distances, **kwargs: bucket(
            distances + 1, **kwargs
        )
        return f"{path}.relative_attention_bias"

    def mask(self, net, draw):
        """T5 adds the mask to the bias of its first block, which hands the sum on."""
        path = "decoder.block.0.layer.0.SelfAttention"
        change_arguments(net.get_submodule(path), lambda x, y: (x, y | {"mask": None}))
        return path


def outcome(runs, path):
    found = runs.first_divergence and runs.first_divergence.name_a
    if found is None:
        # A changed epsilon may leave every bit of the result as it was.
        return "no effect, and named" if runs.ok and f"Layer {path} " in runs.summary else "MISSED"
    # What the code of an attention layer gets wrong first shows in the projection that ends it.
    is_its_end = found in (f"{path}.o_proj", f"{path}.o") and f"{path} (" in runs.summary
    return "at its layer" if found == path or is_its_end else f"WRONG ({found})"


def main(repeats=2, seed=0, *titles):
    draw, counts = random.Random(int(seed)), Counter()
    for kind in (Translator, Causal):
        if titles and kind.name not in titles:
            continue
        model = kind()
        faults = [model.position, model.mask, epsilon, activation, transposed_weight]
        for way in (model.plain, model.cached, model.padded):
            for fault in [None, *faults * int(repeats)]:
                net = copy.deepcopy(model.net) if fault else model.net
                path = fault and fault(net, draw)
                sides = partial(model.plain, model.net), partial(way, net)
                with torch.no_grad():
                    runs = tl.compare_runs(*sides, *model.inputs(draw))
                found = outcome(runs, path) if fault else "sound, and ok" * runs.ok or "FALSE ALARM"
                counts[found] += 1
                planted = f"{fault.__name__} in {path}" if fault else "no fault"
                print(
                    f"{kind.name}, {way.__name__}, {planted}: {runs.verdict}, {found}", flush=True
                )
                if found[:4].isupper():
                    print(runs.summary)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
