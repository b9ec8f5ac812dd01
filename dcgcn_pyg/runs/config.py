"""A run's settings. `docs/training.md` describes each, and the presets build on the defaults here."""

from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_preprocess.records.tree import RELATIONS, base_relation
from dcgcn_pyg.data.vocabulary import MAX_RELATIONS
from dcgcn_pyg.models.settings import NonNegativeInt, PositiveInt, Probability

NO_SPLIT = "none"
DEVICE_NAMES = "auto|cpu|mps|cuda|cuda:[0-9]+"
PATH_SETTINGS = ("init", "data.glove", "data.text_encoder", "data.answers")  # Only a new run reads them.
LEFT_OUT = ".../"


class DataSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    features: str = "default"
    train: str = "train"
    val: str | None = None  # A run settles it: "val" if the cache has that split and nothing is held out.
    holdout: Probability = 0.0
    glove: str | None = None
    text_encoder: str | None = None
    answers: str | None = None
    max_answers: PositiveInt = 3129
    target: Literal["soft", "consensus"] = "soft"
    max_words: PositiveInt = MAX_QUESTION_WORDS  # No question has more.
    max_relations: NonNegativeInt = MAX_RELATIONS
    dropped_relations: tuple[str, ...] = ()
    iou_threshold: Probability = 0.0
    standardize: bool = False

    def __post_init__(self) -> None:
        for relation in self.dropped_relations:
            if base_relation(relation) not in RELATIONS:
                raise ValueError(f"{relation!r} is none of the relations {', '.join(RELATIONS)}")
        if self.glove and self.text_encoder:
            raise ValueError("--glove and data.text_encoder would both give the words their vectors")
        if self.val in self.train_splits:
            raise ValueError(f"split {self.val!r} is in both --train and --val (--val none leaves it out)")
        if len(set(self.train_splits)) < len(self.train_splits):
            raise ValueError(f"--train {self.train} names a split twice")
        if self.holdout and self.val not in (None, NO_SPLIT):
            raise ValueError("--holdout takes the place of --val, so only one can be given")

    @property
    def train_splits(self) -> list[str]:
        return self.train.split("+")


class OptimSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    optimizer: Literal["adam", "adamw", "adamax", "rmsprop", "muon"] = "adam"
    epochs: PositiveInt = 20
    patience: NonNegativeInt = 0
    margin: Annotated[float, Meta(ge=0, lt=1e30)] = 0.0
    batch_size: PositiveInt = 64
    lr: Annotated[float, Meta(gt=0, lt=1e30)] = 1e-4
    betas: tuple[Probability, Probability] = (0.9, 0.99)
    weight_decay: Annotated[float, Meta(ge=0, lt=1e30)] = 0.0
    schedule: Literal["steps", "linear", "plateau", "constant"] = "steps"
    curriculum: tuple[Annotated[float, Meta(gt=0, le=1)], ...] = ()
    max_gradient_norm: Annotated[float, Meta(ge=0, lt=1e30)] = 0.0
    label_smoothing: Probability = 0.0
    prior_bias: bool = False
    learned_mixin: bool = False
    entropy_weight: Annotated[float, Meta(ge=0, lt=1e30)] = 0.36


class SystemSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    """How the work is done, not what is learned: a resumed run may change these."""

    device: Annotated[str, Meta(pattern=f"^({DEVICE_NAMES})$")] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    accumulate: PositiveInt = 1
    compile: bool = False
    static_shapes: bool | None = None  # By default, where CUDA graphs are used.
    workers: Annotated[int, Meta(ge=0, le=64)] | None = None
    start_method: Literal["fork", "forkserver", "spawn"] = "spawn"
    checkpoint_seconds: NonNegativeInt = 600
    tensorboard: bool = False


class Config(Struct, forbid_unknown_fields=True, kw_only=True):
    preset: str = "paper"
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    init: str | None = None
    model: dict[str, Any] = field(default_factory=lambda: {"name": "dcgcn"})  # and its keywords
    data: DataSettings = field(default_factory=DataSettings)
    optim: OptimSettings = field(default_factory=OptimSettings)
    system: SystemSettings = field(default_factory=SystemSettings)

    def __post_init__(self) -> None:
        if not isinstance(self.model.get("name"), str):
            raise ValueError("the model has no name")
        if self.model.get("answer_vectors") and not self.data.text_encoder:
            raise ValueError("model.answer_vectors come from a data.text_encoder, and none is set")


def shareable(path: str | None) -> str | None:
    """As a run stores it. Folders outside the working one can name their owner, so they are left out."""
    if path is None:
        return None
    parsed = PureWindowsPath(path)  # It takes both kinds of slash.
    is_outside = parsed.anchor or path.startswith("~") or ".." in parsed.parts
    return LEFT_OUT + parsed.name if is_outside else path


def with_shareable_paths(config: Config) -> Config:
    data = config.data
    paths = {name: shareable(getattr(data, name)) for name in ("glove", "text_encoder", "answers")}
    return replace(config, init=shareable(config.init), data=replace(data, **paths))
