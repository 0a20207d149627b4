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
