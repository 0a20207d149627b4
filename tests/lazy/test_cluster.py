"""A real cluster of processes, on a pair of arrays that its workers could not hold."""

import time
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster

import tensorlens as tl
from tests.lazy.counting import findings, normal, nudged

pytestmark = pytest.mark.xdist_group("cluster")

WORKERS = 2
MEMORY_LIMIT = 300 * 10**6  # of each worker, whose imports take a third of it
SHAPE = (6200, 6200)  # of float64, so that either array alone exceeds that limit


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": MEMORY_LIMIT}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_a_pair_beyond_the_workers_memory_gives_the_answer_in_memory(client):
    a = da.random.default_rng(0).random(SHAPE, chunks=(400, 1600))
    b = ((a + 1) * 3 / 3 - 1).rechunk((400, 800))
    assert a.nbytes + b.nbytes > WORKERS * MEMORY_LIMIT
    workers = set(client.scheduler_info()["workers"])
    tracemalloc.start()
    result, stats = tl.compare(a, b), tl.inspect(a.astype("float32")[::4]).stats
    on_client = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert on_client < a.nbytes / 10
    assert set(client.scheduler_info()["workers"]) == workers  # none was killed for its memory

    x, y = da.compute(a, b, scheduler="threads")
    assert findings(result) == findings(tl.compare(x, y))
    assert (result.mismatched, result.max_abs_diff) == ((x != y).sum(), np.abs(x - y).max())
    rows = x[::4].astype("float32")
    assert (stats.min, stats.max, stats.count) == (rows.min(), rows.max(), rows.size)
    assert stats.mean == pytest.approx(rows.mean(dtype=float), rel=1e-13)


def test_an_array_of_the_client_is_sent_to_the_workers(client):
    x = normal((300, 200))
    persisted = da.from_array(x, 128).persist()
    for other in (nudged(x), x.astype("float16"), x.T):
        assert findings(tl.compare(persisted, other)) == findings(tl.compare(x, other))


def test_watched_work_and_a_page_run_on_the_workers(client):
    x = normal((300, 200))
    result = tl.inspect(da.from_array(x, 128))
    work = result._answer("locate", {"what": "max"})
    with pytest.raises(StopIteration) as done:
        while True:
            assert 0 <= next(work) <= 1
    assert done.value.value["index"] == list(np.unravel_index(x.argmax(), x.shape))
    assert "the statistics and the overview" in result.to_html(budget=0)


def test_stopping_takes_the_tasks_off_the_cluster(client):
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition(
            client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.tasks])
        ):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def are_ours(keys):
        return any("tensorlens" in str(key) for key in keys)

    gate = Event()
    x = da.ones(100, chunks=5).map_blocks(lambda chunk: chunk * gate.wait(), meta=np.ones(0))
    work = tl.inspect(x)._answer("stats", {})
    try:
        assert next(work) == 0
        wait_until(are_ours)
        work.close()
        wait_until(lambda keys: not are_ours(keys))
    finally:
        gate.set()


def test_the_error_of_a_task_reaches_the_client(client):
    x = da.ones(10, chunks=5).map_blocks(lambda chunk: chunk[99], meta=np.ones(0))
    with pytest.raises(IndexError, match="index 99 is out of bounds"):
        tl.compare(x, np.ones(10))
