"""Views and copies that surprised someone. Each names the public report that it is modelled on."""

import numpy as np
import torch

from tests.cases.kinds import Alias


def rows_of_an_expanded_tensor():
    """pytorch/pytorch#8994"""
    rows = torch.zeros(4).expand(3, 4)
    return Alias(rows[0], rows[2], True)


def normalising_in_place_changes_the_numpy_image():
    """pytorch/vision#680"""
    image = np.ones((4, 5, 3), "float32")
    return Alias(image, torch.from_numpy(image.transpose(2, 0, 1)).float(), True)


def the_same_conversion_of_a_uint8_image_copies():
    image = np.ones((4, 5, 3), "uint8")
    return Alias(image, torch.from_numpy(image.transpose(2, 0, 1)).float(), False)


def best_weights_keep_training():
    """pytorch/pytorch#34765"""
    layer = torch.nn.Linear(3, 2)
    return Alias(layer.state_dict()["weight"], layer.weight, True)


def mask_then_index_writes_to_a_copy():
    """numpy/numpy#14292"""
    a = np.arange(10.0)
    return Alias(a, a[a > 3][:2], False)


def interleaved_across_libraries():
    a = np.zeros(10, "float32")
    return Alias(a[::2], torch.from_numpy(a)[1::2], False)


def two_storages_over_one_buffer():
    a = np.zeros(10)
    return Alias(torch.from_numpy(a[:6]), torch.from_numpy(a[5:]), True)


def one_byte_of_a_float():
    a = np.zeros(4, "float32")
    return Alias(a[1:2], a.view("uint8")[7:8], True)


def empty_views_touch_nothing():
    a = torch.zeros(4)
    return Alias(a, a[2:2], False)


def meta_tensors_have_no_memory():
    return Alias(torch.empty(3, device="meta"), torch.empty(3, device="meta"), False)
