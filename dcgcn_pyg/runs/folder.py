"""The run folder.

- `run.json`: the format's version, how the features and parses were made, and the calibration.
- `config.json`: every setting. A path outside the working folder is stored as `.../NAME`.
- `vocabulary.json`: `words`, of which the first stands for all unknown ones, `answers` and any `relations`.
- `inputs.safetensors`: fingerprints of the images and questions that the run was given, and which images
  it held out.
- `model.safetensors`: the weights of the epoch that is kept.
- `state.safetensors`: the last weights and the optimiser's state. Only resuming needs it.
- `metrics.jsonl`: a line for each epoch.

A folder of seeds holds runs named `seed-N`. A folder of folds holds runs or folders of seeds named `fold-N`,
and in `folds.json` the settings as they were given.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
from msgspec import Struct

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import decode_versioned, write_atomically
from dcgcn_preprocess.cache.memos import StoredGroundings
from dcgcn_preprocess.cache.reader import Cache, FeatureSet
from dcgcn_preprocess.encoders import DISTINCT
from dcgcn_preprocess.graphs.parsing.symbols import SYMBOL
from dcgcn_preprocess.records.recipe import FeatureRecipe
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.evaluation.calibration import Calibration
from dcgcn_pyg.models.base import VQAModel, build_model
from dcgcn_pyg.runs.builtin import builtin_folder, builtin_name
from dcgcn_pyg.runs.checkpoint import FORMAT, RESTORE, Checkpoint, EpochMetrics, Position
from dcgcn_pyg.runs.config import Config, with_shareable_paths
from dcgcn_pyg.runs.inputs import Inputs

RECORD = "run.json"
CONFIG = "config.json"
VOCABULARY = "vocabulary.json"
METRICS = "metrics.jsonl"
WEIGHTS = "model.safetensors"
STATE = "state.safetensors"
INPUTS = "inputs.safetensors"
FILES = RECORD, CONFIG, VOCABULARY, METRICS, WEIGHTS, INPUTS, STATE
SEED_PREFIX, FOLD_PREFIX = "seed-", "fold-"
HUB = re.compile(r"hf:/+")  # A Path makes one slash of the two.
Document = TypeVar("Document")


class SplitOrigin(Struct):
    fingerprint: str
    parser: dict[str, str]


class Origin(Struct, kw_only=True):
    """How the run's regions and parses were made."""

    format: int = FORMAT
    features: FeatureRecipe
    splits: dict[str, SplitOrigin]
    holds_out_copies: bool = False  # of a held-out image too. Format 1 went by ids alone.
    calibrates: bool = False  # A run from before calibration keeps its scores, also when it is resumed.
    calibration: Calibration | None = None


class _Lists(Struct, omit_defaults=True):
    words: list[str]
    answers: list[str]
    relations: list[str] = []


