"""The verdict on the collected pairs, on sound computations and on real mistakes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorlens as tl
from tensorlens.arrays import adapt, whole
from tests.cases import builders
from tests.cases.kinds import Pair

DTYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
CASES = list(builders(Pair).values())


def normal(*shape, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_collected_pairs(build, library):
    case = build()

    def placed(x):
        array = adapt(x)
        return library.array(array.read(whole(array.info.shape)))

    for a, b in ((case.a, case.b), (placed(case.b), placed(case.a))):
        result = tl.compare(a, b)
        assert result.verdict in case.verdict.split(), result.summary
        assert case.ok is None or result.ok == case.ok


def split_matmul(x, w, parts=4):
    """The same product in another order, rounded to the dtype after each part."""
    return sum(p @ q for p, q in zip(x.chunk(parts, -1), w.chunk(parts, 0), strict=True))


def long_matmul(dtype, seed):
    x, w = normal(48, 2048, seed=seed, dtype=dtype), normal(2048, 48, seed=seed + 1, dtype=dtype)
    return x @ w, split_matmul(x, w)


def rows_of_many_scales(dtype, seed):
    scales = torch.logspace(-2, 2, 64, dtype=dtype)[:, None]
    x, w = normal(64, 256, seed=seed, dtype=dtype) * scales, normal(256, 96, seed=9, dtype=dtype)
    return x @ w, split_matmul(x, w)


def softmax_tails(dtype, seed):
    return tuple((logits / 10).softmax(-1) for logits in long_matmul(dtype, seed))


def relu_near_its_corner(dtype, seed):
    return tuple(map(F.relu, long_matmul(dtype, seed)))


def residual(dtype, seed):
    x, w = normal(64, 64, seed=seed, dtype=dtype), normal(64, 8, seed=7, dtype=dtype) / 8
    target = (x.double() @ w.double()).to(dtype)
    return split_matmul(x, w, 2) - target, split_matmul(x, w, 8) - target


def residual_against_zero(dtype, seed):
    noise = residual(dtype, seed)[1]
    return noise, torch.zeros_like(noise)


def orthogonal_product(dtype, seed):
    q = torch.linalg.qr(normal(64, 64, seed=seed, dtype=torch.float64))[0].to(dtype)
    return q @ q.T, split_matmul(q, q.T)


def orthogonal_against_identity(dtype, seed):
    return orthogonal_product(dtype, seed)[1], torch.eye(64, dtype=dtype)


def layer_norm_by_hand(dtype, seed):
    x = normal(32, 256, seed=seed, dtype=dtype) + 1
    centred = x - x.mean(-1, keepdim=True)
    return F.layer_norm(x, (256,)), centred / (
        centred.square().mean(-1, keepdim=True) + 1e-5
    ).sqrt()


def normalised_by_one_sum(dtype, seed):
    x = normal(4096, seed=seed, dtype=dtype).abs()
    return x / x.sum(), x / sum(part.sum() for part in x.chunk(4))


def deep_network(dtype, seed):
    a = b = normal(64, 128, seed=seed, dtype=dtype)
    for layer in range(8):
        w = normal(128, 128, seed=100 + layer, dtype=dtype) / 8
        a, b = F.gelu(a) @ w, split_matmul(F.gelu(b), w)
    return a, b


def spectrum_of_one_tone(dtype, seed):
    tone = torch.cos(torch.arange(256, dtype=torch.float64) * (5 + seed) * torch.pi / 128)
    angles = torch.outer(*[torch.arange(256, dtype=torch.float64)] * 2) * torch.pi / 128
    tone, basis = tone.to(dtype), angles.cos().to(dtype)
    return tone @ basis, split_matmul(tone, basis)


SOUND = [
    long_matmul,
    rows_of_many_scales,
    softmax_tails,
    relu_near_its_corner,
    residual,
    residual_against_zero,
    orthogonal_product,
    orthogonal_against_identity,
    layer_norm_by_hand,
    normalised_by_one_sum,
    deep_network,
    spectrum_of_one_tone,
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("build", SOUND)
def test_sound_code_is_never_called_different(build, dtype):
    for seed in range(3):
        result = tl.compare(*build(dtype, seed))
        assert result.verdict in ("identical", "rounding", "undecided"), result.summary


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("build", [long_matmul, relu_near_its_corner, layer_norm_by_hand])
def test_plain_sound_code_is_ok(build, dtype):
    result = tl.compare(*build(dtype, 0))
    assert result.ok, result.summary


def changed(x, index, value):
    x = x.clone()
    x[index] = value
    return x


GROSS = {
    "one element": lambda x: changed(x, (3, 4), x[3, 4] + 3),
    "a lost row": lambda x: changed(x, -1, 0),
    "half a row's sign": lambda x: changed(x, (5, slice(24)), -x[5, :24]),
    "doubled": lambda x: 2 * x,
    "shifted": lambda x: x + 1,
    "relu": F.relu,
    "zeros": torch.zeros_like,
    "unrelated": lambda x: normal(*x.shape, seed=50, dtype=x.dtype),
}
SUBTLE = {
    "2% too large": lambda x: x * 1.02,
    "a small bias": lambda x: x + 0.02,
    "clipped": lambda x: x.clamp(-3, 3),
    "one element by 10%": lambda x: changed(x, x.abs() == x.abs().max(), x.abs().max() * 1.1),
    "noise of 5%": lambda x: x * (1 + 0.05 * normal(*x.shape, seed=51, dtype=x.dtype)),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", [*GROSS, *SUBTLE])
def test_a_mistake_amid_rounding_is_never_called_rounding(name, dtype):
    a, b = (side / 45 for side in long_matmul(dtype, 0))
    result = tl.compare(a, (GROSS | SUBTLE)[name](b))
    allowed = ["different"] if name in GROSS or dtype.itemsize > 2 else ["different", "undecided"]
    assert result.verdict in allowed, result.summary


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_wrong_probabilities_are_different(dtype):
    logits = normal(32, 100, dtype=dtype) * 4
    for wrong in ((logits * 2).softmax(-1), logits.softmax(0)):
        assert tl.compare(logits.softmax(-1), wrong).verdict == "different"


@pytest.mark.parametrize(
    "a, b",
    [
        ([0.5, 0.25], [0.5, 0.75]),
        ([1, 2, 3], [1, 2, 3.5]),
        ([0, 0, 0], [0, 1e-3, 0]),
        ([-1e9, 0.3, 0.7, 0.1, 0.9], [-1e9, 0.3, 0.2, 0.1, 0.9]),
        ([1e-30], [3e-30]),
    ],
)
def test_small_arrays_with_a_plain_mistake(library, a, b):
    result = tl.compare(library.array(a, "float32"), library.array(b, "float32"))
    assert result.verdict == "different", result.summary


def test_a_huge_entry_never_makes_wrong_small_ones_ok():
    a = np.float32([3e9, 1, 2, 3, 4])
    for b in ([3e9, 0, 0, 0, 0], [3e9 + 256, 5, 7, 1, 9], [3e9 + 256, 0, 0, 0, 0]):
        assert not tl.compare(a, np.float32(b)).ok


def test_a_few_values_among_zeros_set_the_scale(library):
    a = np.zeros(100_000, "float32")
    a[[11, 5003, 70_001, 99_998]] = [2.5, 3.1, 1e-3, 4.7]
    b = a.copy()
    b[70_001] += 2e-7
    assert tl.compare(library.array(a), library.array(b)).verdict == "rounding"


def test_subnormal_values_are_not_close_just_for_being_tiny():
    a = np.float32([1e-44, 3e-44, 5e-44])
    assert not tl.compare(a, a[::-1] * 3).ok


def test_overflow_on_one_side_is_unstable(library):
    wide = np.float32([7e4, 1.2345, -3.21, 17.77])
    narrow = np.float16([np.inf, 1.236, -3.21, 17.77])
    result = tl.compare(library.array(wide), library.array(narrow))
    assert (result.verdict, result.worst_index) == ("unstable", (0,))


def test_values_kept_in_a_coarser_format_are_judged_by_it():
    a, b = long_matmul(torch.float16, 0)
    assert tl.compare(a.float(), b.float()).verdict == "rounding"
    x, y = long_matmul(torch.float32, 0)
    result = tl.compare(long_matmul(torch.float64, 0)[0], y.double())
    assert (result.verdict, result.ok) == ("cast", False)
    assert "b holds only float32 values" in result.summary
    assert tl.compare(x.tolist(), y.tolist()).verdict == "rounding"


@pytest.mark.parametrize("scale", [1, 256])
def test_fixed_point_data_is_not_taken_for_a_coarser_format(scale):
    pixels = np.random.default_rng(0).integers(100, 250, 1000).astype("float32")
    other = pixels + (np.arange(1000) % 3 == 0)
    assert not tl.compare(pixels / scale, other / scale).ok


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda x: x * 0.125, "b is a times 0.125 throughout"),
        (lambda x: x * 1.001, "b is a times 1.001 throughout"),
        (lambda x: -x, "b is a times -1 throughout"),
        (lambda x: x / 255, "b is a times 0.00392157"),
        (lambda x: x - 0.5, "b is a minus 0.5 throughout"),
        (lambda x: x + 100, "b is a plus 100 throughout"),
    ],
)
def test_a_common_factor_or_offset_is_named(library, change, words):
    x = normal(500).numpy()
    result = tl.compare(library.array(x), library.array(change(x)))
    assert result.verdict == "different"
    assert words in result.summary


def test_trends_of_integers_and_complex_numbers(library):
    labels = np.arange(50) % 7
    assert "a plus 1 throughout." in str(
        tl.compare(library.array(labels), library.array(labels + 1))
    )
    z = (normal(50) + 1j * normal(50, seed=1)).numpy()
    assert "complex conjugate" in str(tl.compare(library.array(z), library.array(z.conj())))
    assert "times (0+1j)" in str(tl.compare(library.array(z), library.array(z * 1j)))


def test_a_factor_is_claimed_only_if_every_element_has_it():
    a = normal(100_000)
    result = tl.compare(a, changed(2 * a, 77_777, 2.01 * a[77_777]))
    assert result.verdict == "different"
    assert "times" not in result.summary


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo().min])
@pytest.mark.parametrize("share", [0.3, 0.9, 0.999])
def test_a_mask_value_does_not_hide_the_data(library, fill, share):
    x = normal(100, 100)
    masked = normal(10_000, seed=1).argsort().reshape(100, 100) < share * 10_000
    a, b = (library.array(side.masked_fill(masked, fill).numpy()) for side in (x, x.square()))
    assert tl.compare(a, b).verdict == "different"


def test_a_wrong_column_of_small_values_is_not_ok():
    a = normal(100, 100) * torch.tensor([1e8] * 70 + [1] * 30)
    assert not tl.compare(a, changed(a, (..., 80), 1)).ok


def test_one_value_near_zero_is_rounding_however_many_ulps_it_is_off(library):
    a = changed(normal(1000), 17, 1e-12).numpy()
    result = tl.compare(library.array(a), library.array(np.where(a == a[17], -a, a)))
    assert result.verdict == "rounding"
    assert result.max_ulps > 10**9


def test_what_ought_to_be_zero_is_undecided():
    x = normal(200, 200)
    centred, tone = x - x.mean(0), np.sin(np.arange(256) * np.pi / 8)
    for a, b in [
        (centred.mean(0), centred.numpy().mean(0)),
        (centred.mean(0), torch.zeros(200)),
        (np.sin(np.arange(5) * np.pi), np.zeros(5)),
        (np.fft.fft(tone), np.fft.fft(tone + 1e-17 * x.numpy().ravel()[:256])),
        (0.1 + 0.2 - 0.3, 0.0),
    ]:
        result = tl.compare(a, b)
        assert result.verdict == "undecided", result.summary
        assert "compare_runs" in result.summary


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_a_hidden_step_in_lower_precision_is_undecided(dtype):
    x = normal(200, 200)
    lowered = x.to(dtype).float()
    assert tl.compare(x @ x, lowered @ lowered).verdict == "undecided"


def test_an_input_that_fits_a_coarser_format_is_not_a_cast():
    x = normal(256).double()
    assert tl.compare(x, torch.fft.ifft(torch.fft.fft(x))).verdict == "rounding"


def test_counts_held_in_floats_are_not_rounded():
    assert not tl.compare(np.float32([100_000, 5, 7]), np.float32([100_001, 5, 7])).ok


def test_advice_fits_what_was_found():
    huge, x = np.finfo("float64").max, normal(4, 5).numpy()
    assert "dtype" not in tl.compare([huge, 1.0], [np.inf, 1.0]).summary
    assert "reshape" not in tl.compare(x, x[::-1]).summary
    assert "overflow" not in tl.compare(x, np.ma.masked_less(x, 0)).summary
