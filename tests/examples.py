"""One result of each kind, with HTML in its names and source lines."""

import numpy as np

import tensorlens as tl
from tests.zoo import HTML

# Text that each shows, whether in its view or in its script-free HTML.
SHOWN = {
    "array": "0.33333334",
    "container": HTML,
    "comparison": "b is exactly a rounded to float16",
    "comparisons": f"the first that is not ok is {HTML}",
    "audit": "# <b id=zoo>",
    "runs": "a gap of 0.0512 stays",
    "memory": HTML,
    "lineage": "# <i id=zoo>",
    "lineages": HTML,
}


def variance(x):
    return (x * x).mean() - x.mean() ** 2  # <b id=zoo>


def narrow(x):
    return x.astype("float16")  # <i id=zoo>


def examples():
    x = np.arange(12, dtype="float32").reshape(3, 4) / np.float32(3)
    half = tl.track(narrow)(x)
    return {
        "array": tl.inspect(x, name=HTML),
        "container": tl.inspect({HTML: x, "row": x[1]}, name="state"),
        "comparison": tl.compare(x, half),
        "comparisons": tl.compare({HTML: x, "same": half}, {HTML: x + 1, "same": half}),
        "audit": tl.audit(variance, x + 5000),
        "runs": tl.compare_runs(lambda x: x.std(), lambda x: x.std(ddof=1), x),
        "memory": tl.memory({HTML: x, "row": x[1]}),
        "lineage": tl.lineage(half),
        "lineages": tl.lineage({HTML: half}),
    }


# The same for the kinds of result, and the parts of views, that format_1_more/ holds.
MORE_SHOWN = {
    "layers": "float16's largest",
    "undefined": "no value exists",
    "repair": "np.mean",
    "summation": "in sequence",
    "tables": "price",
    "quantized": "quantized to 8 bits",
    "interleaved": "apart from odd",
}


def more_examples():
    import pandas as pd
    import torch

    x = np.random.default_rng(0).normal(size=(40, 64)).astype("float32")
    step = np.abs(x).max() / 127
    model = torch.nn.Sequential(torch.nn.Softplus(), torch.nn.Sequential(torch.nn.SiLU()))
    table, line = pd.DataFrame({"id": [1, 2], "price": [0.1, 0.2]}), np.zeros(1000)
    return {
        "layers": tl.audit(model, torch.tensor([0.3, 900.7]).half()),
        "undefined": tl.audit(torch.sqrt, torch.tensor([2.0, -1.0])),
        "repair": tl.repair(variance, x[0] + 5000),
        "summation": tl.summation_order(lambda x: x.sum(0), x[:6, :2]),
        "tables": tl.compare(table, table.assign(price=[0.1, 0.3])),
        "quantized": tl.compare(x, np.round(x / step) * step),
        "interleaved": tl.memory({"even": line[::2], "odd": line[1::2]}),
    }
