"""`grounded`, with its graph and members, against its equations in float64."""

import json
from dataclasses import replace

import pytest
import torch

from dcgcn_pyg import Grounded, Predictor, VQABatch, predict
from dcgcn_pyg.models.grounded.graph import FRAME_WORDS
from tests.models.reference_grounded import Photo, Question, dense_grounded
from tests.test_released_models import FIXTURES, use_released_encoders

RUN, CACHE = FIXTURES / "grounded" / "run", FIXTURES / "grounded" / "cache"
SETTINGS = json.loads((RUN / "config.json").read_text())["model"]
LOOKS, COLOURS = 3, 27  # The widths of the features' first two parts. The detector's keys follow.
TOLERANCE = 1e-9


def batch_of(split):
    """The whole split as the model gets it, in float64."""
    batches = []

    def keep(module, inputs):
        if isinstance(module, Grounded):
            batches.append(inputs[0])

    with torch.nn.modules.module.register_module_forward_pre_hook(keep):
        predict(RUN, CACHE, split, device="cpu")
    (batch,) = batches
    grounding = batch.grounding._replace(states=batch.grounding.states.double())
    return replace(batch, features=batch.features.double(), boxes=batch.boxes.double(), grounding=grounding)


def photo_of(batch, number):
    is_own = batch.regions.batch == number
    looks, colours, keys = batch.features[is_own].split([LOOKS, COLOURS, SETTINGS["key_width"]], dim=1)
    return Photo(batch.boxes[is_own] / batch.image_sizes[number].repeat(2), looks, colours, keys)


def question_of(batch, number, region_count, word_vector):
    grounding, rows = batch.grounding, (batch.words.batch == number).nonzero()[:, 0]
    matches = torch.zeros(len(batch.tokens), int(batch.regions.counts.max()), 3, dtype=torch.float64)
    is_edge = torch.zeros(matches.shape[:2], dtype=torch.bool)
    matches[tuple(grounding.match_edges)] = grounding.matches.double()
    is_edge[tuple(grounding.match_edges)] = True
    for row, word in enumerate(batch.word_texts):  # Only words for things are matched.
        if word in FRAME_WORDS or grounding.directions[row].any():
            matches[row], is_edge[row] = 0, False
    return Question(
        vectors=torch.stack([word_vector(batch.word_texts[row]) for row in rows]).double(),
        tokens=batch.tokens[rows],
        heads=(grounding.heads[rows] - rows[0]).tolist(),
        relations=grounding.relations[rows],
        relation_names=[VQABatch.WORD_EDGE_TYPES[kind] for kind in grounding.relations[rows]],
        directions=grounding.directions[rows].double(),
        states=grounding.states[rows],
        summary=grounding.summaries[number].double(),
        matches=matches[rows, :region_count],
        is_edge=is_edge[rows, :region_count],
        mentioned=[answer for asking, answer in grounding.mentions.T.tolist() if asking == number],
    )


@pytest.mark.parametrize("split", ["test", "train"])
@torch.no_grad()
def test_it_follows_its_equations(split, tmp_path, monkeypatch, forget_plugins):
    word_vector = use_released_encoders(tmp_path / "home", monkeypatch)["word_vector"]
    batch, model = batch_of(split), Predictor.load(RUN, device="cpu").model.double()
    assert len(set(batch.regions.counts)) > 1, "no photo is padded"
    for number, logits in enumerate(model(batch)):
        photo = photo_of(batch, number)
        question = question_of(batch, number, len(photo.boxes), word_vector)
        expected = dense_grounded(model.state_dict(), question, photo, SETTINGS)
        torch.testing.assert_close(logits, expected, rtol=0, atol=TOLERANCE)
