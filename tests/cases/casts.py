"""Conversions that lose what the code needs, and conversions that are meant.

The first three are the question "Converting loses precision".
"""

import numpy as np
import torch

from tests.cases import models
from tests.cases.common import fine, normal
from tests.cases.kinds import FINE, Function, History, Pair


def _coordinates():
    return np.array([48.8566, 2.3522]) + np.random.default_rng(2).normal(0, 1e-4, (200, 2))


def coordinates_moved() -> Pair:
    values = _coordinates()
    return Pair(values, torch.Tensor(values), "cast")


def _offsets(values):
    points = torch.Tensor(values)
    centre = points.mean(0)
    return (points - centre).double()


def coordinates_moved_on_which_line() -> Function:
    values = _coordinates()
    truth = values - values.mean(0)
    return Function(_offsets, (values,), "cast", truth, ("torch.Tensor(values)",), "narrowing")


def coordinates_went_through_float32() -> History:
    dtypes = ["float64", "float32", "float64"]
    return History(_offsets, (_coordinates(),), dtypes, "torch.Tensor(values)")


def _next_ids(ids, steps):
    advanced = ids + steps
    return advanced.astype("uint64")


def uint64_plus_int64_is_float64() -> Function:
    """numpy/numpy#8333"""
    args = (np.array([2**60 + 1, 2**60 + 3], "uint64"), np.array([1, 1], "int64"))
    return Function(_next_ids, args, "cast", None, ("ids + steps",), "narrowing")


def ids_through_float32() -> Function:
    def shifted(ids):
        floats = ids.float()
        return (floats + 1).long()

    ids = torch.tensor([2**24 + 1, 2**30 + 7])
    return Function(shifted, (ids,), "cast", ids + 1, ("ids.float()",), "narrowing")


def ids_through_float64() -> Function:
    def shifted(ids):
        return (ids + 1.0).astype("int64")

    return Function(shifted, (np.array([2**60 + 1]),), "cast", None, ("ids + 1.0",), "narrowing")


def _spectrum(signal):
    out = np.zeros(signal.shape)
    out[:] = np.fft.fft(signal)
    return np.abs(out)


def complex_into_a_real_buffer() -> Function:
    """MagriLab/KolSol#30"""
    signal = np.random.default_rng(0).normal(size=16).astype("float32")
    return Function(_spectrum, (signal,), "cast", None, ("out[:] =",), "narrowing")


def torch_drops_an_imaginary_part() -> Function:
    def power(x):
        spectrum = torch.fft.fft(x).to(torch.float32)
        return spectrum.abs()

    x = normal(16)
    return Function(power, (x,), "cast", torch.fft.fft(x.double()).abs(), (".to(",), "narrowing")


class _Elapsed(torch.nn.Module):
    def forward(self, timestamps):
        seconds = torch.Tensor(timestamps)
        return seconds - seconds[0]


def a_cast_inside_forward() -> Function:
    timestamps = 1.7e9 + np.arange(10.0)
    model, line = torch.nn.Sequential(_Elapsed()), ("torch.Tensor(timestamps)",)
    return Function(model, (timestamps,), "cast", np.arange(10.0), line, "narrowing")


def a_round_trip_through_half() -> Function:
    return Function(
        lambda x: x.half().float() * 2, (normal(50),), "cast", None, ("half",), "narrowing"
    )


def a_list_of_floats_becomes_float32() -> Function:
    def elapsed(times):
        seconds = torch.tensor(times)
        return seconds - seconds[0]

    times = [1.7e9 + i for i in range(5)]
    return Function(elapsed, (times,), "cast", np.arange(5), ("torch.tensor",), "narrowing")


def a_float32_constant_in_float64_code() -> Function:
    def scaled(x):
        third = torch.tensor(1 / 3)
        return x * third

    return Function(scaled, (normal(9).double(),), "cast", None, ("torch.tensor",), "narrowing")


def assigned_into_a_narrow_tensor() -> Function:
    def buffered(x):
        buffer = torch.zeros(10, dtype=torch.float16)
        buffer[:5] = x
        return buffer

    return Function(buffered, (normal(5),), "cast", None, ("buffer[:5] = x",), "narrowing")


def autocast_on_data_far_from_zero() -> Function:
    def differences(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ weight

    args = (1000 + normal(20, 2), torch.tensor([[1.0], [-1.0]]))
    return Function(differences, args, "cast", None, ("x @ weight",), "narrowing")


def _rms_norm(x):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def widened_and_cast_back() -> Function:
    return Function(_rms_norm, (normal(4, 64).bfloat16(),), FINE)


def float64_data_into_a_float32_model() -> Function:
    torch.manual_seed(0)
    net, x = models.perceptron()
    return fine(lambda x: net(torch.from_numpy(x).float()), x.double().numpy() / 3)


def weights_quantised_to_int8() -> Function:
    def quantised(weight):
        scale = weight.abs().max() / 127
        return (weight / scale).round().clamp(-127, 127).to(torch.int8) * scale

    return fine(quantised, normal(64, 64).bfloat16())


def an_image_made_from_floats() -> Function:
    x = normal(8, 8).sigmoid().numpy()
    return Function(lambda x: (x * 255).astype(np.uint8), (x,), "identical")


def integers_divided() -> Function:
    ids = torch.arange(1, 50)
    return Function(
        lambda ids: ids / 7 + ids * 0.1, (ids,), FINE, ids.double() / 7 + ids.double() * 0.1
    )
