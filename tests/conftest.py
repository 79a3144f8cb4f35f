import json
import os
from pathlib import Path

import attrs
import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real inputs and their answers, which lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        if os.environ.get("HEADTAIL_REQUIRE_DATA"):
            pytest.fail("../shared/data is absent")
        pytest.skip("../shared/data is absent")
    return SHARED / "data"


@attrs.frozen
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli():
    """Runs the command line in this process. An exception that a user would see as a traceback fails the test."""
    from click.testing import CliRunner

    from headtail.cli import main

    def run(*arguments, stdin=None):
        result = CliRunner().invoke(main, [str(a) for a in arguments], input=stdin, catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return run
