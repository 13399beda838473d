import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cas.store import sorting
from cas.store.sorting import Sorted

# Few distinct bytes make ties, and NULs are where numpy's strings are odd.
entries = st.lists(st.lists(st.sampled_from(b"\x00\x01\xff"), min_size=11, max_size=11).map(bytes), min_size=1)


def array(items, width=11):
    return np.frombuffer(b"".join(items), f"S{width}")


@given(st.lists(entries, min_size=1, max_size=3), entries)
def test_merging_and_searching_agree_with_python(monkeypatch, lists, probes):
    monkeypatch.setattr(sorting, "SLICE_ENTRIES", 3)
    parts = [Sorted(sorting.sort_distinct(array(items))) for items in lists]
    everything = sorted({item for items in lists for item in items})
    assert b"".join(part.tobytes() for part in sorting.merge(parts)) == b"".join(everything)

    keys = [item[:9] for item in probes + everything]
    hit, found = sorting.find_last(parts, array(keys, 9), 11)
    expected = [max((item for item in everything if item.startswith(key)), default=None) for key in keys]
    assert hit.tolist() == [item is not None for item in expected]
    assert found[hit].tobytes() == b"".join(filter(None, expected))
