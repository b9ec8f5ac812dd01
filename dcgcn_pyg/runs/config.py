"""A run's settings. The presets build on the defaults here.

Change a setting with `dcgcn-train --set optim.lr=3e-4`, or with `train(..., lr=3e-4)` in Python. You may
leave out the section, as in `--set lr=3e-4`. `--config FILE` reads settings from JSON, TOML or YAML, laid out
like a run's `config.json`.

A preset changes the defaults, a config file overrides the preset, flags override the file, and `--set`
overrides everything. The default preset, `auto`, starts from one of the others and adapts it to the data:

- It validates on a split named `val`, `valid`, `validate`, `validation` or `dev`. Without one, it keeps the
  last epoch, or from 100,000 questions on it validates on about 5,000 of them.
- It trains a small data set for more epochs, up to 60, and lets the model give every answer that occurs in
  it.
- It sets `optim.margin`, so that an earlier epoch is kept only if it leads by more than chance would.
- For a large data set on a GPU, it takes the `paper` preset. That choice has not been measured.
"""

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
    """What a run trains and validates on.

    Args:
        features: The cache's feature set.
        train: The splits to train on, joined by `+`. Beside another split, Visual Genome adds only questions
            about that split's images whose answer is in the list, so no validation image leaks in.
        val: The split to validate on, or `none`. By default it is `val`, if the cache has that split and
            nothing is held out.
        holdout: Validate on this share of the training images. Every seed holds out the same ones.
        calibration_share: Without validation data, set aside at most this share of the training questions, to
            calibrate the confidences on. About 500 are enough. With 0, the run trains on every question.
        folds: Cross-validate with this many folds.
        fold: The fold that this run holds out, counted from 0. `--folds` sets it for each run.
        group: A field of the questions, such as a patient. Questions with the same value stay on one side of
            folds and holdouts, and a value that training has is left out of validation. By default it is the
            field that the training split, or a relative of it, was divided by.
        glove: A file of word vectors to start from, in GloVe's text format or its zip archive.
        text_encoder: An encoder that gives words their first vectors: a hub id, a folder or a plug-in's name.
        answers: A file of the answers to choose from: a JSON or pickled list, a map from answer to index,
            OpenVQA's `answer_dict.json`, or text with an answer on each line.
        max_answers: Without `answers`, the model chooses from this many of the commonest training answers.
        target: `soft` trains on what each answer would score, and `consensus` on one answer.
        max_words: Later words of a question are cut off.
        max_relations: This many of the commonest relations get an edge type each, and the rest share one.
            With 0, edges have no labels.
        dropped_relations: Words with these dependency relations are dropped, as in `det,case`. `dep:symbol`
            drops signs such as `<`.
        iou_threshold: The pruned image graph joins two boxes if their intersection over union exceeds this.
        standardize: Give each feature channel zero mean and unit variance, as measured on training images.
    """

    features: str = "default"
    train: str = "train"
    val: str | None = None
    holdout: Probability = 0.0
    calibration_share: Probability = 0.1
    folds: NonNegativeInt = 0
    fold: NonNegativeInt = 0
    group: str | None = None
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
        if self.folds == 1 or self.fold >= max(self.folds, 1):
            raise ValueError("--folds needs at least 2, and data.fold counts them from 0")

    @property
    def train_splits(self) -> list[str]:
        return self.train.split("+")


class OptimSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    """How the weights are updated.

    Args:
        optimizer: The optimiser. `muon` (Jordan et al., 2024) leaves biases, word vectors and the classifier
            to AdamW.
        epochs: The number of passes over the training questions. It stretches the whole schedule.
        patience: Stop after this many epochs without a better validation accuracy. 0 never stops early.
        margin: The last epoch is kept unless an earlier one leads it by more than this many points.
        batch_size: The questions in one update, over all GPUs.
        lr: The highest learning rate.
        betas: Adam's two decay rates. The second is also RMSprop's alpha.
        weight_decay: This is decoupled with `adamw` and `muon`, and an L2 penalty with the others. Biases and
            norms get none.
        schedule: `steps` is DC-GCN's: of 20 epochs, three warm up, and the rate is multiplied by 0.2 at
            epochs 16, 18 and 20. `linear` rises for a tenth of the run and then falls to zero.
            `plateau` rises for at most 200 steps and falls over the last 40%.
        curriculum: For each of the first epochs, the share of the questions to train on, shortest first, as
            in `0.25,0.5`. The last epoch has them all.
        max_gradient_norm: Gradients are clipped to this norm. 0 does not clip.
        label_smoothing: The share of a target that is spread over all answers.
        prior_bias: Start the output's bias at each answer's frequency.
        learned_mixin: Train with the learned-mixin loss (Clark et al., 2019), for a test set whose answer
            priors differ from training's. It costs accuracy where they do not differ.
        entropy_weight: The weight of that loss's entropy penalty.
    """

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
    """How the work is done, not what is learned: a resumed run may change these.

    Args:
        device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a CUDA GPU if there is one.
        precision: `auto` is `fp32` on a CPU. On a GPU that passes the start-up check, it is `bf16` if the GPU
            has that, and otherwise `fp16`. Even in `fp32`, cuDNN uses TF32 unless `NVIDIA_TF32_OVERRIDE=0`.
        accumulate: Cut each batch into this many parts, to save memory. The update stays the same.
        compile: Apply `torch.compile` to the feed-forward blocks.
        static_shapes: Pad batches to a few shapes with blank questions, as CUDA graphs need. The loss is
            unchanged, but a layer such as batch norm sees the blanks. By default it is on with CUDA graphs.
        workers: The processes that load batches. By default there are none on a CPU, and 2 on a GPU.
        start_method: How those processes are started.
        checkpoint_seconds: The time between checkpoints within an epoch.
        tensorboard: Also log each epoch in the run's `tensorboard` folder. It needs the extra of that name.
    """

    device: Annotated[str, Meta(pattern=f"^({DEVICE_NAMES})$")] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    accumulate: PositiveInt = 1
    compile: bool = False
    static_shapes: bool | None = None
    workers: Annotated[int, Meta(ge=0, le=64)] | None = None
    start_method: Literal["fork", "forkserver", "spawn"] = "spawn"
    checkpoint_seconds: NonNegativeInt = 600
    tensorboard: bool = False


class Config(Struct, forbid_unknown_fields=True, kw_only=True):
    """All settings of a run.

    Args:
        preset: `auto` chooses from the data. `paper` has the published sizes and recipe, `small` suits a CPU,
            and `plus` is `small` with pretrained word vectors and the model's other improvements.
        seed: The seed of the initial weights, the order of the questions and dropout.
        init: A run to fine-tune, such as `builtin:scenes`. The new run takes its model, settings and weights,
            and adds the new words and answers. The features must come from the same extractor. On scenes,
            `auto` may choose `builtin:scenes`, and `null` declines that.
        model.name: The model. By default `auto` chooses it, and the other presets use `dcgcn`.
        model.image_graph: Which regions are joined. `pruned` joins boxes that overlap, `relations` is the
            scene graph, `spatial` joins each box to its 15 nearest, `complete` joins all, and `none` has no
            edges. It may also name your own graph, whose keywords are settings too, as in `graph.neighbours`.
        model.question_only: Hide the image from the model, as a baseline.
    """

    preset: str = "paper"
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    init: str | None = None
    model: dict[str, Any] = field(default_factory=lambda: {"name": "dcgcn"})  # and its keywords
    graph: dict[str, Any] = field(default_factory=dict)  # the keywords of the image graph's function
    data: DataSettings = field(default_factory=DataSettings)
    optim: OptimSettings = field(default_factory=OptimSettings)
    system: SystemSettings = field(default_factory=SystemSettings)

    def __post_init__(self) -> None:
        if not isinstance(self.model.get("name"), str):
            raise ValueError("the model has no name")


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
