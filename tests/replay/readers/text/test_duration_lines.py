import pytest

from headtail.events.durations import DurationRecord
from headtail.events.errors import InputError
from headtail.events.values import Lane
from headtail.replay.readers.text.durations import parse

LINE = "Duration record: name[a[0]], total_count[3], total_time[61], max_time[30], min_time[10], average_time[20]."
PREFIX = "[EVENT] GE(4711,atc):2026-08-01-10:00:00.123.456 [duration.cpp:38]4711 Print:"
LANE = Lane(0)
RECORD = DurationRecord(None, LANE, "a[0]", 3, 61, 10, 30)


@pytest.mark.parametrize("line", [LINE, PREFIX + LINE, f"\x1b[32m{LINE}\x1b[0m\r\n", LINE[:-1]])
def test_what_a_logger_adds_is_passed_over(line):
    assert parse(line, LANE) == [RECORD]


def test_two_records_on_a_line_are_both_read():
    assert parse(LINE + PREFIX + LINE, LANE) == [RECORD, RECORD]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[:19], "lacks its name"),
        (LINE[:60], "lacks its max_time"),
        (LINE[:-3], "cut short or damaged"),
        (LINE.replace("[61]", "[-61]"), "cut short or damaged"),
        (LINE.replace("[61]", "[610]"), "contradict"),
        (LINE.replace("[3]", "[0]"), "contradict"),
        (LINE.replace("[61]", f"[{1 << 64}]"), "64 bits"),
    ],
)
def test_a_damaged_record_is_refused(line, cause):
    with pytest.raises(InputError, match=cause):
        parse(line, LANE)


def test_the_records_of_a_log_add_up_in_the_summary(cli, tmp_path):
    other = "Duration record: name[a[0]], total_count[1], total_time[7], max_time[7], min_time[7], average_time[7]."
    (tmp_path / "plog.log").write_text(f"{PREFIX}{LINE}\nsomething else\n{PREFIX}{other}\n")
    assert cli("replay", tmp_path / "plog.log", "--json").json["durations"] == [
        {"name": "a[0]", "count": 4, "total_ns": 68, "min_ns": 7, "max_ns": 30, "avg_ns": 17}
    ]


def test_a_log_of_records_alone_earns_no_advice_on_hangs(cli, tmp_path):
    (tmp_path / "main.log").write_text(f"{LINE}\n")
    overview, _, header, _ = cli("replay", tmp_path / "main.log").out.splitlines()
    assert (overview.startswith("1 rank"), header.startswith("Host spans")) == (True, True)


@pytest.mark.parametrize(
    "line",
    [
        "$ grep 'Duration record:' plog.log",
        'OP_EVENT(OP_NAME, "Duration record: name[%s], total_count[%lu], total_time[%lu], "',
    ],
)
def test_a_mention_of_a_record_is_none(line):
    assert parse(line, LANE) == []
