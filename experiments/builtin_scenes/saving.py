"""Builds the model of `builtin:scenes`, and writes it as a calibrated run."""

from pathlib import Path

import msgspec
import torch
from torch.nn.utils.rnn import pad_sequence

from dcgcn_preprocess.encoders.text import ENGLISH_MODEL, load_text_encoder
from dcgcn_preprocess.graphs.parsing import load_parser
from dcgcn_preprocess.records.recipe import FeatureRecipe
from dcgcn_pyg import Guided, Predictor, Vocabulary
from dcgcn_pyg.data.vocabulary import UNKNOWN
from dcgcn_pyg.evaluation.calibration import Calibration
from dcgcn_pyg.models.base import build_model
from dcgcn_pyg.models.guided.scenes import NEVER
from dcgcn_pyg.runs.checkpoint import Checkpoint, Position
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.runs.folder import WEIGHTS, Origin, Run, SplitOrigin
from dcgcn_pyg.training.settings import Override, new_config
from experiments.builtin_scenes.lexicon import Lexicon
from experiments.builtin_scenes.scoring import results_of

SETTINGS = {
    "model": "guided",
    "preset": "small",
    "contextual": True,
    "hidden": 128,
    "steps": 4,
    "dropout": 0.15,
}
VOCABULARY = Vocabulary([UNKNOWN], ["yes", "no"])


def new_run_config(seed: int) -> Config:
    encoder = load_text_encoder(ENGLISH_MODEL)
    width = encoder.encode(["a"]).size(1)
    settings = SETTINGS | {
        "seed": seed,
        "val": "none",
        "num_relations": 1,
        "text_encoder": ENGLISH_MODEL,
        "encoder": ENGLISH_MODEL,
        "encoder_revision": encoder.pretrained.revisions[ENGLISH_MODEL],
        "word_width": width,
    }
    return new_config([Override(key, value, "builtin:scenes") for key, value in settings.items()])


@torch.no_grad()
def untaught_model(config: Config, lexicon: Lexicon) -> Guided:
    torch.manual_seed(config.seed)
    model = build_model(config.model, len(VOCABULARY.words), len(VOCABULARY.answers), 0)
    assert isinstance(model, Guided)
    model.use_vocabulary(VOCABULARY)
    names = [each.name for each in (*lexicon.nouns.values(), *lexicon.attributes.values())]
    model.centre.copy_(load_text_encoder(ENGLISH_MODEL).encode(names[::3]).mean(dim=0))
    # Only the checks decide between yes and no.
    model.readout.polarity.copy_(torch.tensor([1, -1]))
    for weight in model.classifier.parameters():
        weight.zero_()
    return model


def save_run(model: Guided, config: Config, folder: Path) -> None:
    """Stores the weights in half precision, and calibrates them on wordings that they never learned."""
    parser = load_parser("spacy", "en").description
    origin = Origin(features=FeatureRecipe("file", 0), splits={"train": SplitOrigin("generated", parser)})
    run = Run(folder, origin, config, VOCABULARY)
    folder.mkdir(parents=True, exist_ok=True)
    run.write_description()
    weights = {
        name: each.half() if each.is_floating_point() else each for name, each in model.state_dict().items()
    }
    Checkpoint(weights, Position()).save(folder / WEIGHTS)

    results = [each for each in results_of(Predictor.load(folder), "calibration") if each.answers]
    scores = [
        torch.tensor([answer.score for answer in each.answers]).log().clamp(min=NEVER) for each in results
    ]
    earned = torch.tensor([each.is_right for each in results], dtype=torch.float32)
    calibration = Calibration.fit(pad_sequence(scores, True, NEVER), earned, has_softmax=True)
    run.origin = msgspec.structs.replace(origin, calibrates=True, calibration=calibration)
    run.write_record()