@dataclass
class Run:
    folder: Path
    origin: Origin
    config: Config
    vocabulary: Vocabulary
    inputs: Inputs | None = None  # Runs of the first release have none.

    @classmethod
    def open(cls, place: str | PathLike[str]) -> "Run":
        """A folder, `builtin:NAME` or `hf://USER/REPO`."""
        folder = local_folder(place)
        if inside := runs_in(folder):
            kind, first = "folds" if fold_folders(folder) else "seeds", inside[0].relative_to(folder)
            remedy = f"Name one, such as {fspath(place).rstrip('/')}/{first.as_posix()}."
            raise InputError(place, f"is a folder of {kind}", remedy)
        if not (folder / RECORD).is_file():
            raise InputError(place, f"is not a run (it has no {RECORD})", "Give the --out of `dcgcn-train`.")
        origin = read_origin(folder)
        if not has_progress(folder):
            raise InputError(
                folder, "has no weights yet", "Wait for `dcgcn-train`, or repeat it with --resume."
            )
        lists = _read(folder / VOCABULARY, _Lists)
        inputs = Inputs.load(folder / INPUTS) if (folder / INPUTS).exists() else None
        vocabulary = Vocabulary(lists.words, lists.answers, lists.relations)
        return cls(folder, origin, read_config(folder), vocabulary, inputs)

    @property
    def name(self) -> str:
        """What messages and pages call it."""
        return builtin_name(self.folder) or str(self.folder)

    @property
    def is_builtin(self) -> bool:
        """Whether it comes with the package. Then the user neither trained it nor can train it again."""
        return builtin_name(self.folder) is not None

    def write_description(self) -> None:
        """The record goes first, to mark the folder as ours. In an older run its new format goes last."""
        lists = _Lists(self.vocabulary.words, self.vocabulary.answers, self.vocabulary.relations)
        config = with_shareable_paths(self.config)
        documents = (RECORD, self.origin), (CONFIG, config), (VOCABULARY, lists)
        for name, document in documents[:: -1 if has_progress(self.folder) else 1]:
            write_json(self.folder / name, document)
        if self.inputs:
            self.inputs.save(self.folder / INPUTS)

    def write_record(self) -> None:
        write_json(self.folder / RECORD, self.origin)

    @property
    def calibration(self) -> Calibration | None:
        """None until training has ended, and if there were too few questions to fit one."""
        return self.origin.calibration

    def write_metrics(self, history: Sequence[EpochMetrics | Mapping[str, Any]]) -> None:
        write_atomically(self.folder / METRICS, msgspec.json.Encoder().encode_lines(history))

    def read_metrics(self) -> list[EpochMetrics]:
        path = self.folder / METRICS
        try:
            return msgspec.json.Decoder(EpochMetrics).decode_lines(
                path.read_bytes() if path.exists() else b""
            )
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(path, f"is damaged ({error})", RESTORE) from error

    def batcher(self, table: QuestionTable, model: VQAModel, *, training: bool = False) -> Batcher:
        return Batcher(
            table,
            self.vocabulary,
            image_graph=model._image_graph,
            graph_settings=self.config.graph,
            iou_threshold=self.config.data.iou_threshold,
            targets=training,
            share_images=model.shares_images and not training,
            labels=model.reads_labels,
            pairs=model.reads_pairs,
            grounding=model.reads_grounding,
            needs_groundings=self.needs_groundings(model),
        )

    def needs_groundings(self, model: VQAModel) -> bool:
        """Whether the joint encoder and the detector must read each question for this model."""
        return model.reads_grounding and model.needs_photo and self.origin.features.is_grounded

    @cached_property
    def knows_every_word(self) -> bool:
        """Whether a text encoder gives any word a vector. That may depend on the model's settings."""
        return bool(self._new_model().knows_every_word)

    @cached_property
    def has_more_answers(self) -> bool:
        """Whether it can give answers that its list lacks."""
        return self._new_model().has_more_answers

    def lacks_answers(self, images: FeatureSet) -> bool:
        """Whether its model reads the joint encoder's answers, and the cache is too old to have them."""
        return (
            images.recipe.is_grounded
            and StoredGroundings(images).lacks_answers
            and self._new_model().reads_answers
        )

    def best_checkpoint(self) -> Checkpoint:
        path = self.folder / (WEIGHTS if (self.folder / WEIGHTS).exists() else STATE)
        checkpoint = Checkpoint.load(path)
        if path.name == STATE and checkpoint.position.history[1:]:
            raise InputError(self.folder / WEIGHTS, "is missing", RESTORE)
        return checkpoint

    def best_model(self) -> tuple[VQAModel, Position]:
        """In evaluation mode, with how far the run had come when it was saved."""
        model = self._new_model()
        checkpoint = self.best_checkpoint()
        checkpoint.restore_model(model, self.folder)
        model.use_vocabulary(self.vocabulary)
        # These save building it again.
        self.knows_every_word = bool(model.knows_every_word)
        self.has_more_answers = model.has_more_answers
        return model.eval(), checkpoint.position

    def _new_model(self) -> VQAModel:
        sizes = len(self.vocabulary.words), len(self.vocabulary.answers), self.origin.features.width
        with torch.random.fork_rng(devices=[]):
            return build_model(self.config.model, *sizes, self.config.graph)

    def require_its_features(self, images: FeatureSet) -> None:
        if not images.recipe.matches(self.origin.features):
            raise InputError(
                images.place,
                f"comes from {images.recipe}, but {self.name} was trained on {self.origin.features}",
                "Choose a set that was made the same way with --features."
                + " `dcgcn-preprocess images --keep-duplicates` makes one."
                * (images.recipe.settings == self.origin.features.settings | {DISTINCT: True}),
            )

    def changed_images(self, images: FeatureSet, image_ids: Sequence[str]) -> InputError | None:
        if not (self.inputs and (changed := self.inputs.changed(images, image_ids))):
            return None
        return InputError(
            images.place,
            f"{len(changed):,} images, such as {changed[0]}, "
            f"have other features than when {self.name} was trained",
            "Put the first ones back with `dcgcn-preprocess images --replace`, or train a new run.",
        )

    def other_parser(self, parser: Mapping[str, str], of_what: str) -> str | None:
        """A warning, unless that parser parsed some of the training questions."""
        used = [
            self.origin.splits[name].parser
            for name in self.config.data.train_splits
            if name in self.origin.splits
        ]
        if not used or parser in used:
            return None
        if self.is_builtin and parser["name"] == used[0]["name"]:  # It serves whichever version is installed.
            return None
        ours, theirs = (
            " ".join(each.values()) if parser["name"] == used[0]["name"] else each["name"]
            for each in (parser, used[0])
        )
        return (
            f"{ours} parsed {of_what}, and {theirs} the training questions of {self.name}: "
            "use one parser for both"
        )

    def require_its_splits(self, cache: Cache, names: Iterable[str]) -> None:
        for name in names:
            entry = cache.split(name).entry
            if SplitOrigin(entry.fingerprint, entry.parser) != self.origin.splits.get(name):
                problem = f"split {name!r} differs from the one that {self.name} was started on"
                raise InputError(cache.folder, problem, "Give the same cache, or train a new run.")


