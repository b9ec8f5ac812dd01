"""Teaches the parser of `builtin:scenes` that a "picture" can also be a thing on a wall."""

import re
from random import Random

import torch
from torch import Tensor

from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.text import ENGLISH_MODEL, HubTextEncoder
from dcgcn_pyg import Guided, Predictor
from experiments.builtin_scenes.lexicon import read_lexicon
from experiments.builtin_scenes.teach_parse import questions, teach_parse

QUESTIONS = 24_000
LEARNING_RATE = 6e-4
THINGS_ON_WALLS = ("picture", "picture", "picture", "photo")
# In these wordings it nearly always is the whole photo.
_WHOLE_PHOTO = re.compile(
    r"((on|at|in|towards) the (left|right|top|bottom)( \w+){0,2} of|side of|in|inside|within|this|that|does)"
    r"( the)? (picture|photo)$"
)


def parser_weights(seed: int) -> dict[str, Tensor]:
    torch.manual_seed(seed)
    rng, lexicon = Random(seed), read_lexicon()
    model = Predictor.load("builtin:scenes", device="cpu").model.train()
    assert isinstance(model, Guided)
    encoder = HubTextEncoder(Pretrained(precision="fp32"), ENGLISH_MODEL)

    def calls_the_photo_a_thing(words: list[str], is_condition: list[float]) -> bool:
        ends = (end for end, value in enumerate(is_condition, 1) if value == 1)
        return any(_WHOLE_PHOTO.search(" ".join(words[:end])) for end in ends)

    drawn = questions(lexicon, encoder.tokenizer, rng, THINGS_ON_WALLS)
    source = (each for each in drawn if not calls_the_photo_a_thing(each[0], each[1].words[:, 0].tolist()))
    teach_parse(model, lexicon, encoder, source, QUESTIONS, 1, rng, LEARNING_RATE)
    return model.state_dict()
