import itertools

from hypothesis import given
from hypothesis import strategies as st

from coat_jax.data.prompt import FirstFit, first_that_fit, those_that_fit

LENGTHS = st.lists(st.integers(1, 9), min_size=4, max_size=7)


@given(LENGTHS, st.integers(0, 20), st.integers(0, 3))
def test_a_candidate_fits_if_some_set_of_the_owed_size_does(lengths, room, owed):
    every = range(len(lengths))
    sets = [some for some in itertools.combinations(every, owed + 1) if sum(lengths[i] for i in some) <= room]
    assert those_that_fit(every, lengths.__getitem__, room, owed) == sorted({i for some in sets for i in some})


@given(LENGTHS, st.integers(0, 30), st.integers(0, 3))
def test_taking_them_in_order_equals_taking_the_first_that_fits_in_each_round(lengths, room, least):
    expected = []
    while len(expected) < 4:
        left = [i for i in range(len(lengths)) if i not in expected]
        used = sum(lengths[i] for i in expected)
        if not (fitting := those_that_fit(left, lengths.__getitem__, room - used, least - len(expected) - 1)):
            break
        expected.append(fitting[0])
    assert first_that_fit(range(len(lengths)), lengths.__getitem__, room, 4, least) == expected


@given(st.lists(st.integers(1, 9)), st.integers(0, 40), st.none() | st.integers(0, 5), st.sets(st.integers(0, 9)))
def test_skipping_ahead_takes_what_a_plain_loop_takes(lengths, room, most, barred):
    allowed = [i for i in range(len(lengths)) if i not in barred]
    expected = first_that_fit(allowed, lengths.__getitem__, room, most)
    assert FirstFit(lengths).taken(room, most, barred.__contains__) == expected
