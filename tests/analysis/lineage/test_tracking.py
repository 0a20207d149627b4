"""Tracking leaves the program as it is, wherever it is switched on."""

import asyncio
import gc
import inspect
import pickle
import subprocess
import sys
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import tensorlens as tl
from tensorlens.analysis.lineage.trails import Change, Trail

X = np.linspace(0.1, 0.8, 4)
NARROWED = ["float64", "float32"]


@tl.track
def narrow(x, dtype="float32"):
    """Its own docstring."""
    return x.astype(dtype)


def dtypes(x):
    return tl.lineage(x).dtypes


def test_a_decorated_function_keeps_its_name_and_signature_and_pickles():
    assert (narrow.__name__, narrow.__doc__) == ("narrow", "Its own docstring.")
    assert list(inspect.signature(narrow).parameters) == ["x", "dtype"]
    assert pickle.loads(pickle.dumps(narrow)) is narrow
    assert dtypes(narrow(X, dtype="float16")) == ["float64", "float16"]


def test_nested_calls_record_each_step_once():
    y = tl.track(tl.track(lambda x: narrow(x).astype("float64")))(X)
    assert [(x.to_dtype, x.count) for x in tl.lineage(y).steps] == [("float32", 1), ("float64", 1)]


def test_methods_and_a_layers_forward():
    class Layer(nn.Module):
        @tl.track
        def forward(self, x):
            return self.convert(x)

        @classmethod
        @tl.track
        def convert(cls, x):
            return torch.Tensor(x)

    assert dtypes(Layer()(X)) == dtypes(tl.track(Layer())(X)) == NARROWED


def test_a_generator_is_tracked_while_it_runs_and_not_in_between():
    closed = []

    @tl.track
    def batches(x):
        try:
            dtype = yield x.astype("float32")
            yield x.astype(dtype)
        finally:
            closed.append(True)

    stream = batches(X)
    assert inspect.isgenerator(stream) and dtypes(next(stream)) == NARROWED
    assert not tl.lineage(torch.ones(2).half()).recorded
    assert dtypes(stream.send("float16")) == ["float64", "float16"]
    stream.close()
    assert closed == [True]


def test_coroutines_and_asynchronous_generators():
    @tl.track
    async def load(x):
        await asyncio.sleep(0)
        return x.astype("float32")

    @tl.track
    async def stream(x):
        yield (await load(x)).astype("float64")

    async def main():
        return [await load(X), *[each async for each in stream(X)]]

    with ThreadPoolExecutor(1) as pool:  # this thread may hold a browser's event loop
        results = pool.submit(asyncio.run, main()).result()
    assert list(map(dtypes, results)) == [NARROWED, [*NARROWED, "float64"]]


def test_a_tracked_function_is_audited_like_any_other():
    for fn in (narrow, lambda x: narrow(x)[::-1]):
        audit = tl.audit(fn, X)
        assert (audit.verdict, audit.unchecked) == ("cast", [])
        assert audit.culprit.source == "return x.astype(dtype)"
        assert dtypes(audit.value) == NARROWED


def test_an_audit_records_only_while_tracking_is_on():
    def audited():
        return tl.audit(lambda x: torch.Tensor(x) / 3, X)

    alone, inside = audited(), tl.track(audited)()
    assert (inside.verdict, inside.max_abs_error) == (alone.verdict, alone.max_abs_error)
    assert dtypes(inside.value) == NARROWED and not tl.lineage(alone.value).recorded


def test_results_types_and_random_draws_are_those_of_a_plain_call():
    def work():
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(torch.randn(2, 3, 8))
        y.sum().backward()
        matrix = torch.randn(40, 40)
        spectra = torch.linalg.svdvals(matrix), torch.linalg.eigvalsh(matrix @ matrix.T)
        return y, layer.linear1.weight.grad, *spectra, torch.rand(1)

    for plain, tracked in zip(work(), tl.track(work)(), strict=True):
        assert (type(tracked), vars(tracked), tracked.dtype) == (torch.Tensor, {}, plain.dtype)
        assert torch.equal(plain, tracked)


def test_nothing_is_kept_alive_and_tensors_can_still_be_swapped():
    array, tensor = narrow(X), tl.track(lambda: torch.Tensor(X))()
    result, other = tl.lineage(tensor), torch.ones(4)
    torch.utils.swap_tensors(tensor, other)
    assert dtypes(other) == NARROWED and not tl.lineage(tensor).recorded
    references = [weakref.ref(array), weakref.ref(other.untyped_storage())]
    del array, other
    assert [each() for each in references] == [None, None] and result.recorded


def test_tracked_code_can_resize_an_array_with_a_history():
    def grow(x):
        y = x.astype("float32")
        y.resize(6)
        return y

    assert tl.track(grow)(X).tolist() == grow(X).tolist()


def test_a_reused_id_or_address_inherits_nothing():
    addresses, reused = set(), 0
    for _ in range(50):
        addresses.add(narrow(X).ctypes.data)
        fresh = np.ones(4, "float32")
        reused += fresh.ctypes.data in addresses
        assert not tl.lineage(fresh).recorded
        del fresh
    assert reused


def test_the_address_that_a_resized_storage_left_inherits_nothing():
    kept = [tl.track(lambda: torch.ones(500).half())() for _ in range(20)]
    for tensor in kept:
        tensor.untyped_storage().resize_(0)
    fresh = [torch.ones(500, dtype=torch.float16) for _ in range(100)]
    assert not any(tl.lineage(each).recorded for each in fresh)


def test_memory_is_bounded_in_a_training_loop():
    net, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), torch.rand(3, 4)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)

    @tl.track
    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                loss = net(x).float().square().mean()
            loss.backward()
            optimizer.step()

    def records_after(steps):
        train(steps)
        gc.collect()
        return sum(type(each) in (Trail, Change) for each in gc.get_objects())

    before = records_after(10)
    assert records_after(60) < before + 50  # each step makes several changes


def test_compiled_functions_compile_inside_and_outside_tracking():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    double = torch.compile(lambda x: x * 2, backend=backend, fullgraph=True)
    y = tl.track(lambda: double(torch.Tensor(X)))()
    assert len(graphs) == 1 and dtypes(y) == NARROWED
    triple = torch.compile(tl.track(lambda x: x * 3), backend=backend, fullgraph=True)
    assert triple(torch.ones(1)).item() == 3 and len(graphs) == 2


def test_a_traceback_has_the_frames_of_a_plain_call():
    def fail():
        return nn.Linear(2, 2)(torch.ones(3, 3))

    def frames(fn):
        with pytest.raises(RuntimeError) as caught:
            fn()
        assert not hasattr(caught.value, "__notes__")
        entries = traceback.extract_tb(caught.tb)
        return [(x.name, x.lineno) for x in entries if not x.filename.endswith("hosts/tracking.py")]

    assert frames(tl.track(fail)) == frames(fail)


def test_tracking_numpy_does_not_import_torch():
    code = (
        "import sys, numpy as np, tensorlens as tl;"
        "print(*tl.lineage(tl.track(np.float32)(np.ones(2))).dtypes, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"float64 float32 False\n"
