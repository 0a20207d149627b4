import json
import subprocess
import sys
import weakref
from collections import OrderedDict, UserDict
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch

import tensorlens as tl
from tensorlens.arrays import Array
from tensorlens.hosts import session
from tensorlens.hosts.panel import listing, pins, subjects
from tests.hosts.panel.asking import ask, listed, opened, reply_to, variable


@pytest.fixture(autouse=True)
def no_pins(monkeypatch):
    monkeypatch.setattr(pins, "_pins", {})


def pinned(shell, x):
    shell.user_ns["x"] = x
    return pins.pinned(ask("pin", path=["x"])["key"])


def test_the_extension_has_the_version_of_the_library():
    package = json.loads(Path(__file__).parents[3].joinpath("package.json").read_text())
    assert package["version"] == tl.__version__


def test_a_row_has_the_facts_and_no_value_is_read(shell, library, monkeypatch):
    shell.user_ns["x"] = x = library.array(np.ones((2, 3)), "float32").T
    monkeypatch.setattr(Array, "block", lambda *_: pytest.fail("a value was read"))
    row = listed()["x"]
    facts = [row[key] for key in ("library", "dtype", "shape", "device", "bytes", "strides")]
    assert facts == [library.name, "float32", "(3, 2)", library.device, 24, "(4, 12)"]
    address = tl.inspect(x).data_ptr
    assert row["address"] == (address and hex(address))


def test_containers_unfold_and_sharing_is_exact(shell):
    shell.run(
        "import numpy as np, torch\n"
        "a = np.arange(6.0)\n"
        "d = {'even': a[::2], 1: [None, (torch.from_numpy(a)[1::2],)], 'words': ['x']}\n"
        "d['itself'] = d\n"
        "net = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(1, 1, bias=False))\n"
        "del a"
    )
    rows = listed()
    assert list(rows) == "d d['even'] d[1] d[1][1] d[1][1][0] net net[1] net[1].weight".split()
    assert rows["d['even']"]["shares"] == []
    shell.run("same = d['even'][1:]")
    assert listed()["d['even']"]["shares"] == ["same"]


def test_none_of_the_users_code_runs(shell):
    shell.run(
        "import numpy as np\n"
        "calls = []\n"
        "def spy(self, *_): calls.append(type(self))\n"
        "names = '__repr__ __len__ __iter__ __getitem__ __getattr__ __array__'.split()\n"
        "methods = dict.fromkeys(names, spy)\n"
        "names = '__class__ shape dtype flags base _mask'.split()\n"
        "members = methods | dict.fromkeys(names, property(spy))\n"
        "thing, mapping, pair, sub = (type('Spy', (kind,), members)"
        " for kind in (object, dict, tuple, np.ndarray))\n"
        "own = sub((3,))\n"
        "spies = [thing(), mapping(a=np.ones(1)), pair([np.ones(1)]), np.ndarray.view(own)]\n"
        "spies.append(type('Spy', (list,), members)([np.ones(1)]))\n"
        "keyed = {thing(): np.ones(1)}\n"
        "calls.clear()"
    )
    tl.track(lambda: np.ones(1).astype("float32"))()  # so that histories are looked up too
    inner = ["[1]", "[1]['a']", "[2]", "[2][0]", "[3]", "[4]", "[4][0]"]
    assert list(listed()) == ["own", "spies", *(f"spies{steps}" for steps in inner)]
    assert shell.user_ns["calls"] == []
    shell.run("own = mapping()\ncalls.clear()")
    assert "no longer" in reply_to("open", subject={"operands": [variable("own")]})["message"]
    assert shell.user_ns["calls"] == []


@pytest.mark.parametrize("base", [dict, OrderedDict, UserDict])
def test_a_subclass_of_a_dict_unfolds_and_opens(shell, base):
    shell.user_ns["out"] = type("Output", (base,), {})(logits=np.ones((2, 3)), loss=None)
    assert list(listed()) == ["out", "out['logits']"]
    assert opened(variable("out", "['logits']"))["view"]["shape"] == [2, 3]
    pin = {"name": "pin", "pin": ask("pin", path=["out"])["key"]}
    assert opened(pin, variable("out"))["view"]["verdict"] == "identical"


