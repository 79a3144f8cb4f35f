import json

import pytest
import yaml
from jsonschema import Draft7Validator

from headtail.events.errors import InputError
from headtail.scenarios.scenario import BUNDLED, parse_scenario
from headtail.scenarios.schema import scenario_schema
from headtail.scenarios.steps import Step

VALIDATOR = Draft7Validator(scenario_schema())


def problems(text):
    return [error.message for error in VALIDATOR.iter_errors(yaml.safe_load(text))]


def with_step(step):
    return f"params: {{t: 1ms, n: 2, some: [0, 1]}}\nranks: 4\nprogram:\n  - {step}"


def test_the_command_prints_or_writes_a_valid_schema(cli, tmp_path):
    Draft7Validator.check_schema(printed := cli("schema").json)
    assert cli("schema", "-o", tmp_path / "s.json").status == 0
    assert json.loads((tmp_path / "s.json").read_text()) == printed


def test_every_step_can_be_completed():
    assert scenario_schema()["definitions"]["steps.Step"]["properties"].keys() == Step.variants().keys()


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.yaml")), ids=lambda path: path.stem)
def test_bundled_scenarios_validate(path):
    assert problems(path.read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "step",
    [
        "{kernel: 1, time: 1.5 µs, jitter: 0.1, stream: 7}",
        "{kernel: no, time: 0, jitter: 10%, ranks: 0-1}",
        "{host: a, time: $t, ranks: $some}",
        "{host: a, time: 2min, ranks: [0, 2-3]}",
        "{repeat: '${n}', steps: [{span: s, steps: [{sync: all}]}]}",
        "{send: s, peer: next, size: 1MiB, ring: TRUE}",
        "{collective: c, count: [2, 3], dtype: bf16, time: null}",
        "{kernel: k, time: 1ms, tiling: t}\ntilings: {t: {key: 1, block_dim: 2, data: ff 00}}",
        "{<<: {kernel: k, time: 1ms}, stream: b}",
    ],
)
def test_what_the_parser_takes_validates(step):
    parse_scenario(with_step(step))
    assert problems(with_step(step)) == []


@pytest.mark.parametrize(
    "step",
    [
        "{kernal: k, time: 1ms}",
        "{kernel: k}",
        "{kernel: k, time: 5}",
        "{kernel: k, time: soon}",
        "{kernel: k, time: 1ms, steam: a}",
        "{kernel: k, host: h, time: 1ms}",
        "{repeat: many, steps: []}",
        "{repeat: 2, steps: [{sync: [all]}]}",
        "{send: s, peer: 1, time: 1ms, ring: maybe}",
    ],
)
def test_what_the_parser_refuses_does_not(step):
    with pytest.raises(InputError):
        parse_scenario(with_step(step))
    assert problems(with_step(step))
