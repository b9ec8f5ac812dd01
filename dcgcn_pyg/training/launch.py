"""Starting or resuming a run."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.files import is_unused, sole_writer
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.training.checkpoint import Checkpoint, Position
from dcgcn_pyg.training.choices import Choice, chosen_value, new_config, resumed_config
from dcgcn_pyg.training.config import Config
from dcgcn_pyg.training.corpus import Corpus, default_val, read_corpus
from dcgcn_pyg.training.fine_tuning import inherited_choices, take_weights, with_words_of
from dcgcn_pyg.training.initial_weights import first_model
from dcgcn_pyg.training.loop import Trainer
from dcgcn_pyg.training.objective import DebiasedObjective, Objective
from dcgcn_pyg.training.reporter import Reporter
from dcgcn_pyg.training.run import CONFIG, RECORD, STATE, Run, has_progress, read_config
from dcgcn_pyg.training.signals import deferred_signals
from dcgcn_pyg.training.step import Stepper
from dcgcn_pyg.training.team import Team
from dcgcn_pyg.training.tensorboard_log import require_tensorboard


def train(
    cache_folder: Path, out: Path, choices: Sequence[Choice], resume: bool, team: Team, reporter: Reporter
) -> Position:
    cache = Cache(cache_folder)
    with ExitStack() as stack:
        team.from_leader(lambda: _claim(out, resume, stack))
        config, earlier = team.from_leader(lambda: _settings(cache, out, choices, resume))
        if config.system.tensorboard:
            require_tensorboard()
        device = team.device(config.system.device)
        corpus = read_corpus(cache, config.data, reporter.note, earlier.vocabulary if earlier else None)
        if earlier:
            _require_same_data(earlier, corpus, cache)
        source = Run.open(Path(config.init)) if config.init and not earlier else None
        if source:
            source.require_its_features(corpus.images)
            corpus = replace(corpus, vocabulary=with_words_of(source, corpus.vocabulary))
        run = Run(out, corpus.origin, config, corpus.vocabulary)
        model = run.new_model() if earlier else first_model(run, corpus, reporter.note)
        if source:
            take_weights(model, corpus.vocabulary, source, reporter.note)
        stepper = Stepper(_objective(model, config, corpus), config, device, team)
        _introduce(
            run, corpus, stepper, f"{team.size} x {device.type}" if team.size > 1 else device.type, reporter
        )

        system, part_size = config.system, min(stepper.part_size, len(corpus.train))
        loader = stack.enter_context(
            Loader(corpus.images, part_size, device, system.workers, system.start_method)
        )
        trainer = Trainer(
            run, corpus, stepper, loader, team, stack.enter_context(deferred_signals()), reporter
        )
        if earlier:
            trainer.resume(team.from_leader(lambda: _last_state(run, reporter)))
        team.from_leader(run.write_description)
        return trainer.train()


def _claim(out: Path, resume: bool, stack: ExitStack) -> None:
    """Lock the folder. A run that ended before its first checkpoint counts as empty."""
    if not (out / RECORD).exists() and (out.is_file() or not is_unused(out)):
        raise InputError(out, "is neither a run nor an empty folder", "Give --out a new folder.")
    stack.enter_context(sole_writer(out))
    if has_progress(out) and not resume:
        raise InputError(out, "already holds a run", "Add --resume to go on with it, or give a new --out.")


def _settings(cache: Cache, out: Path, choices: Sequence[Choice], resume: bool) -> tuple[Config, Run | None]:
    if has_progress(out):
        earlier = Run.open(out)
        return resumed_config(earlier.config, choices, out), earlier
    if resume and (out / CONFIG).exists():
        return resumed_config(read_config(out), choices, out), None
    if init := chosen_value(choices, "init"):
        choices = [*inherited_choices(Run.open(Path(init))), *choices]
    config = new_config(choices)
    if config.data.val is None:
        config = new_config([*choices, Choice("data.val", default_val(cache, config.data), "--val")])
    return config, None


def _require_same_data(earlier: Run, corpus: Corpus, cache: Cache) -> None:
    earlier.require_its_features(corpus.images)
    for name, origin in corpus.origin.splits.items():
        if origin != earlier.origin.splits.get(name):
            problem = f"split {name!r} differs from the one that {earlier.folder} was started on"
            raise InputError(cache.folder, problem, "Give the same cache, or a new --out.")


def _objective(model: VQAModel, config: Config, corpus: Corpus) -> Objective:
    if config.optim.learned_mixin:
        return DebiasedObjective(model, corpus.train, corpus.vocabulary, config.optim.entropy_weight)
    return Objective(model)


def _last_state(run: Run, reporter: Reporter) -> Checkpoint:
    if not (run.folder / STATE).exists():
        raise InputError(
            run.folder, f"cannot be resumed without its {STATE}", "Restore it, or give a new --out."
        )
    checkpoint = Checkpoint.load(run.folder / STATE)
    epochs, batches = len(checkpoint.position.history), checkpoint.position.batches
    if epochs + bool(batches) > run.config.optim.epochs:
        raise InputError(
            run.folder, f"is past epoch {run.config.optim.epochs}", "Give more --epochs, or none."
        )
    finished = epochs == run.config.optim.epochs
    reporter.note(
        "all epochs are done" if finished else f"resuming at epoch {epochs + 1}, batch {batches + 1:,}"
    )
    return checkpoint


def _introduce(run: Run, corpus: Corpus, stepper: Stepper, devices: str, reporter: Reporter) -> None:
    weights = sum(weight.numel() for weight in stepper.model.parameters())
    reporter.note(
        f"{type(stepper.model).__name__}, preset {run.config.preset}: {weights:,} weights, "
        f"{len(run.vocabulary.words):,} words, {len(run.vocabulary.answers):,} answers, "
        f"in {stepper.precision.name} on {devices}"
    )
    validation = (
        f"validating on {len(corpus.val):,}" if corpus.val else "no validation: the last weights are kept"
    )
    reporter.note(f"training on {len(corpus.train):,} questions; {validation}")
    if stepper.precision.is_emulated:
        reporter.note("warning: this device only emulates bfloat16, so fp32 is faster")
