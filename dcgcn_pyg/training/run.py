"""The run folder. `docs/training.md` gives its format."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from dcgcn_preprocess.cache.manifest import FeatureRecipe
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.files import write_atomically
from dcgcn_preprocess.versioned import decode_versioned
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models import build_model
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.nn.learned_mixin import LearnedMixin
from dcgcn_pyg.training.checkpoint import FORMAT, RESTORE, Checkpoint, EpochMetrics, Position
from dcgcn_pyg.training.config import Config

RECORD = "run.json"
CONFIG = "config.json"
VOCABULARY = "vocabulary.json"
METRICS = "metrics.jsonl"
WEIGHTS = "model.safetensors"
STATE = "state.safetensors"
Document = TypeVar("Document")


class SplitOrigin(Struct):
    fingerprint: str
    parser: dict[str, str]


class Origin(Struct, kw_only=True):
    """How the run's regions and parses were made."""

    format: int = FORMAT
    features: FeatureRecipe
    splits: dict[str, SplitOrigin]


class _Lists(Struct):
    words: list[str]
    answers: list[str]


@dataclass
class Run:
    folder: Path
    origin: Origin
    config: Config
    vocabulary: Vocabulary

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if not (folder / RECORD).is_file():
            raise InputError(folder, f"is not a run (it has no {RECORD})", "Give the --out of `dcgcn-train`.")
        origin = decode_versioned((folder / RECORD).read_bytes(), Origin, FORMAT, folder / RECORD)
        if not has_progress(folder):
            raise InputError(
                folder, "has no weights yet", "Wait for `dcgcn-train`, or repeat it with --resume."
            )
        lists = _read(folder / VOCABULARY, _Lists)
        return cls(folder, origin, read_config(folder), Vocabulary(lists.words, lists.answers))

    def write_description(self) -> None:
        """The record goes first: it marks the folder as ours."""
        lists = _Lists(self.vocabulary.words, self.vocabulary.answers)
        for name, document in ((RECORD, self.origin), (CONFIG, self.config), (VOCABULARY, lists)):
            write_atomically(self.folder / name, msgspec.json.format(msgspec.json.encode(document)) + b"\n")

    def write_metrics(self, history: list[EpochMetrics]) -> None:
        write_atomically(self.folder / METRICS, msgspec.json.Encoder().encode_lines(history))

    def read_metrics(self) -> list[EpochMetrics]:
        path = self.folder / METRICS
        try:
            return msgspec.json.Decoder(EpochMetrics).decode_lines(
                path.read_bytes() if path.exists() else b""
            )
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(path, f"is damaged ({error})", RESTORE) from error

    def new_model(self) -> VQAModel:
        sizes = len(self.vocabulary.words), len(self.vocabulary.answers), self.origin.features.width
        model = build_model(self.config.model, *sizes)
        if self.config.optim.learned_mixin:
            model.mixin = LearnedMixin(model.classifier.weight.size(1), model.has_softmax)
        return model

    def best_model(self) -> tuple[VQAModel, Position]:
        """In evaluation mode, with how far the run had come when it was saved."""
        path = self.folder / (WEIGHTS if (self.folder / WEIGHTS).exists() else STATE)
        checkpoint, model = Checkpoint.load(path), self.new_model()
        if path.name == STATE and checkpoint.position.history[1:]:
            raise InputError(self.folder / WEIGHTS, "is missing", RESTORE)
        checkpoint.restore_model(model, self.folder)
        return model.eval(), checkpoint.position

    def require_its_features(self, images: FeatureSet) -> None:
        if images.recipe != self.origin.features:
            raise InputError(
                images.place,
                f"comes from {images.recipe}, but {self.folder} was trained on {self.origin.features}",
                "Choose a set that was made the same way with --features.",
            )


def has_progress(folder: Path) -> bool:
    return any((folder / name).exists() for name in (STATE, WEIGHTS))


def read_config(folder: Path) -> Config:
    return _read(folder / CONFIG, Config)


def _read(path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        raise InputError(path, "is missing", RESTORE) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(path, f"is damaged ({error})", RESTORE) from error
