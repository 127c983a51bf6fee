"""What an evaluation will score. Every input is read and checked here, before any model runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lca.checkpoint import Checkpoint, read_checkpoint
from lca.evaluation.results_file import ResultsFile, list_pictures
from lca.evaluation.summary import UNTRAINED
from lca.settings import DEFAULT_TEACHER, EvalSettings, Named
from plap.errors import refuse_unused, require, require_choice
from plap.files import user_path
from plap.options import Words, one_or_several, split_words
from plap.shards.reader import ShardSet, choose_conditions


@dataclass(frozen=True, kw_only=True)
class Plan:
    shards: ShardSet
    positions: list[int]
    """Of the samples that are scored."""
    end: int
    """How far into the set the scoring reaches. Samples without objects before it count for AP."""
    teacher: str | Path | None
    conditions: list[str]
    prompt_kinds: list[str]
    checkpoints: dict[str, Checkpoint]
    results_files: dict[str, ResultsFile]


def make_plan(shards: ShardSet, models: Named, results: Named, settings: EvalSettings) -> Plan:
    conditions = choose_conditions([shards], settings.severity)
    prompt_kinds = _prompt_kinds(settings.prompt, settings.protocol_spec.prompt_kinds)
    labelled = [position for position, key in enumerate(shards.index()) if key.objects]
    require(
        labelled or settings.teacher or shards.manifest.severities,
        f"{shards} holds no labelled objects to score, and no pairs that a teacher could label.",
    )
    teacher = settings.teacher or (None if labelled else DEFAULT_TEACHER)
    scorable = list(range(len(shards))) if teacher else labelled
    positions = scorable[: settings.limit]

    runs = name_paths(models, {*UNTRAINED})
    files = name_paths(results, {*UNTRAINED, *runs})
    require(not (files and teacher), "--results are matched to labelled objects by category, so they need labels.")
    refuse_unused("no --results", image_ids=None if files else settings.image_ids)
    pictures = list_pictures(shards) if files else []
    return Plan(
        shards=shards,
        positions=positions,
        end=len(shards) if positions == scorable else positions[-1] + 1,
        teacher=teacher,
        conditions=conditions,
        prompt_kinds=prompt_kinds,
        checkpoints={name: read_checkpoint(path) for name, path in runs.items()},
        results_files={name: ResultsFile(path, shards, pictures, settings.image_ids) for name, path in files.items()},
    )


def _prompt_kinds(asked: Words | None, known: Sequence[str]) -> list[str]:
    wanted = known if asked is None else split_words(asked)
    for word in wanted or [""]:
        require_choice("--prompt", word, known)
    return [name for name in known if name in wanted]


def name_paths(paths: Named, taken: set[str]) -> dict[str, str | Path]:
    if isinstance(paths, Mapping):
        require(not taken & paths.keys(), f"These names are taken: {', '.join(sorted(taken & paths.keys()))}.")
        return dict(paths)
    named: dict[str, str | Path] = {}
    listed = one_or_several(paths)
    require(all(isinstance(path, str | os.PathLike) for path in listed), "Name each run or results file by its path.")
    for path in dict.fromkeys(map(os.fspath, listed)):
        whole = user_path(path).absolute()
        options = [whole.stem if whole.is_file() else whole.name, f"{whole.parent.name}/{whole.name}", str(whole)]
        named[next((name for name in options if name not in taken and name not in named), str(whole))] = path
    return named
