"""Console text gives the same answer however it was saved or pasted."""

import re
import textwrap

import pytest
from console_lines import answer, hang, mismatch, signal, timeout, timeouts

# Each needs every rank's lines, with their groups.
SUBGROUPS = timeout(0, group="1(tp)") + timeout(3, 40, group="4", at=1) + timeout(2, 40, group="3", at=1)
JOBS = [
    (SUBGROUPS + signal(1, 5), hang([1], "not_launched")),
    (timeouts([0, 1, 2], era="2.4") + timeout(3, sizes=(8, 8), era="2.4"), mismatch(3)),
    (timeouts([0, 1, 3], era="2.1"), hang([2], "no_record")),
]
NOISE = "[rank0]: step 100 loss 2.5\n" * 3000


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def cut(width):
    return each_line(lambda line: "\n".join(line[i : i + width] for i in range(0, len(line), width)))


FORMS = {
    "Ray": each_line(lambda line: f"\x1b[36m(Worker pid=4009, ip=192.0.2.7)\x1b[0m {line}"),
    "Slurm": each_line(lambda line: f" 7: {line}"),
    "mpirun": each_line(lambda line: f"[1,7]<stderr>:{line}"),
    "tee": each_line(lambda line: f"[default0]:{line}"),
    "tee, with the role rank": each_line(lambda line: f"[rank0]:{line}" if "[rank" in line else line),
    "timestamps": each_line(lambda line: f"2026-03-11T14:52:07.115Z stderr F {line}"),
    "quoted": each_line(lambda line: f"> {line}"),
    "coloured": lambda text: re.sub(r"(\d+)", "\x1b[1;36m\\1\x1b[0m", text),
    "after a progress bar": each_line(lambda line: f"\r 12%|#2   | 311/2600 [09:40<1:11:02]{line}"),
    "run together": lambda text: text.replace("\n", ""),
    "repeated": lambda text: text * 3,
    "reversed": lambda text: "\n".join(reversed(text.splitlines())),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "only the first lines": each_line(lambda line: "" if "terminate" in line else line),
    "amid a long log": lambda text: NOISE + text + NOISE,
    "after a long line": lambda text: "#" * 16_300 + text,
    **{f"cut at {width}": cut(width) for width in (37, 64, 80, 100, 132)},
    **{f"wrapped at {n}": each_line(lambda line, n=n: textwrap.fill(line, n)) for n in (40, 72, 80, 120)},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_form_does_not_matter(tmp_path, form):
    for text, expected in JOBS:
        (tmp_path / "console.txt").write_bytes(form(text).encode())
        assert answer(tmp_path / "console.txt") == expected


def test_a_file_for_each_rank(tmp_path):
    for rank in (0, 1, 3):
        (tmp_path / f"stderr.{rank}").write_text(timeout(rank))
    assert answer(tmp_path) == hang([2], "no_record")


@pytest.mark.parametrize(
    "line",
    [
        "[Rank {}] Watchdog caught collective operation timeout: WorkNCCL(OpType=BROADCAST, Timeout(ms)=1800000) ran",
        "[Rank {}] Work WorkNCCL(SeqNum=8, OpType=ALLREDUCE, Timeout(ms)=9000) timed out in blocking wait.",
        "[rank{0}]: RuntimeError: [Rank {0}] Watchdog caught collective operation timeout: WorkHCCL(SeqNum=58, "
        "OpType=ALLREDUCE, Timeout(ms)=1868000)",
        "[Rank {}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=ALLRE",
    ],
)
def test_rarer_and_shortened_lines(cli, line):
    told = cli("diagnose", "-", "--json", stdin="\n".join(line.format(rank) for rank in (0, 1, 3))).json
    assert (told["culprits"], told["cause"]) == ([2], "no_record")
