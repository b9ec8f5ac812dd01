"""`train`: starting or resuming a run, or one for each of several seeds and folds."""

from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import any_plugin
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.base.ranks import World, current_world
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.api.choosing import chosen_by_trial, remove_trials
from dcgcn_pyg.api.fitting import train_run
from dcgcn_pyg.api.run_folders import Plan, by_fold, by_seed, earlier_seed, record_folds, require_room
from dcgcn_pyg.runs.folder import (
    CONFIG,
    HUB,
    Run,
)
from dcgcn_pyg.training.loop import Callback
from dcgcn_pyg.training.settings import (
    Override,
    from_file,
)


def train(
    cache: str | PathLike[str],
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | Sequence[Override] = (),
    seeds: Iterable[int] | None = None,
    folds: int | None = None,
    resume: bool = False,
    callbacks: Iterable[Callback] = (),
    verbose: bool = False,
    **settings: Any,
) -> Path:
    """Train a model as `dcgcn-train` does, and return the run's path.

    Args:
        cache: A folder from `dcgcn-preprocess`.
        out: A new or empty folder.
        config: A file of settings. Keywords override it.
        seeds: Train a run for each, in `out/seed-0`, `out/seed-1` and so on.
        folds: Cross-validate: train this many runs, in `out/fold-0` and so on, each without one fold of the
            training images. `group="patient"` keeps the images of a group in one fold. With `seeds`, each
            fold is a folder of seeds.
        resume: Continue from the run's checkpoint, if it has one.
        callbacks: Each gets an epoch's line of `metrics.jsonl` as a dict, once the epoch is saved. One that
            raises `StopIteration` ends the run.
        verbose: Show messages and progress bars on stderr.
        **settings: Any setting, such as `model="mcan"`, `preset="small"` or `epochs=2`. The default preset
            is `auto`.
    """
    if HUB.match(fspath(out)):
        raise InputError(out, "is on the hub", "Train into a folder, and upload it with `hf upload`.")
    overrides = from_file(Path(config)) if isinstance(config, str | PathLike) else list(config)
    settings = settings if folds is None else {"data.folds": folds} | settings
    overrides += [Override(key, value, f"{key}={value!r}") for key, value in settings.items()]
    if seeds is not None and "seed" in settings:
        raise InputError("seeds", "cannot be given beside seed", "Drop one of them.")
    folder, opened, world, callbacks = Path(out), Cache(cache), current_world(), list(callbacks)
    seeds = None if seeds is None else list(seeds)
    parts = world.on_main(lambda: by_fold(folder, overrides))
    plans = {part: by_seed(part, seeds, own) for part, own in parts.items()}

    def prepare() -> dict[Path, Run | None]:
        for part, runs in plans.items():
            require_room(part, list(runs), resume)
        siblings = {part: earlier_seed(opened, part, runs) if seeds else None for part, runs in plans.items()}
        if folder not in parts:
            record_folds(folder, parts)
        return siblings

    siblings = world.on_main(prepare)
    reporter = Reporter(verbose and world.is_main, warnings=world.is_main)
    with reporter, torch.inference_mode(False), torch.enable_grad():
        for part, runs in plans.items():
            _train_seeds(opened, runs, resume, siblings[part], callbacks, world, reporter)
        if folder not in parts:
            command = f"dcgcn-eval {folder} --cache {opened.folder} --split holdout"
            reporter.note(f"to score the folds: {command}" + ", with the same --plugin" * any_plugin())
    return folder


def _train_seeds(
    cache: Cache,
    runs: Plan,
    resume: bool,
    sibling: Run | None,
    callbacks: Sequence[Callback],
    world: World,
    reporter: Reporter,
) -> None:
    """They share the choice of `auto`'s trials. Folds do not, since each trains on what the others test."""
    is_new = not (sibling or any(world.on_main(lambda: [(run / CONFIG).exists() for run in runs])))
    choice, is_kept, first, accuracies = list[Override](), False, next(iter(runs)), list[float]()
    if is_new:
        choice, is_kept = world.on_main(
            lambda: chosen_by_trial(cache, first, runs[first], not callbacks, reporter)
        )
    for run, own in runs.items():
        resumes = resume or (is_kept and run == first)
        best = train_run(cache, run, [*choice, *own], resumes, sibling, callbacks, world, reporter).best()
        assert best is not None
        world.on_main(partial(remove_trials, run))
        accuracies += [] if best.val_accuracy is None else [best.val_accuracy]
        accuracy = "" if best.val_accuracy is None else f", with accuracy {best.val_accuracy:.2f}"
        reporter.note(f"{run} keeps the weights of epoch {best.epoch}{accuracy}")
    if accuracies[1:]:
        spread = f"mean accuracy {fmean(accuracies):.2f}, standard deviation {stdev(accuracies):.2f}"
        reporter.note(f"{len(accuracies)} seeds: {spread}")