def local_folder(place: str | PathLike[str]) -> Path:
    """Where a place's files are.

    `hf://USER/REPO[@REVISION][/FOLDER]` goes to the hub's cache, without the optimiser's state.
    """
    if not (prefix := HUB.match(fspath(place))):
        return builtin_folder(place) or Path(place)
    from huggingface_hub import snapshot_download

    user, repository, *inside = [*fspath(place)[prefix.end() :].split("/"), ""]
    repository, _, revision = repository.partition("@")
    folder = "".join(f"{name}/" for name in inside if name)
    within = "", f"{SEED_PREFIX}*/", f"{FOLD_PREFIX}*/"
    wanted = [f"{folder}{run}{name}" for run in within for name in FILES if name != STATE]
    try:
        found = Path(
            snapshot_download(f"{user}/{repository}", revision=revision or None, allow_patterns=wanted),
            folder,
        )
    except Exception as error:  # The hub's client lets those of its HTTP library through.
        cause = str(error).strip().partition("\n")[0]
        remedy = "Check hf://USER/REPO and the network. A private repository needs `hf auth login`."
        raise InputError(place, f"cannot be downloaded ({cause})", remedy) from error
    if not found.exists():
        raise InputError(place, "holds no run", "Upload a run's folder there with `hf upload`.")
    return found


def seed_folders(folder: Path) -> list[Path]:
    """What `--seeds` wrote, by seed."""
    return _numbered(folder, SEED_PREFIX)


def fold_folders(folder: Path) -> list[Path]:
    """What `--folds` wrote, in order. Each is a run or a folder of seeds."""
    return _numbered(folder, FOLD_PREFIX)


def runs_in(folder: Path) -> list[Path]:
    """Of a folder of seeds or folds."""
    return seed_folders(folder) or [
        run for fold in fold_folders(folder) for run in seed_folders(fold) or [fold]
    ]


def _numbered(folder: Path, prefix: str) -> list[Path]:
    found = [] if (folder / RECORD).exists() else folder.glob(f"{prefix}*/")
    numbers = {path: path.name.removeprefix(prefix) for path in found}
    return sorted(
        (path for path in numbers if numbers[path].isdecimal()), key=lambda path: int(numbers[path])
    )


def write_json(path: Path, document: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def has_progress(folder: Path) -> bool:
    return any((folder / name).exists() for name in (STATE, WEIGHTS))


def read_origin(folder: Path) -> Origin:
    return decode_versioned((folder / RECORD).read_bytes(), Origin, FORMAT, folder / RECORD)


def read_config(folder: Path) -> Config:
    """Runs of format 1 were trained without signs such as < and /, so they go on dropping them.

    What formats 1 and 2 call `guided` is today's `guided_exact`.
    """
    config, version = _read(folder / CONFIG, Config), read_origin(folder).format
    if version < 3 and config.model["name"] == "guided":
        config.model["name"] = "guided_exact"
    if version == 1 and SYMBOL not in config.data.dropped_relations:
        config.data.dropped_relations += (SYMBOL,)
    return config


def _read(path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        raise InputError(path, "is missing", RESTORE) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(path, f"is damaged ({error})", RESTORE) from error
