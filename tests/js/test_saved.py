"""What a page works out with no kernel: against exact arithmetic, and the kernel's answers."""

import base64
import math
import statistics
from decimal import Context, Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch

import tensorlens as tl
from tensorlens.analysis.inspection.fit import FLOATS, Fit
from tests.asking import ask, everything
from tests.casts import by_casting
from tests.pages import data_of
from tests.patterns import NARROW, patterns
from tests.zoo import UNSAFE_TO_READ, ZOO


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def with_specials(x):
    x[1, 2, 3], x[0, 9, 9], x[0, 20, 5], x[2, 0, 0] = np.nan, np.inf, -np.inf, np.nan
    return x


ARRAYS = {
    "float32": lambda: with_specials(normal(3, 40, 50).astype("float32")),
    "float16, one sign": lambda: np.exp(normal(3, 40, 50)).astype("float16"),
    "bfloat16": lambda: torch.from_numpy(normal(3, 50, 40)).bfloat16().mT,
    "float8": lambda: normal(3, 40, 50).astype(ml_dtypes.float8_e4m3fn),
    "the whole range of float64": lambda: np.tanh(normal(3, 40, 50)) * 1.7e308,
    "last bits of float64": lambda: 1 + (normal(3, 40, 50) > 2) * 2.0**-52,
    "last bits of longdouble": lambda: 1 + (normal(3, 40, 50) > 2) * np.finfo("g").eps,
    "longdouble": lambda: with_specials(normal(3, 40, 50) * (np.finfo("g").max / 8)),
    "last bits of int64": lambda: 2**62 + (3 * normal(3, 40, 50)).astype("int64"),
    "uint64": lambda: np.uint64(2**64 - 1) - np.abs(9 * normal(3, 40, 50)).astype("uint64"),
    "int8": lambda: (30 * normal(3, 40, 50)).astype("int8"),
    "bool": lambda: normal(3, 40, 50) > 2,
    "big-endian": lambda: normal(3, 40, 50).astype(">f4"),
    "complex": lambda: with_specials((3 + 4j) * np.round(9 * normal(3, 40, 50))).astype("F"),
    "masked": lambda: np.ma.masked_greater(normal(3, 40, 50), 0.3),
    "broadcast": lambda: np.broadcast_to(normal(3, 1, 50), (3, 40, 50)),
    "sparse": lambda: torch.from_numpy(normal(3, 40, 50).clip(2) - 2).to_sparse(),
}
BOXES = [
    (everything((3, 40, 50)), [1, 2], [7, 9]),
    ([[1, 1, 1], [39, 20, -2], [3, 9, 5]], [2, 1], [160, 380]),
    ([[0, 3, 1], [5, 1, 1], [49, 50, -1]], [None, 2], [1, 8]),
]


def page_answers(probe, result, requests, **options):
    return probe("page", page=data_of(result.to_html(**options)), requests=requests)


def levels_of(picture):
    return np.frombuffer(base64.b64decode(picture.pop("levels")), "uint8").astype(int)


@pytest.mark.parametrize("name", ARRAYS)
def test_a_page_draws_the_heatmaps_that_the_kernel_draws(probe, name):
    result = tl.inspect(ARRAYS[name]())
    is_float = result._view()["format"]["encoding"] is not None
    asked = [
        {"ranges": ranges, "axes": axes, "size": size, "log": log}
        for ranges, axes, size in BOXES
        for log in ([False, True] if is_float else [False])
    ]
    for params, found in zip(
        asked, page_answers(probe, result, [["heatmap", p] for p in asked]), strict=True
    ):
        expected = ask(result, "heatmap", **params)
        ours, theirs = levels_of(found), levels_of(expected)
        assert found == expected | {"typical": pytest.approx(expected["typical"], abs=1e-3)}
        assert ((ours > 250) == (theirs > 250)).all() and (ours == theirs)[ours > 250].all()
        assert (abs(ours - theirs) <= 1).mean() > 0.97  # a cell's two extremes can tie


@pytest.mark.parametrize("highest", [True, False])
def test_a_page_and_the_kernel_find_the_extreme_of_a_box(probe, highest):
    x = np.random.default_rng(1).normal(size=(5, 9000, 2))
    x[3, 8000, 0] = np.nan
    result = tl.inspect(x)
    for last, log in [(0, False), (1, False), (1, True)]:
        params = {
            "ranges": [[4, 5, -1], [0, 9000, 1], [last, 1, 1]],
            "highest": highest,
            "log": log,
        }
        plane = abs(x[..., last]) if log else x[..., last]
        at = np.unravel_index(plane.argmax() if highest else plane.argmin(), plane.shape)
        assert ask(result, "extreme", **params) == {"index": [*at, last]}
        assert page_answers(probe, result, [["extreme", params]]) == [{"index": [*at, last]}]


