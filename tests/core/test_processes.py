import os
import sys

import numpy as np
import pytest

import tensorlens as tl
from tensorlens.core import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def test_each_share_is_done_in_a_process_of_its_own_and_none_is_left():
    found = processes.in_processes(
        lambda keys: dict.fromkeys(keys, os.getpid()), [[1], [2, 3], [4]]
    )
    assert (found[1], found[2], len(set(found.values()))) == (os.getpid(), found[3], 3)
    with pytest.raises(ChildProcessError):
        os.waitpid(found[2], os.WNOHANG)


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: os._exit(9), lambda: lambda: "no pickle"])
def test_what_a_copy_fails_at_is_left_out(fail):
    def work(keys):
        return {key: key == "mine" or fail() for key in keys}

    assert processes.in_processes(work, [["mine"], ["theirs"]]) == {"mine": True}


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
