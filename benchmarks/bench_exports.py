"""all-MiniLM-L6-v2 against its published ONNX export, as it is and with each epsilon changed."""

import sys

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from pretrained import TEXT

import tensorlens as tl

NAME, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
OTHER_EPSILON = np.float32(1e-5)  # torch's default, for BERT's 1e-12


def compared(net, graph, inputs):
    session = onnxruntime.InferenceSession(graph.SerializeToString())

    def original(given):
        with torch.no_grad():
            return net(**given).last_hidden_state

    def exported(given):
        return session.run(None, {name: x.numpy() for name, x in given.items()})[0]

    return tl.compare_runs(original, exported, inputs)


def epsilons(graph):
    """Yield each constant that a norm adds to its variance, with the node that adds it."""
    for node in graph.graph.node:
        if node.op_type == "Constant" and "LayerNorm" in node.name:
            held = node.attribute[0].t
            if onnx.numpy_helper.to_array(held) == np.float32(1e-12):
                yield held, next(x for x in graph.graph.node if node.output[0] in x.input)


def main():
    net = transformers.AutoModel.from_pretrained(NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    inputs = dict(tokenizer([TEXT[:120], TEXT[120:190]], padding=True, return_tensors="pt"))
    graph = onnx.load(hf_hub_download(EXPORT, "onnx/model.onnx"))
    sound = compared(net, graph, inputs)
    print(sound.summary)
    found = []
    for held, node in epsilons(graph):
        before, held.raw_data = held.raw_data, OTHER_EPSILON.tobytes()
        runs = compared(net, graph, inputs)
        held.raw_data = before
        found.append(runs.verdict == "different" and f"(node {node.name})" in runs.summary)
        print(f"{node.name}: {'found' if found[-1] else runs.summary}")
    print(f"sound: {sound.verdict}; {sum(found)} of {len(found)} epsilons found at their node")
    return sound.verdict == "rounding" and found and all(found)


if __name__ == "__main__":
    sys.exit(not main())
