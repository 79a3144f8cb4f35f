import pickle

import pytest

from headtail.events.errors import InputError
from headtail.events.units import format_ranks, format_time, parse_ranks, parse_size, parse_time, shorten
from headtail.events.values import Lane, Work


@pytest.mark.parametrize(
    ("text", "ns"),
    [("2ms", 2_000_000), ("2 ms", 2_000_000), ("2µs", 2000), ("2μs", 2000), ("2US", 2000), ("1e3ns", 1000),
     (".5s", 500_000_000), ("0", 0), ("10min", 600 * 10**9), ("1234567.890123456s", 1_234_567_890_123_456)],
)  # fmt: skip
def test_times_as_people_type_them(text, ns):
    assert parse_time(text) == ns


@pytest.mark.parametrize("text", ["2", "ms", "-1ms", "1,5ms", "2m", "1e99s", "nan s", ""])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InputError, match="time"):
        parse_time(text)


def test_sizes_tell_binary_from_decimal():
    assert [parse_size(text) for text in ("1KiB", "1 kB", "1.5MiB", "12")] == [1024, 1000, 3 << 19, 12]


def test_ranks_are_parsed_and_folded():
    assert parse_ranks("8, 0-2") == [0, 1, 2, 8]
    assert format_ranks([0, 1, 2, 3, 8]) == "0-3, 8"
    assert format_ranks(range(1, 4096, 8)) == "1, 9, …, 4089"
    assert format_ranks([1, 3, 4, 9, 20, 22, 50], most=2) == "1, 3 and 5 more"


def test_times_are_shown_to_three_figures():
    times_ns = (0, 999, 1234, 999_700, 12_345_678, 612 * 10**9)
    assert [*map(format_time, times_ns)] == ["0", "999 ns", "1.23 µs", "1.00 ms", "12.3 ms", "10.2 min"]


def test_a_long_name_keeps_both_ends():
    assert shorten("abcdefghijklmnop", 10) == "abcdef…nop"


def test_equal_values_are_one_object_even_after_pickling():
    assert pickle.loads(pickle.dumps(Lane(3, name="io"))) is Lane(3, 0, "io")
    assert Work("a") is not Work("b")


def test_a_size_that_could_be_bits_is_refused():
    with pytest.raises(InputError, match="bits or bytes"):
        parse_size("1Gb")
