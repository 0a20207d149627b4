"""Audit torch's catalogue of operators (`op_db`) and common numpy calls, in float32 and float64.

    python benchmarks/bench_operators.py [numpy | torch] [a part of a name ...]

Each call is audited as it is, and must be neither changed nor called unstable. Then it is ruined:
`f(x * (1 + h)) - f(x)`, with h a few ulps, keeps no digit. Plain float64 gives the truth of that
from central differences with a large step. The audit must not be ok, and must have that reference.
It fails on any fault, or if more than 5% of the operators are left undecided in some call.
"""

import linecache
import os
import re
import sys
import warnings
from collections import Counter

import numpy as np
import numpy_calls
import torch

import tensorlens as tl
from tensorlens.core.trees import leaves, map_leaves

MOST_UNCHECKED = 0.05
CAUGHT = "caught when ruined"
SAMPLES = 3  # of each of torch's operators: its first, middle and last
NUDGES = {"float32": 2.0**-22, "float64": 2.0**-51}
# What returns uninitialised memory or addresses, or needs a GPU.
LEFT_OUT = re.compile("empty|jiterator|resize_|as_strided.partial_views")
DRAWING = re.compile("normal|rrelu")
# Alarms that are right, as scipy's values or the plain float64 result show.
TRUE_ALARMS = {
    ("special.bessel_j0", "float64"): "torch's own function has about 6 digits between 5 and 9",
    ("special.bessel_j1", "float64"): "the same",
    ("special.ndtr", "float32"): "torch computes 1 + erf, which cancels in the tail",
    ("prod", "float32"): "the product underflows",
}


def numpy_trials(dtype):
    given = {name: x.astype(dtype) for name, x in numpy_calls.arrays().items()}
    for line in re.split("; |\n", numpy_calls.CALLS.strip()):
        source, file = f"def call({', '.join(given)}):\n    return {line}\n", f"<{line}>"
        linecache.cache[file] = len(source), None, source.splitlines(True), file
        exec(compile(source, file, "exec"), names := {"np": np, "__name__": "__main__"})
        yield line, [(names["call"], list(given.values()))]


def torch_trials(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    for op in op_db:
        if getattr(torch, dtype) in op.supported_dtypes("cpu") and not LEFT_OUT.search(
            op.full_name
        ):
            yield op.full_name, _samples(op, getattr(torch, dtype))


def _samples(op, dtype):
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype))
    samples = [x for x in samples if all(map(_is_plain, leaves([x.input, x.args])))]
    for at in sorted({*np.linspace(0, len(samples) - 1, SAMPLES * bool(samples), dtype=int)}):
        given = samples[at].input, samples[at].args, samples[at].kwargs
        yield _caller(op.op, given), list(filter(_is_float, leaves(given)))


def _is_plain(x):
    return not torch.is_tensor(x) or (x.layout == torch.strided and x.numel())


def _is_float(x):
    if torch.is_tensor(x):
        return x.is_floating_point() or x.is_complex()
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"


def _caller(op, given):
    def call(*floats):
        rest = iter(floats)
        first, args, kwargs = map_leaves(lambda x: next(rest).clone() if _is_float(x) else x, given)
        return op(first, *args, **kwargs)

    return call


def floats_of(result):
    found = [x.detach().resolve_conj() if torch.is_tensor(x) else x for x in leaves(result)]
    found = [x.to_dense() if torch.is_tensor(x) else x for x in found if _is_float(x)]
    return [np.array(x.tolist(), complex) for x in found]


def plainly(call, args):
    torch.manual_seed(0)
    return floats_of(call(*args))


def widened(x):
    wide = "complex128" if "complex" in str(x.dtype) else "float64"
    return x.to(getattr(torch, wide)) if torch.is_tensor(x) else x.astype(wide)


def slopes(call, args, step):
    above, below = (plainly(call, [widened(x) * (1 + h) for x in args]) for h in (step, -step))
    return [(a - b) / (2 * step) for a, b in zip(above, below, strict=True)]


def _is_narrower(x, nudge):
    return nudge < 1e-15 and ("float32" in str(x.dtype) or "complex64" in str(x.dtype))


