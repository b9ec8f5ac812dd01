"""The folders that training writes: a run, a folder of seeds, or a folder of folds."""

from collections.abc import Iterable, Sequence
from os import fspath
from pathlib import Path
from typing import Any

import msgspec

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import decode_versioned, is_unused, sole_writer
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.limits import MAX_FOLDS
from dcgcn_pyg.runs.checkpoint import FORMAT
from dcgcn_pyg.runs.config import PATH_SETTINGS, Config, shareable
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

FOLD_SETTINGS = "folds.json"  # in a folder of folds
Plan = dict[Path, list[Override]]  # the folders to train into, each with its settings


class _FoldSettings(msgspec.Struct):
    """The settings of a folder of folds, as the user gave them.

    A later fold cannot copy an earlier one's config, since that also has what was chosen from its own data.
    """

    format: int
    settings: list[tuple[str, Any]]


def plan_seeds(out: Path, seeds: Iterable[int] | None, overrides: list[Override]) -> Plan:
    """A run for each seed, inside `out`. Without seeds, `out` itself is the run."""
    if seeds is None:
        return {out: overrides}
    # Each is read as the setting `seed` is, so a bad one gets the same error.
    numbers = [last_value([Override("seed", seed, "--seeds")], "seed") for seed in seeds]
    if not numbers or len(set(numbers)) < len(numbers):
        raise InputError(
            "--seeds", "needs at least one seed, and each only once", "Write, say, --seeds 0,1,2."
        )
    return {out / f"{SEED_PREFIX}{seed}": [*overrides, Override("seed", seed, "--seeds")] for seed in numbers}


def plan_folds(out: Path, overrides: list[Override]) -> Plan:
    """A folder for each fold inside `out`, or else `out` alone. Each is a run or a folder of seeds."""
    overrides = _with_recorded_settings(out, overrides)
    folds = last_value(overrides, "data.folds", "folds")
    if not folds or _names_one_fold(overrides):
        return {out: overrides}
    if not 2 <= folds <= MAX_FOLDS:
        raise InputError("--folds", f"needs at least 2, and at most {MAX_FOLDS:,}", "Write, say, --folds 5.")
    if out.is_file() or not (is_unused(out) or fold_folders(out) or (out / FOLD_SETTINGS).exists()):
        raise InputError(out, "is neither a folder of folds nor an empty folder", "Give --out a new folder.")
    return {
        out / f"{FOLD_PREFIX}{fold}": [*overrides, Override("data.fold", fold, "--folds")]
        for fold in range(folds)
    }


def require_room(out: Path, runs: Sequence[Path], resume: bool) -> None:
    """Raises if training would overwrite anything. It checks every seed before the first one trains.

    A run that ended before its first checkpoint counts as empty.
    """
    is_for_seeds = out not in runs
    if is_for_seeds and not _can_hold_seeds(out):
        raise InputError(out, "is neither a folder of seeds nor an empty folder", "Give --out a new folder.")
    for run in runs:
        if not (run / RECORD).exists() and (run.is_file() or not is_unused(run)):
            raise InputError(run, "is neither a run nor an empty folder", "Give --out a new folder.")
        _require_our_files(run)
        if has_progress(run) and not resume:
            raise InputError(run, "already holds a run", "Add --resume to continue it, or give a new --out.")


def earlier_seed(cache: Cache, out: Path, runs: Plan) -> Run | None:
    """A run that the folder holds already. New seeds take its settings, so the folder stays one system.

    Raises if any run there disagrees with the planned settings or with the cache.
    """
    started = [Run.open(folder) for folder in seed_folders(out) if has_progress(folder)]
    shared_overrides = [each for each in _first_overrides(runs) if each.key != "seed"]
    for run in started:
        epochs = resumed_config(run.config, shared_overrides, run.folder).optim.epochs
        if epochs != run.config.optim.epochs and run.folder not in runs:
            problem = f"has {run.config.optim.epochs} epochs, and would be left beside seeds with {epochs}"
            raise InputError(run.folder, problem, "Name every seed in --seeds, or give a new --out.")
        run.require_its_splits(cache, run.origin.splits)
        run.require_its_features(cache.features(run.config.data.features))
    return started[0] if started else None


def other_fold(out: Path, config: Config) -> Run | None:
    """A started run of the folder of folds that `out` lies in. Later folds take its division."""
    for fold in (out, *out.parents):
        if fold.name.startswith(FOLD_PREFIX) and (fold.parent / FOLD_SETTINGS).exists():
            for folder in filter(has_progress, runs_in(fold.parent)):
                started = read_config(folder).data
                if (started.train, started.folds) == (config.data.train, config.data.folds):
                    return Run.open(folder)
    return None


def record_folds(out: Path, folds: Plan) -> None:
    """Writes the settings that the folds share. It raises first if a started fold disagrees with them."""
    for fold, overrides in folds.items():
        if has_progress(fold):
            resumed_config(read_config(fold), overrides, fold)  # only for its errors
    *shared_overrides, _fold_number = _first_overrides(folds)
    path_keys = set(map(_short_key, PATH_SETTINGS))
    settings = []
    for key, value, _ in shared_overrides:
        is_path = value and _short_key(key) in path_keys
        settings.append((key, shareable(fspath(value)) if is_path else value))
    record = _FoldSettings(FORMAT, msgspec.to_builtins(settings, enc_hook=_as_builtin))
    with sole_writer(out):
        write_json(out / FOLD_SETTINGS, record)


def _with_recorded_settings(out: Path, overrides: list[Override]) -> list[Override]:
    """Once a fold has started, the folder's recorded settings fill in those that are not given again."""
    path = out / FOLD_SETTINGS
    if not (any(map(has_progress, runs_in(out))) and path.exists()):
        return overrides
    recorded = decode_versioned(path.read_bytes(), _FoldSettings, FORMAT, path).settings
    given = {_short_key(each.key) for each in overrides}
    kept = [Override(key, value, f"{path}, {key}") for key, value in recorded if _short_key(key) not in given]
    return [*kept, *overrides]


def _names_one_fold(overrides: list[Override]) -> bool:
    """Whether `fold` is set after `folds`, as in a fold's own config.json. Then only that fold trains."""
    keys = [_short_key(each.key) for each in overrides]
    fold_keys = [key for key in keys if key in ("fold", "folds")]
    return fold_keys[-1] == "fold"


def _can_hold_seeds(out: Path) -> bool:
    if out.is_file() or (out / CONFIG).exists():
        return False
    return is_unused(out) or bool(seed_folders(out))


def _require_our_files(run: Path) -> None:
    """Other programs write files with the names of a run's files too."""
    try:
        if (run / RECORD).exists():
            read_origin(run)
        if (run / CONFIG).exists():
            read_config(run)
    except InputError as error:
        problem = f"is not from `dcgcn-train`, or {error.problem}"
        remedy = "Give --out a new folder. Nothing in this one was changed."
        raise InputError(error.place, problem, remedy) from error


def _first_overrides(plan: Plan) -> list[Override]:
    return next(iter(plan.values()))


def _short_key(key: str) -> str:
    """One spelling for a setting that has two, such as `folds` and `data.folds`."""
    return "model" if key == "model.name" else key.removeprefix("data.")


def _as_builtin(value: Any) -> Any:
    """A NumPy value as a Python number or list, and anything else, such as a path, as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
