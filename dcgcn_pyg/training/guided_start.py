"""What `guided` needs before it trains: its text encoder, and the words of the scenes."""

from dataclasses import replace

from dcgcn_preprocess.encoders.pretrained import model_name
from dcgcn_preprocess.encoders.text import load_text_encoder
from dcgcn_pyg.data.vocabulary import Vocabulary, label_words
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.splits import TrainingData


def with_guided_settings(config: Config, data: TrainingData, source: Run | None) -> TrainingData:
    """Records the encoder. The vocabulary gains the relations' words, so that the run keeps their vectors.

    Fine-tuning teaches it new wordings, so it keeps the `source`'s answers: a few questions may lack "yes".
    """
    if not source:
        config.model |= {"encoder": "", "encoder_revision": ""}
    if config.data.text_encoder and not source:
        text = load_text_encoder(name := model_name(config.data.text_encoder))
        width, revision = text.vectors(["a"]).size(1), text.pretrained.revisions.get(name, "")
        config.model |= {"encoder": name, "encoder_revision": revision, "word_width": width}
    old = data.vocabulary
    words = dict.fromkeys([*old.words, *(word for each in old.relations for word in label_words(each))])
    earlier = source.vocabulary.answers if source and not config.data.answers else []
    answers = old.answers + [each for each in earlier if old.answer_id(each, data.train.form) < 0]
    return replace(data, vocabulary=Vocabulary(list(words), answers, old.relations))
