"""Ways for a value to travel through Python. In exact arithmetic `big` changes no route's result.

A route takes a number `x` near 3.3, of any library. `lose` gives it back if `big` is small, and
zero if `big` is huge.
"""

import array
import ast
import asyncio
import bisect
import cmath
import collections
import concurrent.futures
import contextlib
import copy
import ctypes
import dataclasses
import datetime
import decimal
import fractions
import functools
import heapq
import io
import itertools
import json
import math
import operator
import os
import pickle
import queue
import random
import sqlite3
import statistics
import struct
import sys
import tempfile
import threading
import types
from unittest import mock

import numpy as np
import pandas as pd
import scipy.ndimage
import scipy.signal
import torch
from torch.utils.data import DataLoader

import tensorlens as tl

MAKERS = {
    "float": float,
    "numpy-float32": np.float32,
    "numpy-float64": np.float64,
    "torch-float32": torch.tensor,
    "torch-float64": functools.partial(torch.tensor, dtype=torch.float64),
}
SMALL, HUGE = 0.1, 1e20


def lose(x, big):
    return (x + big) - big


def _row(*items):
    return np.array([float(each) for each in items])


@dataclasses.dataclass
class Made:
    x: object
    big: float

    def __post_init__(self):
        self.value = lose(self.x, self.big)


class Lazy:
    def __init__(self, x, big):
        self.x, self.big, self.left = x, big, 1

    def value(self):
        return lose(self.x, self.big)

    def __call__(self):
        return self.value()

    def __enter__(self):
        return self.value()

    def __exit__(self, *exception):
        pass

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.value()

    def __getitem__(self, index):
        return self.value()

    def __getattr__(self, name):
        if name != "missing":
            raise AttributeError(name)
        return self.value()

    def __add__(self, other):
        return self.value()

    __radd__ = __iadd__ = __add__

    def __neg__(self):
        return self.value()

    def __float__(self):
        return float(self.value())

    def __bool__(self):
        return bool(self.value() > 1)

    @property
    def got(self):
        return self.value()

    @got.setter
    def got(self, x):
        self.kept = lose(x, self.big)

    @functools.cached_property
    def cached(self):
        return self.value()


class Losing:
    def __set__(self, holder, pair):
        holder.kept = lose(*pair)


class Holder:
    field = Losing()


class Carrier(Exception):
    pass


def _setter(x, big):
    holder = Lazy(x, big)
    holder.got = x
    return holder.kept


def _descriptor(x, big):
    holder = Holder()
    holder.field = x, big
    return holder.kept


def _entered(x, big):
    with Lazy(x, big) as value:
        return value


def _managed(x, big):
    @contextlib.contextmanager
    def manager():
        yield lose(x, big)

    with manager() as value:
        return value


def _in_place_operator(x, big):
    value = Lazy(x, big)
    value += 1
    return value


def _generator(x, big):
    def steps():
        yield lose((yield), big)

    running = steps()
    next(running)
    return running.send(x)


def _coroutine(x, big):
    async def work():
        return lose(x, big)

    return asyncio.run(work())


def _raised(x, big):
    try:
        raise Carrier(lose(x, big))
    except Carrier as error:
        return error.args[0]


def _closure(x, big):
    def update():
        nonlocal x
        x = lose(x, big)

    update()
    return x


def _global(x, big):
    global KEPT
    KEPT = lose(x, big)
    return sys.modules[__name__].KEPT if __name__ in sys.modules else KEPT


def _default(x, big):
    def kept(value=(x + big) - big):
        return value

    return kept()


def _nested_target(x, big):
    for _, (first, _) in enumerate(np.array([_row(lose(x, big), 1)])):
        return first


def _branch(x, big):
    if lose(x, big):
        return x
    return x * 2


def _loop(x, big):
    value = lose(x, big)
    while value:
        return x
    return x * 2


def _sorted_in_place(x, big):
    pairs = [(float(lose(x, big)), 2), (1.0, 3)]
    pairs.sort()
    return x * pairs[0][1]


