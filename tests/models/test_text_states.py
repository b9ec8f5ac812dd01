"""A text encoder's states, frozen or trained."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from dcgcn_pyg import InputError, Predictor, TextStates, VQAModel, register_model, train
from dcgcn_pyg.models import text_states
from tests.commands import weights
from tests.tiny_corpus import WIDTH


def batch_of(*questions):
    words = [question.split() for question in questions]
    return SimpleNamespace(
        word_texts=" ".join(questions).split(), word_counts=np.array(list(map(len, words)))
    )


@pytest.mark.parametrize("trained", [False, True])
def test_a_word_gets_the_mean_of_its_pieces_in_context(tiny_encoders, trained):
    from transformers import AutoModel, AutoTokenizer

    folder = tiny_encoders / "bert"
    tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).double()
    long, short = (
        network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in ("is cat red", "red")
    )
    expected = torch.stack([short[1], long[1], long[2:5].mean(dim=0), long[5], short[1]])
    module = TextStates(folder, trained=trained).double().eval()
    states = module(batch_of("red", "is cat red", "red"))
    torch.testing.assert_close(states, expected)
    assert (module.width, states.requires_grad) == (32, trained)
    assert not module(batch_of("x" * 90 + " " + "y " * 500))[-1].any()


def test_a_frozen_encoder_reads_each_question_once_while_it_has_room(tiny_encoders, monkeypatch):
    module, read, encode = TextStates(tiny_encoders / "bert"), [], text_states.word_states
    monkeypatch.setattr(text_states, "word_states", lambda *given: read.append(given[2]) or encode(*given))
    monkeypatch.setattr(text_states, "MOST_KEPT_BYTES", 4 * module.width)
    first = module(batch_of("red", "red"))
    for _ in range(2):
        assert torch.equal(module(batch_of("blue", "red"))[1], first[0])
    assert read == [[("red",)], [("blue",)], [("blue",)]]


@pytest.mark.parametrize("trained", [False, True])
def test_a_run_answers_with_the_encoder_it_had(tiny_cache, tiny_encoders, tmp_path, forget_plugins, trained):
    folder = shutil.copytree(tiny_encoders / "bert", tmp_path / "bert")

    @register_model("reader")
    class Reader(VQAModel):
        def __init__(self, num_words, num_answers, feature_width):
            super().__init__(feature_width)
            self.text = TextStates(folder, trained=trained, lr=1e-4)
            self.classifier = nn.Linear(self.text.width, num_answers)

        def forward(self, batch):
            return self.classifier(batch.words.pool(self.text(batch))[0])

    run = train(tiny_cache, tmp_path / "run", model="reader", preset="small", epochs=1, lr=0.1)
    name = "embeddings.LayerNorm.weight"
    assert (f"text.network.{name}" in weights(run)) == trained
    if trained:  # Adam's first step is as long as the rate.
        moved = weights(run)[f"text.network.{name}"] - weights(folder)[name]
        assert moved.abs().max() == pytest.approx(1e-4, rel=0.01)
    question = (np.eye(1, WIDTH), [[0, 0, 9, 9]]), "How many?"
    assert Predictor.load(run).ask(*question)
    (folder / "more.safetensors").write_bytes(b"other weights")
    with pytest.raises(InputError, match="holds other weights"):
        Predictor.load(run).ask(*question)
