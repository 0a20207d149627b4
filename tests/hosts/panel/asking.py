"""The kernel's end of the panel, asked without a browser."""

import json

from tensorlens.hosts.panel.channel import answer


def reply_to(method, subject=None, /, **params):
    message = {"type": "request", "id": "1", "path": [], "method": method, "params": params}
    message |= {"subject": subject} if subject else {}
    while (reply := answer(message))["type"] == "progress":
        pass
    return json.loads(json.dumps(reply, allow_nan=False, ensure_ascii=False).encode())


def ask(method, subject=None, /, **params):
    reply = reply_to(method, subject, **params)
    assert reply["type"] == "answer", reply
    return reply["value"]


def listed():
    """Return the rows by their whole names, each with the names in its group under "shares"."""
    listing, path, rows = ask("list"), [], {}
    for row in listing["rows"]:
        path[row["depth"] :] = [row["step"]]
        rows["".join(path)] = row | {"path": list(path), "shares": []}
    names = list(rows)
    for group in listing["groups"]:
        for at in group:
            rows[names[at]]["shares"] = [names[other] for other in group if other != at]
    return rows


def variable(*path):
    return {"name": "".join(path), "path": list(path)}


def opened(*operands):
    return ask("open", subject={"operands": list(operands)})
