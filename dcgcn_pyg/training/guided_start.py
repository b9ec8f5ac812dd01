"""What `guided` needs before it trains: its text encoder, and the words of the scenes."""

from dataclasses import replace

from dcgcn_preprocess.encoders.pretrained import model_name
from dcgcn_preprocess.encoders.text import load_text_encoder
from dcgcn_pyg.data.vocabulary import Vocabulary, label_words
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.training.splits import TrainingData


def with_guided_settings(config: Config, data: TrainingData) -> TrainingData:
    """Records the encoder. The vocabulary gains the relations' words, so that the run keeps their vectors."""
    if not config.init:
        config.model |= {"encoder": "", "encoder_revision": ""}
    if config.data.text_encoder and not config.init:
        text = load_text_encoder(name := model_name(config.data.text_encoder))
        width, revision = text.vectors(["a"]).size(1), text.pretrained.revisions.get(name, "")
        config.model |= {"encoder": name, "encoder_revision": revision, "word_width": width}
    old = data.vocabulary
    words = dict.fromkeys([*old.words, *(word for each in old.relations for word in label_words(each))])
    return replace(data, vocabulary=Vocabulary(list(words), old.answers, old.relations))
