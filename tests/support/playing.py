"""Scenarios written in a test."""

import json

from headtail.scenarios.launcher import simulate
from headtail.scenarios.scenario import parse_scenario


def play(scenario, **options):
    """Runs YAML text, or the same as plain data."""
    return simulate(
        parse_scenario(scenario if isinstance(scenario, str) else json.dumps(scenario)), **options
    )


def answer(run):
    diagnosis = run.diagnosis
    return diagnosis.verdict, diagnosis.culprits, diagnosis.cause