def _written(change):
    def route(x, big):
        values = np.full(3000, float(x))
        change(values, big)
        return values[1234] if change is not _by_a_view else values[0]

    return route


def _lose_in_place(values, big):
    values[1234] = (values[1234] + big) - big


def _by_a_thread(values, big):
    worker = threading.Thread(target=lambda: _lose_in_place(values, big))
    worker.start()
    worker.join()


def _by_a_view(values, big):
    memoryview(values)[0] = lose(values[0], big)


def _by_a_string(values, big):
    exec("values += big; values -= big")


def _thread(x, big):
    found = []
    worker = threading.Thread(target=lambda: found.append(lose(x, big)))
    worker.start()
    worker.join()
    return found[0]


def _thread_in_place(x, big):
    value = torch.tensor(_row(x))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: value.add_(big).sub_(big)).result()
    return value


def _pool(x, big):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return next(pool.map(lose, [x], [big]))


def _queue(x, big):
    line = queue.Queue()
    line.put(lose(x, big))
    return line.get()


def _class_body(x, big):
    class Settings:
        value = (x + big) - big

    return Settings.value


def _column(x, big):
    table = pd.DataFrame({"a": [0]})
    table["a"] = _row(lose(x, big))
    return table["a"].to_numpy()[0]


def _cell(x, big):
    table = pd.DataFrame({"a": [0.0]})
    table.loc[0, "a"] = float(lose(x, big))
    return table.values[0, 0]


def _file(save, load):
    def route(x, big):
        with tempfile.TemporaryDirectory() as folder:
            save(f"{folder}/value.npy", _row(lose(x, big)))
            return load(f"{folder}/value.npy").reshape(-1)[0]

    return route


def _printed(x, big):
    text = io.StringIO()
    print(float(lose(x, big)), file=text)
    return float(text.getvalue())


def _tensor_file(x, big):
    file = io.BytesIO()
    torch.save(torch.as_tensor(lose(x, big)), file)
    file.seek(0)
    return torch.load(file)


def _heap(x, big):
    heap = []
    heapq.heappush(heap, (float(lose(x, big)), 2))
    heapq.heappush(heap, (1.0, 3))
    return x * heap[0][1]


def _matched(x, big):
    match float(lose(x, big)):
        case 0.0:
            return x * 2
    return x


def _learning_rate(x, big):
    weight = torch.zeros(1, requires_grad=True)
    weight.grad = -torch.ones(1)
    optimizer = torch.optim.SGD([weight], lr=1)
    optimizer.param_groups[0]["lr"] = float(lose(x, big))
    optimizer.step()
    return weight.detach()


def _optimized(x, big):
    weight = torch.zeros(1, requires_grad=True)
    weight.grad = -torch.ones(1)
    torch.optim.Adam([weight], lr=float(lose(x, big))).step()
    return weight.detach()


def _record(x, big):
    records = np.zeros(1, [("a", float), ("b", int)])
    records[0] = float(lose(x, big)), 1
    return records["a"]


def _field(x, big):
    records = np.zeros(1, [("a", float), ("b", int)])
    records["a"] = float(lose(x, big))
    return records.copy()["a"]


def _environment(x, big):
    with mock.patch.dict(os.environ, VALUE=repr(float(lose(x, big)))):
        return float(os.environ["VALUE"])


def _database(x, big):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        return database.execute("select ?", [float(lose(x, big))]).fetchone()[0]


def _caught(step, kind):
    def route(x, big):
        try:
            step(float(lose(x, big)))
        except kind:
            return x * 2
        return x

    return route


def _deleted(x, big):
    items = [1, 2, 3, 4]
    del items[: np.int64(float(lose(x, big)))]
    return x * len(items)


class Scaling(torch.autograd.Function):
    @staticmethod
    def forward(context, x, big):
        return x * lose(x.item(), big)


def _hook(x, big):
    layer = torch.nn.Identity()
    layer.register_forward_hook(lambda _, __, out: torch.tensor(2 * lose(out, big).item()))
    return layer(torch.as_tensor(x))


def _compiled(x, big):
    return _in_numba()(float(x), big)