@pytest.mark.parametrize("name", ARRAYS)
def test_a_page_copies_a_block_that_reads_back_to_the_same_bits(probe, name):
    x = ARRAYS[name]()
    ranges = [[1, 1, 1], [4, 3, -1], [0, 4, 3]]
    (found,) = page_answers(probe, tl.inspect(x), [["copy", {"ranges": ranges, "keep": [1, 2]}]])
    copy = tl.inspect(eval(found["code"], {"np": np, "torch": torch, "ml_dtypes": ml_dtypes}))
    assert copy.shape == (3, 4)
    for i, j in np.ndindex(3, 4):
        expected = tl.inspect(x).text((1, 4 - i, 3 * j), notation="bits")
        assert copy.text((i, j), notation="bits") == expected


def test_a_page_holds_every_zoo_entry_bit_for_bit(probe):
    for name in sorted(set(ZOO) - UNSAFE_TO_READ):
        result = tl.inspect(ZOO[name]())
        if result._view()["empty"] or math.prod(result.shape) > 10**6:
            continue
        last = {"ranges": [[n - min(n, 5), min(n, 5), 1] for n in result.shape]}
        (found,) = page_answers(probe, result, [["window", last]])
        expected = ask(result, "window", **last)
        assert {key: found[key] for key in expected} == expected, name


def test_a_page_goes_from_one_nan_to_the_next_and_starts_over(probe):
    x = with_specials(normal(3, 40, 50))
    afters = [None, [1, 2, 3], [2, 0, 0]]
    requests = [["locate", {"what": "nan", "after": after}] for after in afters]
    requests.append(["locate", {"what": "max", "after": [1, 1, 1]}])
    largest = np.unravel_index(np.where(np.isfinite(x), x, 0).argmax(), x.shape)
    found = [answer["index"] for answer in page_answers(probe, tl.inspect(x), requests)]
    assert found == [[1, 2, 3], [2, 0, 0], [1, 2, 3], list(largest)]


def noisy(x, size):
    return (x * (1 + size * normal(*x.shape, seed=1))).astype(x.dtype)


