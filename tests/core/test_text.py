import json
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tensorlens.core import digits
from tensorlens.core.formats import bits_of, float_format
from tensorlens.core.text import json_number, text
from tests.patterns import NARROW, patterns


def exact_value(x):
    return Fraction(*(x if isinstance(x, np.longdouble) else float(x)).as_integer_ratio())


def significant_digits(written):
    return len(Decimal(written).normalize(Context(prec=99)).as_tuple().digits)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_notation_of_a_narrow_float_stands_for_its_value(dtype):
    values = patterns(dtype, limit=3000)
    saturates = dtype.startswith(("float4", "float6"))  # they clip any overflow to their maximum
    with np.errstate(all="ignore"):
        for x, wide in zip(values, values.astype("float64").tolist(), strict=True):
            written = text(x)
            assert int(text(x, "bits"), 2) == int.from_bytes(x.tobytes(), "little")
            if not np.isfinite(wide):
                assert written == text(x, "exact") == text(x, "hex") == str(wide)
                continue
            assert Decimal(text(x, "exact")) == Decimal(wide)
            assert float.fromhex(text(x, "hex")) == wide
            assert np.array(float(written)).astype(values.dtype).tobytes() == x.tobytes()
            if (count := significant_digits(written)) > 1:
                for rounding in (ROUND_FLOOR, ROUND_CEILING):
                    shorter = Context(count - 1, rounding).create_decimal(wide)
                    read = float(np.array(float(shorter)).astype(values.dtype))
                    assert read != wide or (saturates and abs(shorter) > abs(wide))


@given(st.floats())
@example(5e-324)
@example(1e23)
@example(1.7976931348623157e308)
@example(2.0**-1022)
def test_float64_is_written_as_python_writes_it(x):
    assert text(x) == repr(x)
    assert text(x, "hex") == x.hex()


@pytest.mark.parametrize("dtype", ["float16", "float32", "longdouble"])
def test_shortest_digits_agree_with_numpys_dragon4(dtype):
    values = patterns(dtype, limit=40 if dtype == "longdouble" else 3000)
    with np.errstate(all="ignore"):
        for x in values[np.isfinite(values)]:
            assert Decimal(text(x)) == Decimal(np.format_float_scientific(x))
            assert Fraction(Decimal(text(x, "exact"))) == exact_value(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_everyday_values_are_written_as_whole_number_arithmetic_writes_them(dtype):
    rng, fmt = np.random.default_rng(0), float_format(dtype)
    marks = np.array([*2.0 ** np.arange(-26, 27), *10.0 ** np.arange(-8, 9), 2**21 + 0.25], dtype)
    spread = np.exp(rng.uniform(-18, 18, 1000)).astype(dtype)
    for x in [*marks, *np.nextafter(marks, 0 * marks), *np.nextafter(marks, 2 * marks), *spread]:
        number = fmt.decode(bits_of(x))
        assert text(x) == text(float(x), dtype=dtype) == digits.shortest(number, fmt)
        assert text(np.array(-x), "exact") == f"-{digits.exact(number)}"


def test_shortest_text_survives_pythons_detour_through_float64():
    x = np.array(0x15AE43FD, "uint32").view("float32")  # 7.038531e-26 is rounded twice, wrongly
    assert np.float32(float(text(x))) == x


@pytest.mark.parametrize(
    ("value", "notation", "expected"),
    [
        (np.float32(0.071544915), "exact", "0.0715449154376983642578125"),
        (np.float32(0.1), "hex", "0x1.99999ap-4"),
        (np.float16(65504), "shortest", "6.55e+04"),
        (np.float32(1e10), "shortest", "10000000000.0"),
        (ml_dtypes.bfloat16(0.1), "shortest", "0.1"),
        (np.array(0.1, ">f4"), "bits", "00111101110011001100110011001101"),
        (np.uint64(2**64 - 1), "exact", "18446744073709551615"),
        (np.int8(-2), "bits", "11111110"),
        (np.int8(-2), "hex", "-0x2"),
        (ml_dtypes.int4(-8), "bits", "1000"),
        (np.complex64(0.1 - 0.7j), "shortest", "0.1-0.7j"),
        (complex(-0.0, float("inf")), "shortest", "-0.0+infj"),
        (np.True_, "shortest", "True"),
        (2**80, "shortest", "1208925819614629174706176"),
        (np.array((1, [0.1, 0.5]), "u1,2f4"), "shortest", "(1, [0.1, 0.5])"),
    ],
)
def test_known_texts(value, notation, expected):
    assert text(value, notation) == expected


def test_a_widened_value_is_written_in_its_own_format():
    assert text(float(ml_dtypes.bfloat16(0.1)), dtype="bfloat16") == "0.1"


def test_an_unknown_notation_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'octal'.*shortest, exact, hex, bits"):
        text(1.0, "octal")


def test_json_numbers_are_exact_or_strings():
    values = [np.float32(0.1), np.int64(2**53), np.int64(2**53 + 1), np.nan, -np.inf, 1j]
    expected = [0.10000000149011612, 2**53, "9007199254740993", "nan", "-inf", "0.0+1.0j"]
    assert json.loads(json.dumps([json_number(x) for x in values], allow_nan=False)) == expected
