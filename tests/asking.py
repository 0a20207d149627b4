"""Asking a result what its view would ask, through the same door."""

import json

from tensorlens.hosts.requests import respond


def reply(source, method, path=(), revision=None, **params):
    message = {"type": "request", "id": "test", "method": method, "params": params}
    message |= {"path": path, "revision": revision}
    while (answer := respond(source, message))["type"] == "progress":
        pass
    return json.loads(json.dumps(answer, allow_nan=False))


def ask(result, method, **params):
    answer = reply(result, method, **params)
    assert answer["type"] == "answer", answer
    return answer["value"]


def everything(shape):
    return [[0, length, 1] for length in shape]
