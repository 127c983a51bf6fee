import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from datasets_on_disk import rle_of
from plap.pictures.masks import Rle, split_label_map

label_maps = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=70), elements=st.integers(0, 3))


@given(label_maps)
def test_a_label_map_splits_into_pycocotools_own_encodings(labels):
    masks = split_label_map(labels)
    assert {value: rle.to_coco() for value, rle in masks.items()} == {v: rle_of(labels == v) for v in np.unique(labels)}
    for value, rle in masks.items():
        assert np.array_equal(rle.decode(), labels == value)


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=20))
def test_long_runs_survive_the_string(runs):
    assert Rle.from_runs(runs, 1, sum(runs)).runs().tolist() == runs


@pytest.mark.parametrize("counts", ["", "abc!", "é", "1o"])
def test_a_string_that_is_no_encoding_is_refused(counts):
    with pytest.raises(ValueError, match="not a COCO"):
        Rle(4, 4, counts).runs()
