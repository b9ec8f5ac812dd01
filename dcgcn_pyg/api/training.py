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
from dcgcn_pyg.api.run_folders import Plan, earlier_seed, plan_folds, plan_seeds, record_folds, require_room
from dcgcn_pyg.runs.builtin import require_not_builtin
from dcgcn_pyg.runs.folder import CONFIG, HUB, Run, has_progress
from dcgcn_pyg.training.loop import Callback
from dcgcn_pyg.training.settings import Override, from_file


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
    require_not_builtin(out)
    overrides = from_file(Path(config)) if isinstance(config, str | PathLike) else list(config)
    if folds is not None:
        settings = {"data.folds": folds} | settings
    overrides += [Override(key, value, f"{key}={value!r}") for key, value in settings.items()]
    if seeds is not None and "seed" in settings:
        raise InputError("seeds", "cannot be given beside seed", "Drop one of them.")
    folder = Path(out)
    opened_cache = Cache(cache)
    world = current_world()
    callbacks = list(callbacks)
    seeds = None if seeds is None else list(seeds)

    # Without folds, `folder` is the only entry here. Under torchrun, only the main rank looks at the folders.
    fold_plan = world.on_main(lambda: plan_folds(folder, overrides))
    has_folds = folder not in fold_plan
    seed_plans = {fold: plan_seeds(fold, seeds, own) for fold, own in fold_plan.items()}

    def prepare_folders() -> dict[Path, Run | None]:
        """Checks every folder before any run trains. Returns a seed that each fold holds already, if any."""
        for fold, runs in seed_plans.items():
            require_room(fold, list(runs), resume)
        earlier = {
            fold: earlier_seed(opened_cache, fold, runs) if seeds else None
            for fold, runs in seed_plans.items()
        }
        if has_folds:
            record_folds(folder, fold_plan)
        return earlier

    siblings = world.on_main(prepare_folders)
    reporter = Reporter(verbose and world.is_main, warnings=world.is_main)
    # The caller may have turned gradients off.
    with reporter, torch.inference_mode(False), torch.enable_grad():
        for fold, runs in seed_plans.items():
            _train_seeds(opened_cache, runs, resume, siblings[fold], callbacks, world, reporter)
        if has_folds:
            command = f"dcgcn-eval {folder} --cache {opened_cache.folder} --split folds"
            reminder = ", with the same --plugin" if any_plugin() else ""
            reporter.note(f"to score the folds: {command}{reminder}")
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
    """Trains the seeds of one fold, or the only run. `sibling` is an earlier seed, whose settings they take.

    `auto`'s trials run once, and all seeds take the winner's settings. Each fold runs its own trials, since
    it trains on what the other folds are scored on.
    """
    first_run = next(iter(runs))
    # Without --resume, a run that was killed in its first epoch starts anew. Its trials are still there.
    has_settings = sibling or world.on_main(
        lambda: any(has_progress(run) or (resume and (run / CONFIG).exists()) for run in runs)
    )
    chosen: list[Override] = []
    winner_became_first_run = False
    if not has_settings:
        may_keep_winner = not callbacks  # Callbacks would have missed the epochs of a trial.
        chosen, winner_became_first_run = world.on_main(
            lambda: chosen_by_trial(cache, first_run, runs[first_run], may_keep_winner, reporter)
        )

    accuracies = []
    for run, overrides in runs.items():
        resumes = resume or (winner_became_first_run and run == first_run)
        best = train_run(
            cache, run, [*chosen, *overrides], resumes, sibling, callbacks, world, reporter
        ).best()
        assert best is not None
        world.on_main(partial(remove_trials, run))
        if has_settings and not sibling and len(runs) > 1:  # Only that run knows what its trials chose.
            sibling = world.on_main(partial(Run.open, run))
        message = f"{run} keeps the weights of epoch {best.epoch}"
        if best.val_accuracy is not None:
            accuracies.append(best.val_accuracy)
            message += f", with accuracy {best.val_accuracy:.2f}"
        reporter.note(message)
    if len(accuracies) > 1:
        spread = f"mean accuracy {fmean(accuracies):.2f}, standard deviation {stdev(accuracies):.2f}"
        reporter.note(f"{len(accuracies)} seeds: {spread}")