PAIRS = {
    "float32": lambda x: (x.astype("f"), noisy(x.astype("f"), 1e-6)),
    "far apart": lambda x: (x, normal(*x.shape, seed=2)),
    "a cast": lambda x: (x, x.astype("e")),
    "int64": lambda x: (2**62 + (99 * x).astype("int64"), np.full(x.shape, 2**62)),
    "sparse": lambda x: tuple(scipy.sparse.csr_array(y * (x > 1)) for y in (x, noisy(x, 1e-12))),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_page_finds_the_worst_pair_of_a_cell_and_measures_it(probe, name):
    a, b = PAIRS[name](normal(600, 500))
    result = tl.compare(a, b)
    tall, wide = result._view()["heatmap"]["cell"]
    boxes = [[[i * tall, (i + 1) * tall], [i * wide, (i + 1) * wide]] for i in range(20)]
    answers = page_answers(probe, result, [["cell", {"box": box}] for box in boxes])
    assert sum("element" in found for found in answers) > 15
    for box, found in zip(boxes, answers, strict=True):
        expected = ask(result, "cell", box=box)
        if "note" in expected:
            assert found == expected
            continue
        found, expected = found["element"], expected["element"]
        x, y = (Fraction(side[tuple(found["index"])].item()) for side in (a, b))
        assert [Fraction(text) for text in found["exact"]] == [x, y]
        assert float(found["gap"]) == pytest.approx(abs(x - y), rel=0.006)
        if name == "int64":  # where gaps tie
            assert found["gap"] == expected["gap"]
        else:
            assert found == expected


def close_pairs():
    """Yield a, b and a reference, whose texts carry, tie, change notation or leave the range."""
    marks = [0.1, 1, 9.9999999, 1e-4, 1e-5, 0.03125, 1000.5, 1e16, 1.1e-7, 1e-44, 3e-322, 1e307]
    for first, second in ["ff", "dd", "df", "fe", ("f", "bfloat16"), ("float8_e5m2", "e")]:
        for seed, size in enumerate([1e-15, 2e-7, 1e-3, 0.5]):
            for x in [*np.reshape(marks, (4, 3)), normal(30, seed=seed) * 100.0**seed]:
                a, b = x.astype(first), noisy(x, size).astype(second)
                is_finite = np.isfinite(a.astype("d") - b.astype("d"))
                yield a[is_finite], b[is_finite], -x[is_finite]
    for gaps in [[0.03125, 0.5625, 100.5], [1125, 1135, 1e9], [-1, -2, 2.0**-23]]:
        yield np.ones(3, "f"), 1 + np.array(gaps), np.array([np.nan, np.inf, -0.0], "e")


def test_a_page_writes_the_worst_elements_as_the_kernel_does(probe):
    with np.errstate(all="ignore"):
        a, b, reference = zip(*close_pairs(), strict=True)
    result = tl.compare(a, b, reference=reference)
    keys = [key for key, item in result.items.items() if item.mismatched]
    page = data_of(result.to_html())
    assert not any("worst" in page["results"][0]["children"][key]["view"] for key in keys)
    requests = [["view", {}, {"path": path}] for path in [[], *([key] for key in keys)]]
    root, *views = probe("page", page=page, requests=requests)
    assert root["opened"]["worst"] == result._view()["opened"]["worst"]
    for key, found in zip(keys, views, strict=True):
        assert found["worst"] == result.items[key]._view()["worst"], key
        for row in found["worst"]:
            x, y = (Fraction(float(side[int(key)][row["index"][0]])) for side in (a, b))
            assert [Fraction(text) for text in row["exact"][:2]] == [x, y]
            assert row["gap"] in (f"{float(abs(x - y)):.3g}", str(abs(x - y)))


def test_a_nan_on_one_side_is_the_worst_of_its_cell(probe):
    a = normal(4000)
    b = a * 1.5
    a[1] = b[1] = b[5] = np.nan
    (found,) = page_answers(probe, tl.compare(a, b), [["cell", {"box": [[0, 8]]}]])
    assert found["element"]["index"] == [5] and found["element"]["values"][1] == "nan"


def test_a_page_compares_complex_values_part_by_part(probe):
    a, b = np.array([complex(np.inf, 1), 5]), np.array([complex(np.inf, 1 + 2e-16), 6])
    (found,) = page_answers(probe, tl.compare(a, b), [["cell", {"box": [[0, 2]]}]])
    assert found["element"]["index"] == [1]


def edge_cases(dtype):
    """Values at which a cast to any format starts to round, to overflow or to flush."""
    found = [127, 128, 255, 256, 2049, 65519, 65520, 2**24 + 1, 2**31, 0.5, 0]
    for info in (ml_dtypes.finfo(name) for name in FLOATS[1:]):
        top, least = float(info.max), float(info.smallest_subnormal)
        found += [top, top + 2.0 ** (info.maxexp - info.nmant - 2), least / 2]
    x = np.array([*found, *(-x for x in found)], "float64").astype(dtype)
    return np.concatenate([x, *(np.nextafter(x, end) for end in (x - x, x + x))])


def whole_numbers(dtype):
    info = ml_dtypes.iinfo(dtype)
    near = [s * (2**k + d) for k in range(65) for d in (-1, 0, 1) for s in (1, -1)]
    near += [464, 465, 61439, 61440, 65519, 65520]
    held = [n for n in near if info.min <= n <= info.max]
    return np.array(held, "int64" if info.min else "uint64").astype(dtype)


def surveyed():
    """Yield awkward arrays of every dtype whose histograms, casts and extremes a page finds."""
    for name in [*NARROW, "float32", "float64"]:
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        if name == "float8_e8m0fnu":
            continue
        yield np.concatenate([patterns(name, 256), edge_cases(dtype)])
        yield normal(9, 7).astype(dtype).T
        yield np.array([0, 1, 1, 3, 7], f"u{dtype.itemsize}").view(dtype)  # subnormal
    for name in ["int4", "uint4", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]:
        yield whole_numbers(np.dtype(getattr(ml_dtypes, name, name)))
    for values in [[-0.0, 0.0], [-1, -0.0], [np.nan, np.inf], [3, 3], [1.7e308, -1.6e308], 0.1]:
        yield np.array(values, "float64")
    yield from (np.arange(-3, n, dtype="int16") for n in (60, 61, 62, 126))
    yield from (1 + np.arange(n, dtype=">f4") * 2**-23 for n in (64, 65, 66))
    yield np.array([0, 2, 1], "uint8").view(bool)
    yield np.ma.masked_greater(with_specials(normal(3, 21, 10)), 0.3)
    yield np.ma.masked_all(3)


WIDE = {"float64", "int32", "uint32", "int64", "uint64"}
SURVEY = [
    *(["histogram", {"by_exponent": each}] for each in (False, True)),
    ["fit", {}],
    *(["locate", {"what": what, "after": None}] for what in ("min", "max", "nan", "inf")),
]


def check_bars(bars, values, read):
    """Each label is a claim, which is tried on every value."""
    for bar in bars:
        ends = [read(word) for word in bar["label"].split() if word[-1].isdigit()]
        is_open = "<" in bar["label"]
        inside = [x for x in values if ends[0] <= x <= ends[-1] and not (is_open and x == ends[1])]
        assert bar["count"] == len(inside), bar
    assert sum(bar["count"] for bar in bars) == len(values)


def check_survey(x, linear, by_exponent, fit, *places):
    plain = np.ma.getdata(x)
    is_float = "float" in plain.dtype.name
    numbers = plain.astype("float64" if is_float else object).ravel().tolist()
    held = {i: n for i, n in enumerate(numbers) if not np.ma.getmaskarray(x).flat[i]}
    finite = {i: n for i, n in held.items() if math.isfinite(n)}

    def read(word):
        if word.startswith("2^"):
            return Fraction(2) ** int(word[2:])
        return float(np.array(float(word)).astype(plain.dtype)) if is_float else int(word)

    check_bars(linear["bars"], list(finite.values()), read)
    check_bars(by_exponent["bars"], list(map(abs, finite.values())), read)
    firsts = [
        min(finite, key=finite.get, default=None),
        max(finite, key=finite.get, default=None),
        next((i for i, n in held.items() if math.isnan(n)), None),
        next((i for i, n in held.items() if math.isinf(n)), None),
    ]
    indices = [None if i is None else list(np.unravel_index(i, x.shape)) for i in firsts]
    assert [place["index"] for place in places] == indices
    assert fit["total"] == len(held)
    if is_float and plain.itemsize <= 4:  # which numpy's casts round only once
        for row in fit["fits"]:
            assert Fit(**row) == by_casting(plain.ravel()[list(held)], row["dtype"])


def test_a_page_surveys_a_small_array_as_the_kernel_and_brute_force_do(probe):
    with np.errstate(all="ignore"):
        arrays = {str(i): x for i, x in enumerate(surveyed())}
        result = tl.inspect(arrays)
        page = data_of(result.to_html())
        assert not any(child["answers"] for child in page["results"][0]["children"].values())
        requests = [[*request, {"path": [key]}] for key in arrays for request in SURVEY]
        answers = iter(probe("page", page=page, requests=requests))
        for key, x in arrays.items():
            found = [next(answers) for _ in SURVEY]
            assert found == [ask(result.items[key], m, **params) for m, params in SURVEY], x
            check_survey(x, *found)


def with_statistics():
    """Yield the short arrays above, and some whose digits lie at a tie or another edge."""
    yield from (x for x in surveyed() if x.dtype.name not in WIDE)
    for values in [[-0.0, 0.0] * 40, [-0.0, -1], [0.0, -0.0, 1], [999, 1001], [9999, 10001]]:
        yield from (np.array(values, dtype) for dtype in ("float32", "float16"))
    for x in [1.015625, 1.046875, 1234565, 1234575, 200_000, 1000001, 999999.5, 0.1, 3e38]:
        yield from (np.array([sign * x, x, x, sign * x] * 7, "float32") for sign in (-1, 0))
    for seed in range(40):
        yield (10.0 ** (seed - 20) * (1 + normal(99, seed=seed) / 1.5**seed)).astype("float32")


def check_statistics(x, stats):
    values = np.ma.compressed(x).astype("float64").tolist()
    finite = [Fraction(n) for n in values if math.isfinite(n)]
    assert int(stats.get("nan", 0)) + int(stats.get("inf", 0)) == len(values) - len(finite)
    assert int(stats.get("zero", 0)) == finite.count(0)
    if len(set(finite)) > 1:
        for name, exact in [("mean", statistics.mean(finite)), ("std", statistics.pstdev(finite))]:
            shown = Decimal(stats[name].removeprefix("≈ ")).normalize()
            digits = max(len(shown.as_tuple().digits), 6)
            assert shown == Context(digits).create_decimal(float(exact)), (name, x)


def test_a_page_has_the_statistics_of_the_kernel_and_of_exact_arithmetic(probe):
    with np.errstate(all="ignore"):
        arrays = {str(i): x for i, x in enumerate(with_statistics())}
        result = tl.inspect(arrays)
        page = data_of(result.to_html())
        assert not any(x["view"]["stats"] for x in page["results"][0]["children"].values())
        answers = probe("page", page=page, requests=[["stats", {}, {"path": [k]}] for k in arrays])
        for (key, x), found in zip(arrays.items(), answers, strict=True):
            assert found["stats"] == result.items[key]._view()["stats"], x
            check_statistics(x, found["stats"])


@pytest.mark.parametrize("name", ["longdouble", "complex", "broadcast", "sparse"])
def test_a_page_has_the_kernels_survey_of_what_it_cannot_go_through(probe, name):
    result = tl.inspect(ARRAYS[name]())
    assert page_answers(probe, result, SURVEY) == [ask(result, m, **params) for m, params in SURVEY]
