import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voisin.io.frames.factorization import factorize_elements, factorize_string_objects, factorize_strings

# Few characters and shared ends, so that strings often differ only in their length or in one inner byte.
TEXTS = st.builds(
    "{0}{1}{0}".format,
    st.sampled_from(["", "abc", "abcdefgh", "abcdefghijklmnopq"]),
    st.text("a\0é", max_size=3),
)


@given(st.lists(st.none() | TEXTS), st.sampled_from([pa.string(), pa.large_string()]), st.integers(0, 3))
def test_strings_get_codes_in_order_of_first_occurrence(texts, dtype, offset):
    indices, distinct_texts = factorize_strings(pa.array(texts, dtype).slice(min(offset, len(texts))))
    expected = [text or "" for text in texts[offset:]]
    assert distinct_texts == list(dict.fromkeys(expected))
    assert [distinct_texts[index] for index in indices] == expected


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_elements_are_factorized_up_to_the_maximum_count(dtype):
    values = np.random.default_rng(0).integers(1000, size=2000).astype(dtype)[::-2]
    distinct_count = len(set(values.tolist()))
    indices, distinct_values = factorize_elements(values, distinct_count)
    assert len(distinct_values) == distinct_count
    np.testing.assert_array_equal(distinct_values[indices], values)
    assert factorize_elements(values, distinct_count - 1) is None


def test_objects_are_factorized_only_if_they_are_strings_or_missing():
    indices, texts = factorize_string_objects(np.array(["a", None, "b", np.nan, "a"], object))
    assert [texts[index] for index in indices] == ["a", "", "b", "", "a"]
    assert factorize_string_objects(np.array(["a", 1.5], object)) is None
