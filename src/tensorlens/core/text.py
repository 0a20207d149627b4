"""One element of any dtype as text, in each of the four notations."""

from __future__ import annotations

import reprlib
from decimal import Decimal
from typing import Any, Literal, get_args

import numpy as np

from tensorlens.core import digits
from tensorlens.core.dtypes import computable, dtype_name, kind_of, native, numpy_dtype
from tensorlens.core.formats import COMPLEX_PARTS, bit_width, bits_of, decodable_format

Notation = Literal["shortest", "exact", "hex", "bits"]
NOTATIONS: tuple[Notation, ...] = get_args(Notation)

Json = dict[str, Any]
JsonScalar = bool | int | float | str | None

# The largest whole number up to which a JSON number, read as a double, is always exact.
JSON_INTEGERS = 2**53

_QUICK: dict[type, str] = {np.float32: "float32", np.float64: "float64", float: "float64"}
_OBJECTS = reprlib.Repr()
_OBJECTS.maxstring = _OBJECTS.maxother = 2000


def check_notation(notation: str) -> None:
    if notation not in NOTATIONS:
        raise ValueError(f"unknown notation {notation!r}. Use one of: {', '.join(NOTATIONS)}.")


def text(value: object, notation: str = "shortest", *, dtype: str | None = None) -> str:
    """Write a Python number, a numpy scalar or a one-element numpy array.

    `dtype` names the format that the value belongs to, if it has since been widened.
    """
    if quick := _quick(value, notation, dtype):
        return quick
    check_notation(notation)
    element = native(np.asarray(value)).reshape(1)
    own = _name_of(element.dtype)
    name = dtype or own
    kind = kind_of(name)
    if kind == "complex":
        return _complex(element, name, notation)
    if kind == "other" or (kind == "float" and decodable_format(name) is None):
        return _other(element, notation)
    if name != own:
        with np.errstate(invalid="ignore"):
            element = element.astype(numpy_dtype(name))
    if notation == "bits":
        return f"{bits_of(element, name):0{bit_width(name)}b}"
    if fmt := decodable_format(name):
        number = fmt.decode(bits_of(element, name))
        if number.special == "nan":
            return "nan"
        sign = "-" if number.negative else ""
        if number.special:
            return sign + "inf"
        if notation == "hex":
            return sign + digits.hexadecimal(number, fmt)
        if notation == "exact":
            return sign + digits.exact(number)
        return sign + digits.shortest(number, fmt)
    whole = computable(element).item()
    return hex(whole) if notation == "hex" else str(whole)


def _quick(value: Any, notation: str, dtype: str | None) -> str | None:
    """Write a float32 or float64 of an everyday size as `digits` would, ten times as fast."""
    kind = value.dtype.type if type(value) is np.ndarray else type(value)
    own = _QUICK.get(kind)
    if own is None or (dtype or own) not in (own, "float32"):
        return None
    x = value if kind is float else value.item()
    # Beyond these, an expansion has an exponent, or the shortest digits may need padding.
    if not 2.0**-23 <= abs(x) <= 2.0**24:
        return None
    is_single = (dtype or own) == "float32"
    if is_single and own != "float32":
        x = float(np.float32(x))
    if notation == "exact":
        return repr(x) if x.is_integer() else f"{Decimal.from_float(x):f}"
    if notation != "shortest":
        return None
    if not is_single:
        return repr(x)
    short = float(np.format_float_scientific(single := np.float32(x)))
    return repr(short) if np.float32(short) == single else None


def _name_of(dtype: np.dtype) -> str:
    return dtype_name(dtype) if dtype.kind in "biufc" else dtype.name


def _complex(element: np.ndarray, name: str, notation: str) -> str:
    element = computable(element)
    part = COMPLEX_PARTS[name]
    real, imag = (text(x, notation, dtype=part) for x in (element.real, element.imag))
    if notation == "bits":
        return f"{real} {imag}"
    return f"{real}{'' if imag.startswith('-') else '+'}{imag}j"


def _other(element: np.ndarray, notation: str) -> str:
    if element.dtype.names is not None:
        fields = (_nested(element[name][0:1], notation) for name in element.dtype.names)
        return f"({', '.join(fields)})"
    if element.dtype.kind == "O":
        return _object(element[0], notation)
    if element.dtype.kind in "mM" and notation in ("hex", "bits"):
        return text(element.view("int64"), notation)
    return str(element.tolist()[0] if element.dtype.kind in "SV" else element[0])


def _nested(field: np.ndarray, notation: str) -> str:
    """Write the one element of a record's field, which may itself have a shape."""
    if field.ndim == 1:
        return text(field, notation)
    rows = (_nested(field[:, i], notation) for i in range(field.shape[1]))
    return f"[{', '.join(rows)}]"


def _object(item: object, notation: str) -> str:
    if isinstance(item, float | complex | np.number):
        return text(item, notation)
    if type(item) is int and notation in ("hex", "bits"):
        return hex(item) if notation == "hex" else f"{item:b}"
    if type(item) is int:
        return str(Decimal(item))  # str() refuses a very long integer
    return item if type(item) is str else _OBJECTS.repr(item)


def json_number(value: object) -> JsonScalar:
    """Return a number as strict JSON holds it: itself where that is exact, else its text."""
    if value is None:
        return None
    if type(value) is int and abs(value) <= JSON_INTEGERS:
        return value
    element = computable(np.asarray(value))
    kind = kind_of(_name_of(element.dtype))
    if kind == "bool":
        return bool(element)
    if kind in ("int", "uint") and abs(int(element)) <= JSON_INTEGERS:
        return int(element)
    if kind == "float" and np.isfinite(element):
        with np.errstate(all="ignore"):
            double = element.astype("float64")
        if double == element:
            return float(double)
    return text(value)