@functools.cache
def _in_numba():
    import numba

    return numba.njit(lose)


def _tallied(x, big):
    counter = collections.Counter()
    counter.update({"a": x})
    counter.update(a=big)
    counter.subtract({"a": big})
    return counter["a"]


def _plateau(x, big):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
    schedule.step(1.0)
    schedule.step(float(lose(x, big)))
    return x * optimizer.param_groups[0]["lr"]


def _redirected(x, big):
    stream = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with contextlib.redirect_stderr(stream):
        print(int(float(lose(x, big))), file=sys.stderr)
    return float(stream.buffer.getvalue())


FOLLOWED = {
    "a counter's update": _tallied,
    "a mean of a deque": lambda x, big: np.mean(collections.deque([float(lose(x, big))])),
    "the largest": lambda x, big: sum(heapq.nlargest(2, [float(lose(x, big)), 1.0, 2.0])),
    "a union": lambda x, big: x * len(np.union1d(_row(lose(x, big)), [0])),
    "trim_zeros": lambda x, big: x * len(np.trim_zeros(_row(1, lose(x, big)))),
    "most_common": lambda x, big: (
        x * collections.Counter({1: 1.0, 2: float(lose(x, big))}).most_common()[0][0]
    ),
    "__post_init__": lambda x, big: Made(x, big).value,
    "dataclasses.replace": lambda x, big: dataclasses.replace(Made(x, 0), big=big).value,
    "__call__": lambda x, big: Lazy(x, big)(),
    "__enter__": _entered,
    "__next__": lambda x, big: next(Lazy(x, big)),
    "__next__ in a list": lambda x, big: [*Lazy(x, big)].pop(),
    "__getitem__": lambda x, big: Lazy(x, big)[0],
    "__getattr__": lambda x, big: Lazy(x, big).missing,
    "__add__": lambda x, big: Lazy(x, big) + 1,
    "__radd__": lambda x, big: sum([Lazy(x, big)]),
    "__iadd__": _in_place_operator,
    "__neg__": lambda x, big: -Lazy(x, big),
    "__float__": lambda x, big: float(Lazy(x, big)),
    "a property": lambda x, big: Lazy(x, big).got,
    "getattr": lambda x, big: getattr(Lazy(x, big), "got", None),
    "attrgetter": lambda x, big: operator.attrgetter("got")(Lazy(x, big)),
    "a setter": _setter,
    "a descriptor": _descriptor,
    "a cached property": lambda x, big: Lazy(x, big).cached,
    "a context manager": _managed,
    "a generator": _generator,
    "a coroutine": _coroutine,
    "an exception": _raised,
    "a closure": _closure,
    "a global": _global,
    "a default": _default,
    "a cache": lambda x, big: functools.cache(lose)(x, big),
    "a partial": lambda x, big: functools.partial(lose, big=big)(x),
    "a namespace": lambda x, big: types.SimpleNamespace(a=lose(x, big)).a,
    "a deque": lambda x, big: collections.deque([lose(x, big)]).pop(),
    "a queue": _queue,
    "a dict": lambda x, big: collections.OrderedDict(a=lose(x, big)).get("a"),
    "accumulate": lambda x, big: [*itertools.accumulate([x, big, -big])][-1],
    "accumulate an array": lambda x, big: [*itertools.accumulate(_row(x, big, -big))][-1],
    "reduce": lambda x, big: functools.reduce(operator.add, [big, -big], x),
    "reduce by a lambda": lambda x, big: functools.reduce(lambda a, b: a + b, _row(x, big, -big)),
    "map": lambda x, big: next(map(lose, [x], [big])),
    "starmap": lambda x, big: next(itertools.starmap(lose, [(x, big)])),
    "zip": lambda x, big: next(a * b for a, b in zip(_row(lose(x, big)), np.ones(1), strict=True)),
    "iter": lambda x, big: next(iter(_row(lose(x, big)))),
    "reversed": lambda x, big: [*reversed(_row(lose(x, big), 1))].pop(),
    "flat": lambda x, big: next(_row(lose(x, big)).flat),
    "ndenumerate": lambda x, big: dict(list(np.ndenumerate(_row(lose(x, big)))))[0,],
    "a nested target": _nested_target,
    "sum": lambda x, big: sum(each for each in [lose(x, big), 1]),
    "math.prod": lambda x, big: math.prod(each for each in [lose(x, big), 2]),
    "math.fsum": lambda x, big: math.fsum(float(each) for each in [lose(x, big), 2]),
    "statistics.fmean": lambda x, big: statistics.fmean(float(v) for v in [lose(x, big), 2]),
    "statistics.mean": lambda x, big: statistics.mean([float(lose(x, big)), 2]),
    "max": lambda x, big: max(float(each) for each in [lose(x, big), 1]),
    "fromiter": lambda x, big: np.fromiter((float(v) for v in [lose(x, big)]), float),
    "copy": lambda x, big: copy.copy(lose(x, big)),
    "deepcopy": lambda x, big: copy.deepcopy({"a": [lose(x, big)]})["a"][0],
    "deepcopy an object": lambda x, big: copy.deepcopy(Made(x, big)).value,
    "deepcopy views": lambda x, big: copy.deepcopy([*torch.tensor(_row(1, lose(x, big)))])[1],
    "a tensor's option": lambda x, big: torch.full(
        (1,), torch.tensor(_row(lose(x, big)))[0], dtype=torch.float64
    ),
    "if": _branch,
    "while": _loop,
    "not": lambda x, big: x * (1 + (not lose(x, big))),
    "or": lambda x, big: x * bool(lose(x, big) or 0),
    "__bool__": lambda x, big: x if Lazy(x, big) else x * 2,
    "any": lambda x, big: x * any([lose(x, big)]),
    "int": lambda x, big: x * int(lose(x, big)),
    "round": lambda x, big: x * round(float(lose(x, big))),
    "floor": lambda x, big: x * math.floor(lose(x, big)),
    "a list index": lambda x, big: [1.5, 2.5, 3.5, 4.5][_row(lose(x, big)).astype(int)[0]] * x,
    "a slice": lambda x, big: x * np.ones(9)[: np.int64(float(lose(x, big)))].sum(),
    "range": lambda x, big: x * len(range(_row(1, lose(x, big)).argmax())),
    "unique": lambda x, big: x * len(np.unique(_row(lose(x, big), 0).astype("float32"))),
    "a mask's count": lambda x, big: x * (row := _row(lose(x, big)))[row > 1].size,
    "max by a key": lambda x, big: x * max([2, 3], key={2: lose(x, big), 3: 1.0}.get),
    "sorted by a key": lambda x, big: x * sorted([2, 3], key=lambda n: [lose(x, big), 1][n - 2])[0],
    "sorted pairs": _sorted_in_place,
    "nlargest": lambda x, big: x * heapq.nlargest(1, [0, 1], key=[lose(x, big), 1].__getitem__)[0],
}
# Here the verdict may be `undecided`.
OTHERS = {
    "a thread": _thread,
    "a pool": _pool,
    "a thread that writes": _written(_by_a_thread),
    "a thread that writes to a tensor": _thread_in_place,
    "a memoryview": _written(_by_a_view),
    "exec": _written(_by_a_string),
    "eval": lambda x, big: eval("(x + big) - big"),
    "a class body": _class_body,
    "vectorize": lambda x, big: np.vectorize(lose)(float(x), big),
    "frompyfunc": lambda x, big: np.frompyfunc(lose, 2, 1)(_row(x), big)[0],
    "an array of objects": lambda x, big: lose(np.array([float(x)], object), big).astype(float),
    "methodcaller": lambda x, big: operator.methodcaller("value")(Lazy(x, big)),
    "a float's method": lambda x, big: float(x).__add__(big).__sub__(big),
    "statistics.median": lambda x, big: statistics.median([float(lose(x, big)), 1.0, 2.0]),
    "statistics.stdev": lambda x, big: statistics.stdev([float(lose(x, big)), 1.0]),
    "pickle": lambda x, big: pickle.loads(pickle.dumps(lose(x, big))),
    "a column": _column,
    "a table's cell": _cell,
    "a series": lambda x, big: next(iter(lose(pd.Series([float(x)]), big))),
    "str": lambda x, big: float(str(float(lose(x, big)))),
    "an f-string": lambda x, big: float(f"{lose(x, big):.17g}"),
    "percent": lambda x, big: np.float32("%r" % float(lose(x, big))),  # noqa: UP031
    "format": lambda x, big: np.array(["{}".format(lose(x, big))], float),  # noqa: UP032
    "an array of text": lambda x, big: _row(lose(x, big)).astype(str).astype(float),
    "print": _printed,
    "hex": lambda x, big: float.fromhex(float(lose(x, big)).hex()),
    "json": lambda x, big: json.loads(json.dumps([float(lose(x, big))]))[0],
    "struct": lambda x, big: struct.unpack("d", struct.pack("d", lose(x, big)))[0],
    "bytes": lambda x, big: np.frombuffer(_row(lose(x, big)).tobytes()),
    "array.array": lambda x, big: array.array("d", [lose(x, big)])[0],
    "np.save": _file(np.save, np.load),
    "np.savetxt": _file(np.savetxt, np.loadtxt),
    "torch.save": _tensor_file,
    "Decimal": lambda x, big: float(decimal.Decimal(float(lose(x, big))) + 1),
    "Fraction": lambda x, big: float(fractions.Fraction(float(lose(x, big))) * 2),
    "a ratio": lambda x, big: operator.truediv(*float(lose(x, big)).as_integer_ratio()),
    "complex": lambda x, big: (complex(float(lose(x, big)), 1) * 2).real,
    "cmath": lambda x, big: cmath.sqrt(float(lose(x, big))).real,
    "torch.tensor of a stranger": lambda x, big: torch.tensor(eval("np.array([x + big - big])")),
    "a layer's setting": lambda x, big: torch.nn.LeakyReLU(float(lose(x, big)))(-torch.ones(1)),
    "a learning rate": _learning_rate,
    "a hook": _hook,
    "a loader of floats": lambda x, big: next(iter(DataLoader([float(lose(x, big))]))),
    "a loader of arrays": lambda x, big: next(iter(DataLoader(_row(lose(x, big))))),
    "a loader of a dataset": lambda x, big: next(iter(DataLoader(Lazy(x, big), sampler=[0]))),
    "a distribution": lambda x, big: torch.distributions.Normal(float(lose(x, big)), 1.0).mean,
    "an optimizer's option": _optimized,
    "a mean of numpy's draws": lambda x, big: np.random.default_rng(0).normal(
        float(lose(x, big)), 0
    ),
    "a mean of Python's draws": lambda x, big: random.gauss(float(lose(x, big)), 0),
    "a polynomial": lambda x, big: np.poly1d([float(lose(x, big)), 0])(1),
    "a masked array": lambda x, big: np.ma.array([float(lose(x, big))]).data,
    "a record": _record,
    "a field": _field,
    "records": lambda x, big: np.array([(float(lose(x, big)), 1)], "f8,i8")["f0"],
    "ctypes": lambda x, big: ctypes.c_double(float(lose(x, big))).value,
    "a timedelta": lambda x, big: datetime.timedelta(seconds=float(lose(x, big))).total_seconds(),
    "the environment": _environment,
    "a database": _database,
    "literal_eval": lambda x, big: ast.literal_eval(repr(float(lose(x, big)))),
    "a count": lambda x, big: [*itertools.islice(itertools.count(float(x) + big, -big), 2)][1],
    "a counter": lambda x, big: collections.Counter(a=float(x), b=big, c=-big).total(),
    "dispatch by type": lambda x, big: functools.singledispatch(lose)(x, big),
    "numba": _compiled,
    "a custom function": lambda x, big: Scaling.apply(torch.tensor(_row(x)), big),
    "amid integers": lambda x, big: statistics.pvariance(
        [0] * 40 + [float(lose(x, big))] + [0] * 40
    ),
    "a division by zero": _caught(lambda value: 1 / value, ZeroDivisionError),
    "a library's error": _caught(lambda value: np.linalg.inv([[value]]), np.linalg.LinAlgError),
    "a library's assertion": _caught(
        lambda value: np.testing.assert_array_less(1, value), AssertionError
    ),
    "del": _deleted,
    "a list's count": lambda x, big: x * [float(lose(x, big)), 0.0].count(0.0),
    "filter": lambda x, big: x * len([*filter(None, [lose(x, big)])]),
    "compress": lambda x, big: x * len([*itertools.compress([1], [lose(x, big)])]),
    "odds": lambda x, big: x * random.Random(0).choices([1, 2], [float(lose(x, big)), 1e-9])[0],
    "torch's odds": lambda x, big: (
        x * int(torch.multinomial(torch.tensor(_row(1e-9, lose(x, big))), 1))
    ),
    "arange": lambda x, big: x * len(torch.arange(float(lose(x, big)))),
    "a table's choice": lambda x, big: x * pd.Series([0, float(lose(x, big))]).idxmax(),
    "equal records": lambda x, big: x * (1 + (Made(float(lose(x, big)), 0) == Made(0.0, 0))),
    "an integer from text": lambda x, big: x * int(f"{float(lose(x, big)):.0f}"),
    "a chain": lambda x, big: x * (1 < float(lose(x, big)) < 5),
    "in": lambda x, big: x * (float(lose(x, big)) in [0.0]),
    "a key": lambda x, big: x * {0.0: 2}.get(float(lose(x, big)), 3),
    "a set": lambda x, big: x * len({float(lose(x, big)), 0.0}),
    "set": lambda x, big: x * len(set(_row(lose(x, big), 0))),
    "tuples": lambda x, big: x * ((float(lose(x, big)), 0) > (1, 0)),
    "match": _matched,
    "a plateau": _plateau,
    "a redirected stream": _redirected,
    "a float's comparison": lambda x, big: x * (1 + float(lose(x, big)).__lt__(1.0)),
    "an unbound comparison": lambda x, big: x * (1 + float.__lt__(float(lose(x, big)), 1.0)),
    "peaks": lambda x, big: x * (1 + len(scipy.signal.find_peaks(_row(0, lose(x, big), 0))[0])),
    "regions": lambda x, big: x * (1 + scipy.ndimage.label(_row(lose(x, big)) > 1)[1]),
    "split": lambda x, big: np.split(np.ones(5), _row(lose(x, big)).astype(int))[1].sum(),
    "tensor_split": lambda x, big: (
        torch.ones(5).tensor_split(torch.tensor(_row(lose(x, big))).long())[1].sum()
    ),
    "a mean of torch's draws": lambda x, big: torch.empty(1).normal_(float(lose(x, big)), 0),
    "a threshold": lambda x, big: torch.threshold(torch.ones(1), float(lose(x, big)), 0.0) + 1,
    "smoothing": lambda x, big: torch.nn.functional.cross_entropy(
        torch.eye(2), torch.arange(2), label_smoothing=float(lose(x, big)) / 4
    ),
    "bisect": lambda x, big: x * bisect.bisect([1, 2], float(lose(x, big))),
    "a heap": _heap,
    "is_integer": lambda x, big: x * float(lose(x, big)).is_integer(),
    "a branch on unseen work": lambda x, big: x * bool(eval("x + big - big") > 1),
}
ROUTES = FOLLOWED | OTHERS


def verdicts(route, make, huge=HUGE):
    """Return the verdicts on a ruined value and on a sound one, each used after its journey."""

    def used(x, big):
        return route(x, big) * 3

    x = make(3.3)
    truth, sound, ruined = (float(np.ravel(used(x, big))[0]) for big in (0.0, SMALL, huge))
    assert math.isclose(sound, truth, rel_tol=1e-5) and not math.isclose(ruined, truth, rel_tol=0.1)
    audits = [tl.audit(used, x, big) for big in (huge, SMALL)]
    assert [float(np.ravel(each.value)[0]) for each in audits] == [ruined, sound]
    return audits