def ruined(call, args, nudge):
    """Say what is wrong with the audit of a difference quotient, if its truth is known."""
    try:
        values = plainly(call, args)
        fine, coarse = slopes(call, args, 1e-6), slopes(call, args, 1e-5)
        plainly(call, [x * (1 + nudge) for x in args])
    except (RuntimeError, ValueError, AssertionError):  # the call takes no such operands
        return ""
    smooth = [
        at
        for at, (value, slope, other) in enumerate(zip(values, fine, coarse, strict=True))
        if slope.size and abs(slope - other).max() < 1e-5 * abs(slope).max()
        if abs(slope).max() > 0.1 * abs(value).max()
    ]
    if not smooth or any(_is_narrower(x, nudge) for x in args):
        return ""
    at, truth = smooth[0], fine[smooth[0]] * nudge

    def difference(*args):
        torch.manual_seed(0)
        nudged = [x for x in leaves(call(*[x * (1 + nudge) for x in args])) if _is_float(x)]
        torch.manual_seed(0)
        return nudged[at] - [x for x in leaves(call(*args)) if _is_float(x)][at]

    audit = tl.audit(difference, *args)
    if any(DRAWING.match(step.op) for step in audit.steps):  # draws are data to an audit
        return ""
    real, reference = (abs(floats_of(x)[0] - truth).max() for x in (audit.value, audit.reference))
    if real > 1e6 * abs(truth).max():  # it has a jump just here
        return ""
    if audit.ok and real > 1e-2 * abs(truth).max():
        return "false all-clear"
    is_wrong = not audit.unchecked and reference > 1e-3 * abs(truth).max()
    return "wrong reference" if is_wrong else CAUGHT


def outcome(call, args, nudge):
    plain = plainly(call, args)
    try:
        torch.manual_seed(0)
        audit = tl.audit(call, *args)
        pairs = zip(floats_of(audit.value), plain, strict=True)
        # Under a dispatch mode torch picks other algorithms for a few operators.
        # And the last bits of its lstsq change from call to call.
        is_lstsq = any(step.op == "linalg_lstsq" for step in audit.steps)
        slack = 100 * nudge * (is_lstsq or "another algorithm" in audit.summary)
        if not all(np.allclose(a, b, slack, slack, equal_nan=True) for a, b in pairs):
            return "changed", ""
        if audit.unchecked and audit.verdict == "undecided":
            return "unchecked", f"{audit.unchecked[0].op}: {audit.unchecked[0].reason}"
        if audit.verdict == "undecided":
            return "unchecked", audit.summary[:200].replace("\n", " ")
        is_undefined = audit.verdict == "undefined" and any(np.isnan(x).any() for x in plain)
        if not (audit.ok or is_undefined or audit.verdict == "cast"):
            return "false alarm", audit.summary[:300].replace("\n", " ")
        return ruined(call, args, nudge), ""
    except Exception as error:
        return "crash", f"{type(error).__name__}: {error}"[:200]


def sweep(library, dtype, wanted):
    counts, operators, caught = Counter(), 0, 0
    for name, trials in {"numpy": numpy_trials, "torch": torch_trials}[library](dtype):
        if wanted and not any(part in name for part in wanted):
            continue
        found = dict(outcome(call, args, NUDGES[dtype]) for call, args in trials)
        operators += bool(found)
        caught += found.pop(CAUGHT, None) is not None
        if "false alarm" in found and (name, dtype) in TRUE_ALARMS:
            print(f"  true alarm: {name}: {TRUE_ALARMS[name, dtype]}")
            del found["false alarm"]
        for fault in found.keys() - {""}:
            counts[fault] += 1
            print(f"  {fault}: {name} {found[fault]}", flush=True)
    print(f"{library}, {dtype}: {operators} operators, {caught} {CAUGHT}; {dict(counts)}")
    return counts.pop("unchecked", 0) > MOST_UNCHECKED * operators or bool(counts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["TENSORLENS_STRICT"] = "1"
    words = set(sys.argv[1:])
    libraries, dtypes = ([x for x in xs if x in words] or xs for xs in (["numpy", "torch"], NUDGES))
    wanted = words - {*libraries, *dtypes}
    failures = [sweep(library, dtype, wanted) for library in libraries for dtype in dtypes]
    sys.exit(any(failures))
