"""The folders that training writes: a run, a folder of seeds, or a folder of folds."""

from collections.abc import Iterable, Sequence
from os import fspath
from pathlib import Path
from typing import Any

import msgspec

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import decode_versioned, is_unused, sole_writer
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.runs.checkpoint import FORMAT
from dcgcn_pyg.runs.config import PATH_SETTINGS, shareable
from dcgcn_pyg.runs.folder import (
    CONFIG,
    FOLD_PREFIX,
    RECORD,
    SEED_PREFIX,
    Run,
    fold_folders,
    has_progress,
    read_config,
    read_origin,
    runs_in,
    seed_folders,
    write_json,
)
from dcgcn_pyg.training.settings import (
    Override,
    last_value,
    resumed_config,
)

COMMAND = "folds.json"
Plan = dict[Path, list[Override]]  # the runs to train, with their settings


class _Command(msgspec.Struct):
    """The settings as they were given. A fold cannot take another's, which follow from that one's data."""

    format: int
    settings: list[tuple[str, Any]]


def by_seed(out: Path, seeds: Iterable[int] | None, overrides: list[Override]) -> Plan:
    if seeds is None:
        return {out: overrides}
    numbers = [last_value([Override("seed", seed, "--seeds")], "seed") for seed in seeds]
    if not numbers or len(set(numbers)) < len(numbers):
        raise InputError(
            "--seeds", "needs at least one seed, and each only once", "Write, say, --seeds 0,1,2."
        )
    return {out / f"{SEED_PREFIX}{seed}": [*overrides, Override("seed", seed, "--seeds")] for seed in numbers}


def require_room(out: Path, runs: Sequence[Path], resume: bool) -> None:
    """For every seed, before the first one trains. A run that ended before its first checkpoint is empty."""
    if out not in runs and (
        out.is_file() or not (is_unused(out) or seed_folders(out)) or (out / CONFIG).exists()
    ):
        raise InputError(out, "is neither a folder of seeds nor an empty folder", "Give --out a new folder.")
    for run in runs:
        if not (run / RECORD).exists() and (run.is_file() or not is_unused(run)):
            raise InputError(run, "is neither a run nor an empty folder", "Give --out a new folder.")
        try:  # Other programs write files of these names too.
            for name, read in ((RECORD, read_origin), (CONFIG, read_config)):
                if (run / name).exists():
                    read(run)
        except InputError as error:
            problem = f"is not from `dcgcn-train`, or {error.problem}"
            raise InputError(
                error.place, problem, "Give --out a new folder. Nothing in this one was changed."
            ) from error
        if has_progress(run) and not resume:
            raise InputError(run, "already holds a run", "Add --resume to continue it, or give a new --out.")


def earlier_seed(cache: Cache, out: Path, runs: Plan) -> Run | None:
    """A run that the folder holds already. New seeds take its settings, so the folder stays one system."""
    started = [Run.open(folder) for folder in seed_folders(out) if has_progress(folder)]
    overrides = [each for each in next(iter(runs.values())) if each.key != "seed"]
    for run in started:
        epochs = resumed_config(run.config, overrides, run.folder).optim.epochs
        if epochs != run.config.optim.epochs and run.folder not in runs:
            problem = f"has {run.config.optim.epochs} epochs, and would be left beside seeds with {epochs}"
            raise InputError(run.folder, problem, "Name every seed in --seeds, or give a new --out.")
        run.require_its_splits(cache, run.origin.splits)
        run.require_its_features(cache.features(run.config.data.features))
    return started[0] if started else None


def by_fold(out: Path, overrides: list[Override]) -> Plan:
    """Each is a run or a folder of seeds. Folds that join others take the settings that those were given."""
    if any(map(has_progress, runs_in(out))) and (path := out / COMMAND).exists():
        command = decode_versioned(path.read_bytes(), _Command, FORMAT, path)
        given = {_short(key) for key, _, _ in overrides}
        earlier = [Override(key, value, f"{path}, {key}") for key, value in command.settings]
        overrides = [*(each for each in earlier if _short(each.key) not in given), *overrides]
    folds = last_value(overrides, "data.folds", "folds")
    # A fold's own config.json names that fold after their number, and trains it alone.
    if (
        not folds
        or [_short(key) for key, _, _ in overrides if _short(key) in ("fold", "folds")][-1] == "fold"
    ):
        return {out: overrides}
    if folds < 2:
        raise InputError("--folds", "needs at least 2", "Write, say, --folds 5.")
    if out.is_file() or not (is_unused(out) or fold_folders(out) or (out / COMMAND).exists()):
        raise InputError(out, "is neither a folder of folds nor an empty folder", "Give --out a new folder.")
    return {
        out / f"{FOLD_PREFIX}{fold}": [*overrides, Override("data.fold", fold, "--folds")]
        for fold in range(folds)
    }


def record_folds(out: Path, folds: Plan) -> None:
    """Once it is certain that the folds which have started agree with the settings."""
    for fold, overrides in folds.items():
        if has_progress(fold):
            resumed_config(read_config(fold), overrides, fold)
    paths = set(map(_short, PATH_SETTINGS))
    settings = [
        (key, shareable(fspath(value)) if value and _short(key) in paths else value)
        for key, value, _ in next(iter(folds.values()))[:-1]
    ]
    with sole_writer(out):
        write_json(out / COMMAND, _Command(FORMAT, msgspec.to_builtins(settings, enc_hook=_builtin)))


def _short(key: str) -> str:
    return "model" if key == "model.name" else key.removeprefix("data.")


def _builtin(value: Any) -> Any:
    """Of numpy's numbers, and of paths."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
