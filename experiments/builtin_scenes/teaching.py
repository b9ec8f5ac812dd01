"""The two halves of the lessons, and how long each is."""

from random import Random

import torch
from torch import Tensor

from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.text import ENGLISH_MODEL, HubTextEncoder
from experiments.builtin_scenes.lexicon import read_lexicon
from experiments.builtin_scenes.saving import new_run_config, untaught_model
from experiments.builtin_scenes.teach_labels import teach_labels
from experiments.builtin_scenes.teach_parse import questions, teach_parse
from experiments.builtin_scenes.teach_relations import teach_relations

QUESTIONS = 340_000
EPOCHS = 3
LABEL_STEPS = 22_000
RELATION_STEPS = 5_000
MATCHER = "match_terms."  # how the names of its weights begin


def taught_weights(is_matcher: bool, seed: int, share: float) -> dict[str, Tensor]:
    """Those of the matcher, or all the others. The two share no lesson, so each gets a core."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    lexicon = read_lexicon()
    model = untaught_model(new_run_config(seed), lexicon).train()
    encoder = HubTextEncoder(Pretrained(precision="fp32"), ENGLISH_MODEL)
    if is_matcher:
        teach_relations(model, lexicon, round(share * RELATION_STEPS), seed)
        teach_labels(model, lexicon, set(encoder.tokenizer.get_vocab()), round(share * LABEL_STEPS), seed)
    else:
        rng = Random(seed)
        source = questions(lexicon, encoder.tokenizer, rng)
        teach_parse(model, lexicon, encoder, source, round(share * QUESTIONS), EPOCHS, rng)
    return {name: each for name, each in model.state_dict().items() if name.startswith(MATCHER) == is_matcher}
