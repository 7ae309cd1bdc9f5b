import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byway.protocol.errors import BywayError
from byway.protocol.text import format_duration, format_size, parse_duration, parse_size, printable


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5m", 300), ("2H", 7200), ("1h30m", 5400), ("1.5", 1.5), ("250ms", 0.25)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "-1s", "1h30", "1e3s", "nan", "1..2s", "5 m", "9999d"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(BywayError):
        parse_duration(text)


@settings(derandomize=True)
@given(st.integers(0, 3599))
def test_a_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@settings(derandomize=True)
@given(st.text() | st.binary())
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()


@pytest.mark.parametrize(
    ("text", "size"),
    [("512M", 512 << 20), ("2g", 2 << 30), ("1.5 GiB", 3 << 29), ("4KB", 4096), ("100", 100)],
)
def test_sizes(text, size):
    assert parse_size(text) == size
    assert parse_size(format_size(size)) == size


@pytest.mark.parametrize("text", ["", "M", "-1M", "2X", "1e9", "1,5G", "9" * 400])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(BywayError):
        parse_size(text)
