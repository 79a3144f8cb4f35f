"""The shrunk scenario as a file, with the command that runs it."""

import itertools
import os
import shlex
from pathlib import Path

from headtail.events.errors import InputError
from headtail.events.files import whole_file
from headtail.events.units import format_ranks
from headtail.scenarios.exploration.document import Document, read_document
from headtail.scenarios.exploration.moves import Case
from headtail.scenarios.exploration.result import Shrunk, Size
from headtail.scenarios.exploration.seeds import Source
from headtail.scenarios.exploration.shrinking import Shrinker
from headtail.scenarios.exploration.trial import Outcome
from headtail.scenarios.scenario import Scenario, every_step
from headtail.scenarios.writing import scenario_text


def shrink_to_file(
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
    return path, Shrunk(*sizes, not shrinker.exhausted, run_command(path, *options), text)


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


def check_folder(folder: Path) -> None:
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


def run_command(scenario: os.PathLike[str] | str, *options: str) -> str:
    name = os.fspath(scenario)
    return shlex.join(["headtail", "run", f"./{name}" if name.startswith("-") else name, *options])
