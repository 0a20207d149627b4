import numpy as np

import tensorlens as tl
from tensorlens.hosts import requests
from tensorlens.hosts.kernel import KERNEL
from tests.asking import reply

STATS = {"type": "request", "id": "long", "method": "stats"}


def test_long_work_reports_rising_progress_and_then_answers(monkeypatch):
    monkeypatch.setattr(requests, "SLICE", 0)
    result = tl.inspect(np.arange(4 * 2**17))
    replies = [requests.respond(result, STATS) for _ in range(5)]
    assert [one["done"] for one in replies[:4]] == [0.25, 0.5, 0.75, 1]
    assert replies[4]["value"]["stats"]["max"] == "524287"


def test_cancelled_work_is_dropped(monkeypatch):
    monkeypatch.setattr(requests, "SLICE", 0)
    requests.respond(tl.inspect(np.arange(4 * 2**17)), STATS)
    assert requests.respond(None, {"type": "cancel", "id": "long"}) is None
    assert ("job", "long") not in KERNEL.scratch


def test_a_failure_becomes_a_reply():
    result = tl.inspect(np.ones(3))
    assert "does not answer the request 'dance'" in reply(result, "dance")["message"]
    assert "does not fit" in reply(result, "window", ranges=[[2, 5, 1]])["message"]