def test_listing_imports_no_library_that_the_user_has_not():
    code = (
        "import sys\n"
        "from tensorlens.hosts.panel.channel import answer\n"
        "question = {'type': 'request', 'id': '1', 'method': 'list', 'params': {}}\n"
        "assert answer(question)['value']['rows'] == [] and 'numpy' not in sys.modules\n"
        "import numpy; x = numpy.ones(1)\n"
        "assert answer(question)['value']['rows'][0]['step'] == 'x'\n"
        "assert not {'torch', 'scipy', 'pandas', 'dask', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_is_too_much_for_a_quick_look_is_marked(shell, monkeypatch):
    shell.user_ns["many"] = [np.ones(1)] * (session.REACH + 1)
    shell.user_ns["half_built"] = [torch.nn.Linear.__new__(torch.nn.Linear), np.ones(1)]
    base = np.ones(1000)
    shell.user_ns["crossing"] = [base[i :: 100 + i][:2] for i in range(10)]
    monkeypatch.setattr(listing, "SHARING_TIME", -1)
    rows = listed()
    assert rows["many"]["partial"] and rows["half_built"]["partial"]
    assert rows["crossing[0]"]["mayShare"] and "mayShare" not in rows["many[0]"]


def test_each_listed_name_opens_its_own_array(shell):
    keys = [1, "1", (1,), "\ud800", float("nan"), float("nan")]
    shell.user_ns["\ud800"] = {key: np.ones(at + 1) for at, key in enumerate(keys)}
    _, *rows = listed().values()
    views = [opened(variable(*row["path"]))["view"] for row in rows]
    assert [view["shape"] for view in views] == [[1], [2], [3], [4], [5], [6]]


def test_a_deleted_variable_is_freed_at_once(shell):
    shell.run("import numpy as np\nx, y = np.ones(3), np.ones(3)")
    shell.user_ns["alive"] = weakref.ref(shell.user_ns["x"])
    listed(), opened(), opened(variable("x")), opened(variable("x"), variable("y"))
    ask("pin", path=["x"])
    shell.run("del x\nassert alive() is None")


def test_a_verdict_is_never_mixed_with_later_values(shell):
    shell.run("import numpy as np\na, b = np.ones(3), np.ones(3)")
    operands = [variable("a"), variable("b")]
    subject = {"operands": operands, "stamp": opened(*operands)["stamp"]}
    shell.run("unrelated = 1")
    assert ask("view", subject)["verdict"] == "identical"
    shell.run("a[0] = 2")
    assert reply_to("view", subject)["type"] == "gone"


def test_a_change_that_the_summary_would_miss_ends_a_verdict(shell):
    shell.run("import numpy as np\na, b = np.ones(3), np.array([1.0, 2.0, 9.0])")
    operands, (a, b) = [variable("a"), variable("b")], map(shell.user_ns.get, "ab")
    subject = {"operands": operands, "stamp": opened(*operands)["stamp"]}
    before = tl.compare(a, b).summary
    shell.run("b[1] = 3")
    assert tl.compare(a, b).summary == before
    assert reply_to("view", subject)["type"] == "gone"


def test_a_long_comparison_runs_only_when_asked_for(shell, monkeypatch):
    shell.run("import numpy as np\na = {'w': np.ones(3), 'v': np.ones(4)}\nb = dict(a)")
    monkeypatch.setattr(subjects, "UNASKED_VALUES", 6)
    subject = {"operands": [variable("a"), variable("b")]}
    assert ask("open", subject=subject) == {"offer": 7}
    subject["stamp"] = ask("open", subject=subject, agreed=True)["stamp"]
    assert ask("view", subject)["verdict"] == "identical"
    shell.run("unrelated = 1")
    assert reply_to("view", subject)["type"] == "gone"


def test_an_interrupted_request_is_answered(shell, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    shell.user_ns.update(a=np.ones(1), b=np.ones(1))
    monkeypatch.setattr("tensorlens.results.comparison.items.compare", interrupt)
    reply = reply_to("open", subject={"operands": [variable("a"), variable("b")]})
    assert "interrupted" in reply["message"]


def test_lineage_is_shown_once_recorded(shell):
    shell.run("import numpy as np\nx = np.linspace(0, 1, 7)\nuntracked = x.astype('float32')")
    ask("track", on=True)
    shell.run("y = x.astype('float32')")
    rows = listed()
    assert ask("list")["tracking"] and "lineage" not in rows["untracked"]
    assert rows["y"]["lineage"]["label"] == "float64 → float32" and rows["y"]["lineage"]["lossy"]
    ask("track", on=False)
    assert not ask("list")["tracking"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int64", "bool"])
def test_a_pin_has_the_bits_and_no_later_change(shell, library, dtype):
    values = library.array(np.arange(6).reshape(2, 3), dtype)
    before = library.array(np.arange(6).reshape(2, 3), dtype)
    copy = pinned(shell, values.T)
    values[...] = 0
    assert copy.raw.dtype.name == dtype
    assert tl.compare(copy, before.T).verdict == "identical"


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.float32(-0.0),
        lambda: np.ones((0, 2)),
        lambda: np.arange(3).astype(">i4"),
        lambda: np.array(["a", "bc"]),
        lambda: np.ma.masked_less(np.arange(3.0), 1),
        lambda: scipy.sparse.eye(10**6, format="csr"),
        lambda: torch.eye(3).to_sparse(),
        lambda: torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)),
        lambda: {"w": np.ones(2), "rate": 0.1, "name": "run", "other": object(), "l": [[1, 2]]},
    ],
)
def test_a_fresh_pin_is_identical_to_its_variable(shell, make):
    x = make()
    assert tl.compare(pinned(shell, x), x).verdict == "identical"


