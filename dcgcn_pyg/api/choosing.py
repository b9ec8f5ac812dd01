"""The trials by which `auto` chooses between its alternatives."""

import shutil
from pathlib import Path
from statistics import fmean

import msgspec
from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.base.files import PARTIAL_SUFFIX, sole_writer, write_atomically
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.base.ranks import World
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.api.fitting import MOST_TRAINED_ON, train_run
from dcgcn_pyg.api.run_folders import require_room
from dcgcn_pyg.runs.config import NO_SPLIT
from dcgcn_pyg.runs.folder import FILES, WEIGHTS
from dcgcn_pyg.training.auto import open_choices, simplest_of_the_best, with_auto_settled
from dcgcn_pyg.training.loop import Stopped
from dcgcn_pyg.training.settings import AUTO, Override, method_of, new_config

TRIALS = f"trials{PARTIAL_SUFFIX}"  # A folder that holds nothing else still counts as empty.


def chosen_by_trial(
    cache: Cache, out: Path, overrides: list[Override], may_keep: bool, reporter: Reporter
) -> tuple[list[Override], bool]:
    """Trains a trial of each alternative, or resumes it if an earlier command was stopped.

    Returns the winner's settings, and whether its trial was copied to `out` as the finished run. That needs
    `may_keep`, and a trial that had the same validation data as the run.
    """
    alternatives, validation = open_choices(cache, overrides)
    if not alternatives:
        return [], False
    on_holdout = open_choices(cache, [Override("data.val", NO_SPLIT, AUTO), *overrides])[1]
    if not validation and _validates_on_training(cache, overrides):
        validation = on_holdout
    trials, scores = [], []
    for each in alternatives:
        trial, score = _tried(cache, out, overrides, each, validation, reporter)
        if score is None and on_holdout and not validation:
            # Every validation question shared a group with training.
            validation = on_holdout
            trial, score = _tried(cache, out, overrides, each, validation, reporter)
        trials.append(trial)
        scores.append(score or 0)
        reporter.note(f"auto: it scores {scores[-1]:.2f}")
    winner = simplest_of_the_best(scores)
    is_kept = may_keep and not validation
    if is_kept:
        with sole_writer(out):
            require_room(out, [out], resume=False)
            # With the weights last, a kill leaves what --resume can continue.
            for name in [*(name for name in FILES if name != WEIGHTS), WEIGHTS]:
                write_atomically(out / name, (trials[winner] / name).read_bytes())
    return alternatives[winner], is_kept


def _tried(
    cache: Cache,
    out: Path,
    overrides: list[Override],
    alternative: list[Override],
    validation: list[Override],
    reporter: Reporter,
) -> tuple[Path, float | None]:
    """The trial's folder and its validation accuracy."""
    settings = " and ".join(f"{key}={value}" for key, value, _ in alternative)
    reporter.note(f"auto: trying {settings} on validation data")
    own = [*overrides, *alternative, *validation]
    trial = out / TRIALS / _trial_name(cache, own)
    try:
        best = train_run(cache, trial, own, True, None, [], World(), reporter).best()
    except Stopped:  # The run has no settings yet, so --resume alone would not do.
        raise KeyboardInterrupt from None
    return trial, best.val_accuracy if best else None


def remove_trials(out: Path) -> None:
    shutil.rmtree(out / TRIALS, ignore_errors=True)


def _validates_on_training(cache: Cache, overrides: list[Override]) -> bool:
    """A validation split that was cut from the training split cannot tell the trials apart."""
    data = new_config(with_auto_settled(cache, overrides)[0]).data
    if data.val is None or data.val == NO_SPLIT:
        return False
    trained = {(each.image_id, each.text) for name in data.train_splits for each in cache.split(name)}
    return fmean((each.image_id, each.text) in trained for each in cache.split(data.val)) > MOST_TRAINED_ON


def _trial_name(cache: Cache, overrides: list[Override]) -> str:
    """A hash of the settings and the data, so that a trial is resumed only if neither has changed."""
    config = new_config(with_auto_settled(cache, overrides)[0])
    splits = [cache.manifest.splits.get(name or "") for name in (*config.data.train_splits, config.data.val)]
    images = cache.manifest.features[config.data.features]
    return xxh3_64_hexdigest(msgspec.json.encode([method_of(config), config.seed, splits, images]))
