"""Training one run, from its settings to its calibration."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch

from dcgcn_preprocess.base.devices import using
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import sole_writer
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.base.ranks import World
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.api.cautions import cut_short, foreign_features
from dcgcn_pyg.api.older_caches import add_missing_answers
from dcgcn_pyg.api.run_folders import other_fold
from dcgcn_pyg.api.run_settings import settle
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.runs.checkpoint import Checkpoint, Position
from dcgcn_pyg.runs.config import NO_SPLIT, Config
from dcgcn_pyg.runs.folder import STATE, Run
from dcgcn_pyg.runs.inputs import Inputs
from dcgcn_pyg.training.calibrating import calibrate
from dcgcn_pyg.training.fast_paths import chosen_paths
from dcgcn_pyg.training.fine_tuning import take_weights, with_words_of
from dcgcn_pyg.training.initialization import first_model, new_model, with_model_setup
from dcgcn_pyg.training.loop import Callback, Trainer
from dcgcn_pyg.training.objective import DebiasedObjective, Objective
from dcgcn_pyg.training.settings import Override, require_whole_paths, resolved
from dcgcn_pyg.training.splits import Start, TrainingData, inputs_of, read_training_data
from dcgcn_pyg.training.step import Stepper, can_replay, questions_at_once

LEAST_BATCH_A_GPU = 128  # An estimate, from the number of kernel launches in a step.
MOST_TRAINED_ON = 0.01  # of a validation split's questions. Large data sets repeat a few by chance.
_NO_MEMORY = re.compile("CPUAllocator|out of memory|ALLOC_FAILED")


def train_run(
    cache: Cache,
    out: Path,
    overrides: list[Override],
    resume: bool,
    sibling: Run | None,
    callbacks: Sequence[Callback],
    world: World,
    reporter: Reporter,
) -> Position:
    """Starts or resumes the run in `out`. A `sibling` is another seed, whose settings and lists it takes."""
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(sole_writer(out)))
        config, resumed = world.on_main(lambda: settle(cache, out, overrides, resume, sibling, reporter))
        if config.system.tensorboard and not find_spec("tensorboard"):
            raise InputError("--tensorboard", "needs TensorBoard", "Install it: pip install tensorboard.")
        device = world.device(config.system.device)
        for context in (torch.random.fork_rng([]), using(device), _advice_on_memory(out, config, world)):
            stack.enter_context(context)

        chosen = resolved(overrides, config.model["name"])
        run, data, model = _prepare(cache, out, config, chosen, resumed, sibling, world, reporter)
        stepper = _stepper(model, data, config, device, world, reporter)
        if device.type == "cuda" and torch.cuda.is_initialized():  # Each step seeds the GPU's generator too.
            stack.enter_context(torch.random.fork_rng([device]))
        devices = f"{world.size} x {device.type}" if world.size > 1 else device.type
        _introduce(run, data, stepper, devices, reporter)
        if world.size > 1:
            _advise_on_ranks(config.optim.batch_size, world.size, device, reporter)

        part_size = min(stepper.part_size, len(data.train))
        loader = stack.enter_context(
            Loader(data.images, part_size, device, config.system.workers, config.system.start_method)
        )
        trainer = Trainer(run, data, stepper, loader, world, reporter)
        if resumed:
            checkpoint = world.on_main(lambda: _last_checkpoint(run, reporter))
            is_done = len(checkpoint.position.history) == config.optim.epochs
            run.origin.calibrates = resumed.origin.calibrates
            run.origin.calibration = resumed.calibration if is_done else None
            trainer.resume(checkpoint)
        world.on_main(run.write_description)
        position = trainer.train(callbacks)
        world.on_main(lambda: calibrate(run, data, loader, part_size, reporter))
        return position


def _prepare(
    cache: Cache,
    out: Path,
    config: Config,
    chosen: Collection[str],
    resumed: Run | None,
    sibling: Run | None,
    world: World,
    reporter: Reporter,
) -> tuple[Run, TrainingData, VQAModel]:
    """Reads the data and builds the model. `chosen` names the settings that the user gave."""
    if not resumed:
        require_whole_paths(config)
    source = Run.open(config.init) if config.init and not resumed else None
    if source:
        source.require_its_features(cache.features(config.data.features))
    precedent = resumed or sibling
    if precedent:
        data = read_training_data(cache, config, reporter, precedent)
        _require_same_data(precedent, cache, data)
    else:
        most_repeated = 1 if "data.val" in chosen else MOST_TRAINED_ON
        start = Start(source, other_fold(out, config), most_repeated)
        data = read_training_data(cache, config, reporter, start)
        if config.data.val not in data.origin.splits:
            config.data.val = NO_SPLIT
    if source:
        data = replace(data, vocabulary=with_words_of(source, data.vocabulary))

    inputs = resumed.inputs if resumed and resumed.inputs else _inputs(cache, data, source)
    if not precedent:
        data = with_model_setup(config, data, source)
    run = Run(out, data.origin, config, data.vocabulary, inputs)
    _warn_of_mismatches(run, source, data, reporter)
    world.on_main(lambda: add_missing_answers(run, data.images, config.system.device, reporter))

    model = new_model(run, data) if resumed else first_model(run, data, source, chosen, reporter)
    if source:
        take_weights(model, run, data, source, reporter)
    return run, data, model


def _require_same_data(precedent: Run, cache: Cache, data: TrainingData) -> None:
    precedent.require_its_features(data.images)
    precedent.require_its_splits(cache, data.origin.splits)
    tables = filter(None, (data.train, data.val, data.calibration))
    used = [image_id for table in tables for image_id in table.image_ids()]
    if error := precedent.changed_images(data.images, used):
        raise error


def _stepper(
    model: VQAModel,
    data: TrainingData,
    config: Config,
    device: torch.device,
    world: World,
    reporter: Reporter,
) -> Stepper:
    objective = (
        DebiasedObjective(model, data.train, data.vocabulary, config.optim.entropy_weight)
        if config.optim.learned_mixin
        else Objective(model)
    )
    replays = can_replay(model, config, device, world)
    paths = world.on_main(lambda: chosen_paths(config, replays, device, reporter))
    return Stepper(objective, config, device, world, paths)


def _inputs(cache: Cache, data: TrainingData, source: Run | None) -> Inputs:
    """What the run has seen. With `--init`, that includes what its source saw."""
    own = Inputs.of(data.images, data.train, data.val, data.calibration)
    own = own._replace(division=data.division.hashed())
    inherited = inputs_of(source, cache) if source else None
    return own.after(inherited) if inherited else own


def _warn_of_mismatches(run: Run, source: Run | None, data: TrainingData, reporter: Reporter) -> None:
    for name, split in run.origin.splits.items():
        for each in (run, source) if source else (run,):
            if warning := each.other_parser(split.parser, f"split {name!r}"):
                reporter.warn(warning)
    if source and (warning := foreign_features(source, data.images, data.train.image_ids())):
        reporter.warn(warning)
    if data.val and run.inputs and (shared := run.inputs.shared(data.images, data.val))[0]:
        reporter.warn(
            "training and validation share {:,} images and {:,} questions, so the accuracy is too high. "
            "`dcgcn-preprocess split` divides by image".format(*shared)
        )
    if warning := cut_short(data.train, run):
        reporter.warn(warning)


@contextmanager
def _advice_on_memory(run: Path, config: Config, world: World) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # torch has a class for its own allocations on a GPU, and only wordings for the rest.
        if not (isinstance(error, torch.OutOfMemoryError | MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        size = config.optim.batch_size
        parts = config.system.accumulate
        at_once = questions_at_once(config, world)
        remedy = (
            f"Keep batch_size={size} and add --set accumulate={2 * parts} --resume, which takes "
            f"{math.ceil(at_once / 2)} at a time for the same update. Or choose a smaller model."
        )
        problem = f"training ran out of memory with {at_once} questions at a time, and any checkpoint is kept"
        raise InputError(run, problem, remedy if at_once > 1 else "Choose a smaller model.") from error


def _advise_on_ranks(batch_size: int, ranks: int, device: torch.device, reporter: Reporter) -> None:
    each = math.ceil(batch_size / ranks)
    reporter.note(f"each of the {ranks} ranks takes {each} of a batch's {batch_size} questions")
    if device.type == "cuda" and each < LEAST_BATCH_A_GPU:
        reporter.warn(
            f"with {each} questions a GPU, launching takes longer than computing, so one GPU may be faster: "
            f"try --set batch_size={LEAST_BATCH_A_GPU * ranks}"
        )


def _last_checkpoint(run: Run, reporter: Reporter) -> Checkpoint:
    if not (run.folder / STATE).exists():
        raise InputError(
            run.folder, f"cannot be resumed without its {STATE}", "Restore it, or give a new --out."
        )
    checkpoint = Checkpoint.load(run.folder / STATE)
    planned = run.config.optim.epochs
    epochs, batches = len(checkpoint.position.history), checkpoint.position.batches
    if epochs + bool(batches) > planned:
        raise InputError(run.folder, f"is past epoch {planned}", "Give more --epochs, or none.")
    reporter.note(
        "all epochs are done"
        if epochs == planned
        else f"resuming at epoch {epochs + 1}, batch {batches + 1:,}"
    )
    return checkpoint


def _introduce(run: Run, data: TrainingData, stepper: Stepper, devices: str, reporter: Reporter) -> None:
    weights = sum(weight.numel() for weight in stepper.model.parameters())
    reporter.note(
        f"{type(stepper.model).__name__}, preset {run.config.preset}: {weights:,} weights, "
        f"{len(run.vocabulary.words):,} words, {len(run.vocabulary.answers):,} answers, "
        f"in {stepper.precision.name} on {devices}"
    )
    validation = (
        f"validating on {len(data.val):,}" if data.val else "no validation: the last weights are kept"
    )
    if (settings := run.config.data).folds:
        reporter.note(f"{run.folder} holds out 1 of {settings.folds} folds, by {settings.group or 'image'}")
    reporter.note(f"training on {len(data.train):,} questions; {validation}")
    if data.calibration:
        reporter.note(
            f"{len(data.calibration):,} more questions are set aside to calibrate the confidences. "
            "--set calibration_share=0 trains on them instead"
        )
    if stepper.precision.is_emulated:
        reporter.warn("this device only emulates bfloat16, so fp32 is faster")