def test_a_pin_goes_by_the_library_of_its_variable(shell):
    x = torch.ones(2)
    copy = pinned(shell, x)
    comparison = tl.compare(copy, x)
    assert "numpy" not in comparison.summary
    assert tl.inspect(copy).library == comparison._child("a").library == "torch"


def test_a_pin_that_would_mislead_or_not_fit_is_refused(shell, monkeypatch):
    shell.user_ns.update(things=np.array([[], 1], object), meta=torch.ones(1, device="meta"))
    assert "holds Python objects" in reply_to("pin", path=["things"])["message"]
    assert "no values" in reply_to("pin", path=["meta"])["message"]
    monkeypatch.setattr(pins, "MAX_BYTES", 100)
    shell.user_ns["x"] = np.ones(10)
    key = ask("pin", path=["x"])["key"]
    assert "takes 80 bytes, and pins have 20 bytes left" in reply_to("pin", path=["x"])["message"]
    ask("unpin", key=key)
    assert ask("pin", path=["x"])["bytes"] == 80


def test_a_dask_array_is_computed_for_a_pin_and_not_for_the_list(shell):
    dask = pytest.importorskip("dask.array")
    calls = []
    lazy = dask.ones(4, chunks=2).map_blocks(lambda x: calls.append(1) or x, meta=np.ones(0))
    shell.user_ns["x"] = lazy
    assert listed()["x"]["shape"] == "(4,)"
    assert calls == []
    assert pinned(shell, lazy).raw.tolist() == [1, 1, 1, 1]


def test_gradients_and_an_optimizers_state_are_listed_by_their_weights(shell):
    shell.run(
        "import torch\n"
        "w, m = torch.ones(2, requires_grad=True), torch.nn.Linear(2, 1, bias=False)\n"
        "opt = torch.optim.SGD(m.parameters(), 0.1, momentum=0.9)\n"
        "loss = m(3 * w).sum(); loss.backward(); opt.step()"
    )
    rows = listed()
    state = "opt.state[m.weight]['momentum_buffer']"
    arrays = [name for name, row in rows.items() if "dtype" in row]
    assert arrays == ["w", "w.grad", "m.weight", "m.weight.grad", state, "loss"]
    for name in arrays:  # each name is the Python that leads to it
        address = opened(variable(*rows[name]["path"]))["view"]["address"]
        assert address == rows[name]["address"] == hex(eval(name, shell.user_ns).data_ptr())
    assert opened(variable("opt"))["view"]["total"] == 1


def test_a_dataframe_is_listed_by_column_and_pinned_with_its_labels(shell):
    shell.run(
        "import numpy as np, pandas as pd\n"
        "a = np.array([0.5, 2.0]); s = pd.Series(a, copy=False)\n"
        "df = pd.DataFrame({'id': pd.array([1, None], 'Int64'), 'price': [0.1, 3.0]})"
    )
    rows = listed()
    assert [rows[f"df[{x!r}]"]["dtype"] for x in ("id", "price")] == ["Int64", "float64"]
    assert rows["s"]["shares"] == ["a"]
    assert opened(variable("df", "['price']"))["view"]["stats"]["min"] == "0.1"
    pin = {"name": "pin", "pin": ask("pin", path=["df"])["key"]}
    shell.run("df.loc[0, 'price'] = 9")
    assert opened(pin, variable("df"))["view"]["items"][0]["path"] == "price"


def test_a_dropped_pin_can_be_brought_back_until_the_next_cell(shell):
    alive = weakref.ref(pinned(shell, np.ones(3)))
    (row,) = ask("list")["pins"]
    ask("unpin", key=row["key"])
    assert ask("list")["dropped"] == [row] and not ask("list")["pins"]
    ask("restore")
    assert ask("list")["pins"] == [row]
    ask("unpin", key=row["key"])
    shell.run("pass")
    assert alive() is None
