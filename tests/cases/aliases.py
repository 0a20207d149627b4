"""Views and copies that surprised someone."""

import numpy as np
import torch

from tests.cases.kinds import Alias


def rows_of_an_expanded_tensor() -> Alias:
    """pytorch/pytorch#8994"""
    rows = torch.zeros(4).expand(3, 4)
    return Alias(rows[0], rows[2], True)


def normalising_in_place_changes_the_numpy_image() -> Alias:
    """pytorch/vision#680"""
    image = np.ones((4, 5, 3), "float32")
    return Alias(image, torch.from_numpy(image.transpose(2, 0, 1)).float(), True)


def the_same_conversion_of_a_uint8_image_copies() -> Alias:
    image = np.ones((4, 5, 3), "uint8")
    return Alias(image, torch.from_numpy(image.transpose(2, 0, 1)).float(), False)


def best_weights_keep_training() -> Alias:
    """pytorch/pytorch#34765"""
    layer = torch.nn.Linear(3, 2)
    return Alias(layer.state_dict()["weight"], layer.weight, True)


def mask_then_index_writes_to_a_copy() -> Alias:
    """numpy/numpy#14292"""
    a = np.arange(10.0)
    return Alias(a, a[a > 3][:2], False)


def interleaved_across_libraries() -> Alias:
    a = np.zeros(10, "float32")
    return Alias(a[::2], torch.from_numpy(a)[1::2], False)


def two_storages_over_one_buffer() -> Alias:
    a = np.zeros(10)
    return Alias(torch.from_numpy(a[:6]), torch.from_numpy(a[5:]), True)


def one_byte_of_a_float() -> Alias:
    a = np.zeros(4, "float32")
    return Alias(a[1:2], a.view("uint8")[7:8], True)


def empty_views_touch_nothing() -> Alias:
    a = torch.zeros(4)
    return Alias(a, a[2:2], False)


def meta_tensors_have_no_memory() -> Alias:
    return Alias(torch.empty(3, device="meta"), torch.empty(3, device="meta"), False)


# "Is this a view or a copy?"


def slice_and_permuted_slice_are_one_view() -> Alias:
    x = torch.ones(2, 3, 4).transpose(0, 1)
    return Alias(x[:, 0], x.permute(1, 0, 2)[0], True)


def as_strided_does_not_copy() -> Alias:
    x = torch.ones(2, 3, 4).transpose(0, 1)
    return Alias(x[:, 1], torch.as_strided(x[:, 0], x.shape, x.stride()), True)


def unpacked_rows_have_one_buffer_and_no_common_byte() -> Alias:
    a, b, _ = torch.zeros(2, 3, 5, 4).permute(1, 2, 0, 3)
    return Alias(a, b, False)


def astype_copies_even_to_the_same_dtype() -> Alias:
    a = np.ones(3)
    return Alias(a, a.astype(float), False)
