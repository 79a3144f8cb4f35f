"""Runs a scenario under many seeds, and shrinks the first failure to a small scenario file."""

import itertools
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

import attrs

from headtail.events.errors import InputError
from headtail.events.files import whole_file
from headtail.events.units import format_ranks
from headtail.replay.diagnosis.result import Cause, Verdict
from headtail.replay.executor import Workers
from headtail.replay.recording import Progress
from headtail.replay.yaml_file.nodes import read_text
from headtail.scenarios.exploration.document import Document, read_document
from headtail.scenarios.exploration.moves import Case
from headtail.scenarios.exploration.seeds import Source, outcomes_of
from headtail.scenarios.exploration.shrinking import Shrinker
from headtail.scenarios.exploration.trial import Outcome
from headtail.scenarios.scenario import Scenario, every_step, find_scenario
from headtail.scenarios.writing import scenario_text

MAX_SEEDS = 10**9


@attrs.frozen
class Way:
    """Seeds that break the same expectations, with the same verdict and cause."""

    seeds: list[int]
    verdict: Verdict
    cause: Cause | None
    headline: str  # this and `failures` are those of its first seed
    failures: list[str]


@attrs.frozen
class Size:
    ranks: int
    steps: int  # as written
    faults: int
    messages: int


@attrs.frozen
class Shrunk:
    before: Size
    after: Size
    minimal: bool  # false if the search reached its limit while it might still have gained
    command: str
    text: str


@attrs.frozen
class Exploration:
    runs: int
    failing_seeds: list[int]
    ways: list[Way]
    command: str | None = None  # runs the first failing seed again
    smallest: str | None = None  # the path of the shrunk scenario
    shrunk: Shrunk | None = None


def explore(
    scenario: os.PathLike[str] | str,
    seeds: int = 100,
    *,
    first_seed: int = 0,
    params: Mapping[str, object] | None = None,
    output: os.PathLike[str] | str = ".",
    shrink: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    warn: Callable[[str], None] | None = None,
) -> Exploration:
    """Each seed decides the jitter, the faults by chance and the order of simultaneous events."""
    if not 0 < seeds <= MAX_SEEDS:
        raise InputError(f"{seeds:,} seeds cannot be run", f"Give 1 to {MAX_SEEDS:,}")
    path = find_scenario(scenario)
    source = Source(read_text(path), path, tuple((k, str(v)) for k, v in (params or {}).items()))
    parsed = source.parse()
    if warn:
        for warning in parsed.warnings:
            warn(warning)
    if shrink:
        _check_folder(Path(output))

    ways: dict[object, Way] = {}
    failure = passing_seed = None
    seed_range = range(first_seed, first_seed + seeds)
    outcomes = outcomes_of(source, parsed, seed_range, Workers(jobs, scheduler))
    for done, outcome in enumerate(outcomes, start=1):
        if outcome.failures:
            failure = failure or outcome
            way = Way([], outcome.verdict, outcome.cause, outcome.headline, outcome.failures)
            ways.setdefault((outcome.verdict, outcome.cause, *outcome.broken), way).seeds.append(outcome.seed)
        elif passing_seed is None:
            passing_seed = outcome.seed
        if progress and done % (1 + seeds // 500) == 0:
            progress(done, seeds)

    found = Exploration(
        seeds, sorted(seed for way in ways.values() for seed in way.seeds), list(ways.values())
    )
    if failure is None:
        return found
    settings = [word for name, value in source.params for word in ("--set", f"{name}={value}")]
    found = attrs.evolve(
        found, command=_command(scenario, *settings, "--seed", str(failure.seed), "--shuffle")
    )
    if not shrink:
        return found
    smallest, shrunk = _shrink(source, parsed, failure, passing_seed, Path(output))
    return attrs.evolve(found, smallest=str(smallest), shrunk=shrunk)


def _shrink(
    source: Source, scenario: Scenario, failure: Outcome, passing_seed: int | None, folder: Path
) -> tuple[Path, Shrunk]:
    document = read_document(source.text, dict(source.params))
    shrinker = Shrinker(document, source.path, failure, passing_seed, scenario.layout.ranks)
    case = shrinker.shrink()
    options = ["--shuffle"] if case.draft.shuffle else []
    comments = [
        f"{source.path.name} under seed {failure.seed}, shrunk.",
        *map("Fails: {}.".format, case.outcome.failures),
    ]
    if case.draft.origins != list(range(len(case.draft.origins))):
        comments.append(f"Its ranks were: {format_ranks(case.draft.origins, most=12)}.")
    comments += ["Run it with --shuffle."] * len(options)
    text = scenario_text(_for_file(case, folder), comments)
    path = _write(text, folder, f"{source.path.stem[:100]}-seed{failure.seed}")
    sizes = _size(scenario, failure), _size(case.scenario, case.outcome)
    return path, Shrunk(*sizes, not shrinker.exhausted, _command(path, *options), text)


def _for_file(case: Case, folder: Path) -> Document:
    document = {key: value for key, value in case.document.items() if value or key == "program"}
    for name, graph in document.get("graphs", {}).items():
        if file := case.scenario.graphs[name].file:  # it lies beside the original
            whole = (case.scenario.path.parent / Path(file).expanduser()).resolve()
            moved = graph | {"file": os.path.relpath(whole, folder.resolve())}
            document["graphs"] = document["graphs"] | {name: moved}
    jitters = any(getattr(step, "jitter", 0) for step in every_step(case.scenario.program))
    if case.draft.shuffle or jitters or any(fault.chance for fault in case.scenario.faults):
        document["seed"] = case.outcome.seed
    return document


def _check_folder(folder: Path) -> None:
    """Before the seeds run, and without making it: there may be nothing to write."""
    base = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not (base.is_dir() and os.access(base, os.W_OK | os.X_OK)):
        raise InputError("this is no folder that can be written to", "Choose another with -o", base)


def _write(text: str, folder: Path, stem: str) -> Path:
    """Never over a file that differs: it may be an earlier result that somebody has worked on."""
    content = text.encode()
    paths = (folder / f"{stem}{f'-{n}' if n > 1 else ''}.yaml" for n in itertools.count(1))
    path = next(p for p in paths if not os.path.lexists(p) or (p.is_file() and p.read_bytes() == content))
    folder.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as file:
        file.write(content)
    return path


def _size(scenario: Scenario, outcome: Outcome) -> Size:
    steps = sum(1 for _ in every_step(scenario.program))
    return Size(scenario.layout.ranks, steps, len(scenario.faults), outcome.messages)


def _command(scenario: os.PathLike[str] | str, *options: str) -> str:
    name = os.fspath(scenario)
    return shlex.join(["headtail", "run", f"./{name}" if name.startswith("-") else name, *options])
