"""This test compares a set of indexes that is kept as its edges with a plain one."""

from hypothesis import given
from hypothesis import strategies as st

from batch_backend.scheduler import edges


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4))))
def test_edges_hold_what_a_set_would(steps):
    kept, plain = [], set()
    for start, length in steps:
        if length:
            edges.add(kept, range(start, start + length))
            plain.update(range(start, start + length))
        else:
            edges.remove(kept, start)
            plain.discard(start)
        assert {index for index in range(20) if edges.contains(kept, index)} == plain
        assert edges.size(kept) == len(plain)
        assert kept == sorted(set(kept))
