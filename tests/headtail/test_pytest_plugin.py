import os
import re
import shlex
import subprocess
import sys

import headtail

TESTS = """
import pytest

async def worker(host):
    await host.work("load", time="1ms")
    if host.rank != 2 or host.random.random() < 0.7:
        host.collective("all_reduce", time="1ms")
    await host.sync()

@pytest.mark.rig_seeds(8)
@pytest.mark.asyncio
async def test_healthy(rig):
    run = await rig.run(worker, ranks=4)
    assert run.diagnosis.verdict == "healthy"

def test_raises(rig):
    async def broken(host):
        await host.work("load", time="1ms")
        raise KeyError("mine")
    rig.run_sync(broken, ranks=2)

def test_stepped(rig):
    rig.stall("load", rank=1)
    job = rig.start(worker, ranks=2)
    job.advance("1s")
    assert job.counter(0).progress().tail == 1

def test_leaves_threads(rig):
    rig.stage(threads=True).stream()

def test_finds_none():
    import threading
    assert threading.active_count() == 1
"""


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", folder / "tmp", *arguments]
    environment = {**os.environ, "PYTEST_ADDOPTS": "", "PY_COLORS": "0"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60
    ).stdout


def test_a_failing_test_prints_its_diagnosis_seed_and_log(tmp_path):
    (tmp_path / "test_job.py").write_text(TESTS)

    report = pytest_in(tmp_path)

    seed, log, again = re.search(
        r"Rank 2 never launched.*?seed: (\d+)\nlog: (\S+)\nagain: ([^\n]+)", report, re.S
    ).groups()
    assert headtail.load(log).diagnosis.culprits == [2]
    assert re.search(
        r"> +raise KeyError\(\"mine\"\)\nE +KeyError: 'mine'\nE +In the worker of rank 0", report
    )
    assert "Rank 1 never launched" in report.partition("test_stepped")[2]
    assert "scenarios/rig" not in report
    assert not re.search("FAILED.*(threads|none)", report)
    assert 1 < int(re.search(r"(\d+) failed", report)[1]) < 9

    rerun = pytest_in(tmp_path, *shlex.split(again)[1:])
    assert f"seed: {seed}\n" in rerun and "1 failed in" in rerun


def test_seeds_can_be_set_for_all_and_other_tests_import_nothing(tmp_path):
    (tmp_path / "test_job.py").write_text("""
import sys

def test_plain():
    assert {m for m in sys.modules if m.startswith("headtail")} == {"headtail", "headtail.pytest_plugin"}

def test_rig(rig, rig_seed):
    assert (rig.seed, rig.shuffle) == (rig_seed, True)
""")

    assert "4 passed" in pytest_in(tmp_path, "--rig-seeds=3")
