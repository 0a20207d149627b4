import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorlens.analysis.memory import overlap as module
from tensorlens.analysis.memory.buffers import buffers_of, connections
from tensorlens.analysis.memory.layout import runs_of, touched_bytes
from tensorlens.analysis.memory.overlap import Sharing, overlap, self_overlap
from tensorlens.arrays import Region


@st.composite
def regions(draw):
    axes = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(-13, 13)), max_size=3))
    shape, strides = tuple(n for n, _ in axes), tuple(stride for _, stride in axes)
    address, itemsize = draw(st.integers(200, 230)), draw(st.sampled_from([1, 2, 4]))
    return Region("cpu", address, shape, strides, itemsize, 0, 500)


def every_byte(region):
    return [
        region.address + sum(map(int.__mul__, index, region.strides)) + byte
        for index in itertools.product(*map(range, region.shape))
        for byte in range(region.itemsize)
    ]


@pytest.mark.parametrize("work", [module.MAX_WORK, 1])
@settings(max_examples=200)
@given(a=regions(), b=regions())
def test_overlap_is_that_of_the_listed_bytes(work, a, b):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "MAX_WORK", work)
        common = set(every_byte(a)) & set(every_byte(b))
        assert overlap(a, b) is (Sharing.YES if common else Sharing.NO)


@settings(max_examples=200)
@given(regions())
def test_one_regions_bytes_are_those_listed(region):
    listed = every_byte(region)
    assert self_overlap(region) is (Sharing.YES if len(set(listed)) < len(listed) else Sharing.NO)
    assert touched_bytes(region) == len(set(listed))
    for most in (2, 100):
        runs = runs_of(region, most)
        drawn = {start + i for start in runs.starts for i in range(runs.length)}
        assert drawn == set(listed) if runs.solid else drawn >= set(listed)


@st.composite
def slices_of_a_matrix(draw):
    """Rows, columns and blocks, which are told apart without a test of each pair."""
    rows, columns = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 2, 3, 12]))
    strides = (12 * draw(st.sampled_from([1, 1, 2, -1])), draw(st.sampled_from([1, 1, 2])))
    return Region("cpu", draw(st.integers(200, 240)), (rows, columns), strides, 1, 0, 500)


@settings(max_examples=400)
@given(st.lists(regions(), max_size=6) | st.lists(slices_of_a_matrix(), max_size=9))
def test_groups_are_the_connected_components(found):
    named = {str(i): [region] for i, region in enumerate(found)}
    expected = []
    for name, (region,) in named.items():
        mine = set(every_byte(region))
        touching = [group for group in expected if group[1] & mine]
        expected = [group for group in expected if group not in touching]
        names = [name, *(other for group in touching for other in group[0])]
        expected.append((sorted(names), mine.union(*(group[1] for group in touching))))
    groups = connections(named, buffers_of(named)).groups
    assert groups == sorted(names for names, _ in expected if len(names) > 1)


def test_equal_addresses_on_two_devices_are_not_sharing():
    here = Region("cuda:0", 4096, (4,), (4,), 4, 4096, 16)
    there = replace(here, space="cuda:1")
    assert overlap(here, there) is Sharing.NO
    assert len(buffers_of({"here": [here], "there": [there]})) == 2
