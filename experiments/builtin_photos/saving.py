"""Builds the model of `builtin:photos`, and writes it as a calibrated run."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.encoders.owlvit import OwlDetector
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_pyg import Encoders, Vocabulary
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import UNKNOWN
from dcgcn_pyg.evaluation.calibration import Calibration, leading_logits
from dcgcn_pyg.models.advisers import AdvisersAlone
from dcgcn_pyg.models.base import build_model
from dcgcn_pyg.runs.checkpoint import Checkpoint, Position
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.runs.folder import INPUTS, WEIGHTS, Origin, Run, SplitOrigin
from dcgcn_pyg.runs.inputs import Inputs
from dcgcn_pyg.training.settings import Override, new_config
from experiments.builtin_photos.teaching import Lesson

VOCABULARY = Vocabulary([UNKNOWN], ["yes", "no"])
JOINT_WIDTH = 768
TILES = 14
# The run is for photos far more varied than those that it learned from. This is the widest limit, in steps of
# 0.1, that still marks 95% of SLAKE's validation scans.
WIDER_LIMIT = 1.2


def new_run_config(cache: Cache, seed: int) -> Config:
    recipe = cache.features("default").recipe
    detector = recipe.settings["detector"]
    key_width = OwlDetector(Pretrained(), detector).key_width
    encoders = Encoders(detector, recipe.revisions[detector], key_width, JOINT_WIDTH, TILES)
    settings = {"model": "advisers", "preset": "small", "seed": seed, "val": "none", "encoders": encoders}
    return new_config([Override(key, value, "builtin:photos") for key, value in settings.items()])


def untaught_model(config: Config, cache: Cache, parser_weights: Mapping[str, Tensor]) -> AdvisersAlone:
    torch.manual_seed(config.seed)
    model = build_model(
        config.model, len(VOCABULARY.words), len(VOCABULARY.answers), cache.features("default").recipe.width
    )
    assert isinstance(model, AdvisersAlone)
    model.use_vocabulary(VOCABULARY)
    model.advisers.planner.take_weights(_halved(parser_weights))
    return model


@torch.no_grad()
def save_run(
    model: AdvisersAlone, config: Config, cache: Cache, held_out: list[Lesson], folder: Path
) -> None:
    """Stores the weights in half precision, and calibrates them on questions that they did not learn from."""
    weights = _halved(model.state_dict())
    model.eval().load_state_dict(weights)
    leaders, earned = [], []
    for batch, is_right, _ in held_out:
        logits = model(batch)
        leaders.append(leading_logits(logits))
        earned.append(is_right.gather(1, logits.argmax(dim=1, keepdim=True))[:, 0])
    origin = Origin(
        # Without a precision, it serves features of either.
        features=msgspec.structs.replace(cache.features("default").recipe, precision=None),
        splits={"train": SplitOrigin("generated", cache.split("train").entry.parser)},
        calibrates=True,
        calibration=Calibration.fit(torch.cat(leaders), torch.cat(earned), has_softmax=True),
    )
    folder.mkdir(parents=True, exist_ok=True)
    Run(folder, origin, config, VOCABULARY).write_description()
    Checkpoint(weights, Position()).save(folder / WEIGHTS)
    everyday_photos(cache).save(folder / INPUTS)


def everyday_photos(cache: Cache) -> Inputs:
    """Statistics by which the run tells a scan or a drawing from the photos that it is good at."""
    train, val = (QuestionTable.read(cache.split(name), MAX_QUESTION_WORDS) for name in ("train", "val"))
    inputs = Inputs.of(cache.features("default"), train, calibration=val)
    assert inputs.familiar is not None
    return inputs._replace(
        familiar=inputs.familiar._replace(limit=WIDER_LIMIT * inputs.familiar.limit),
        image_ids=inputs.image_ids[:0],  # A user's own images may well have the same ids.
        contents=inputs.contents[:0],
    )


def _halved(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: each.half() if each.is_floating_point() else each for name, each in weights.items()}
