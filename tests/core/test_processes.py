import multiprocessing
import os
import sys

import numpy as np
import pytest

import tensorlens as tl
from tensorlens.core import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def test_jobs_are_shared_among_processes_and_none_is_left():
    everyone = multiprocessing.get_context("fork").Barrier(3)

    def work(job):
        if job < 3:
            everyone.wait(60)
        return os.getpid(), np.array(job, ">i2")

    found = processes.in_processes(work, list(range(600)), 3)
    assert [found[job][1].item() for job in range(600)] == list(range(600))
    copies = {process for process, _ in found.values()} - {os.getpid()}
    assert len(copies) == 2
    with pytest.raises(ChildProcessError):
        os.waitpid(copies.pop(), os.WNOHANG)


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: os._exit(9), lambda: lambda: "no pickle"])
def test_what_a_copy_fails_at_is_left_out(fail):
    both, own = multiprocessing.get_context("fork").Barrier(2), os.getpid()

    def work(job):
        both.wait(60)
        return os.getpid() == own or fail()

    assert list(processes.in_processes(work, ["one", "other"], 2).values()) == [True]


def test_a_comparison_is_the_same_in_processes(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    rng = np.random.default_rng(0)
    a = {f"w{i}": rng.standard_normal(i + 1, np.float32) for i in range(70)}
    changes = [np.copy, lambda x: np.nextafter(x, 9), lambda x: x * 2, np.float16, lambda x: x[1:]]
    b = {name: changes[i % 5](x) for i, (name, x) in enumerate(a.items())} | {"more": a["w0"]}
    truths = {name: x.astype(float) for name, x in a.items() if name != "w5"}
    expected, forks, fork = tl.compare(a, b, reference=truths), [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    assert (tl.compare(a, b).verdict, forks) == ("different", [])
    with processes.forking_allowed():
        found = tl.compare(a, b, reference=truths)
        assert (found.to_dict(), found._view(), forks) == (
            expected.to_dict(),
            expected._view(),
            [1, 1],
        )
        with pytest.raises(ValueError, match="at 'w7': the reference has shape"):
            tl.compare(a, b, reference=truths | {"w7": np.ones(99)})
