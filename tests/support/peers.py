"""The scripts under benchmarks/peers, as modules."""

import importlib.util
from pathlib import Path


def peer(name):
    spec = importlib.util.spec_from_file_location(
        name, Path(__file__).parents[2] / "benchmarks" / "peers" / f"{name}.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
