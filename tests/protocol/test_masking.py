import re

from hypothesis import given, settings
from hypothesis import strategies as st

from byway.protocol.masking import MASK, Mask

words = st.text("abc", min_size=1, max_size=6).map(str.encode)


@settings(derandomize=True, max_examples=500)
@given(st.lists(words, min_size=1, max_size=3), st.lists(words, max_size=12))
def test_masking_does_not_depend_on_how_the_stream_is_cut(values, pieces):
    mask = Mask(values)
    masked = b"".join(mask.apply(piece) for piece in [*pieces, b""])
    longest_first = b"|".join(sorted(values, key=len, reverse=True))
    assert masked == re.sub(longest_first, MASK, b"".join(pieces))
    assert not any(value in masked for value in values)


def test_only_what_might_begin_a_value_is_held_back():
    mask = Mask([b"s3cret.*"])
    assert mask.apply(b"password: ") == b"password: "
    assert mask.apply(b"is s3c") == b"is "
    assert mask.apply(b"ond") == b"s3cond"
