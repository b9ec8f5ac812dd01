import json
import shutil

import pytest
import torch

from dcgcn_preprocess.encoders.text import load_text_encoder
from tests.commands import scored, trained, try_training, weights
from tests.preprocessing.commands import error_of

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue", "yes", "no", "shirt"]


@pytest.fixture
def encoder(tmp_path):
    """The folder of a small, random BERT."""
    from transformers import BertConfig, BertModel, BertTokenizer

    sizes = {"hidden_size": 6, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(TOKENS), **sizes)).save_pretrained(tmp_path / "encoder")
    BertTokenizer({token: row for row, token in enumerate(TOKENS)}).save_pretrained(tmp_path / "encoder")
    return tmp_path / "encoder"


def test_a_vector_is_the_standardised_mean_of_its_text_s_own_states(encoder):
    from transformers import BertModel

    network = BertModel.from_pretrained(encoder)
    ids = [2, 5, 3], [2, 7, 6, 10, 3], [2, 1, 3]
    means = torch.cat([network(torch.tensor([row])).last_hidden_state.mean(dim=1) for row in ids])
    centred = means - means.mean(dim=0)
    found = load_text_encoder(str(encoder)).vectors(["red", "blue green shirt", "zebra"])
    torch.testing.assert_close(
        found, centred / centred.square().mean(dim=1, keepdim=True).sqrt(), atol=1e-4, rtol=0
    )


def test_plus_starts_from_the_encoder_and_goes_on_without_it(encoder, tiny_cache, tmp_path):
    run, settings = tmp_path / "run", {"preset": "plus", "text_encoder": encoder, "lr": 1e-20}
    trained(tiny_cache, run, **settings)
    lists, vectors = (
        json.loads((run / "vocabulary.json").read_text()),
        load_text_encoder(str(encoder)).vectors,
    )
    torch.testing.assert_close(weights(run)["embedding.weight"][1:], vectors(lists["words"][1:]))
    torch.testing.assert_close(weights(run)["meanings.answer_vectors"], vectors(lists["answers"]))
    shutil.rmtree(encoder)
    trained(tiny_cache, run, "--resume", **settings, epochs=3)
    assert scored(run, "--cache", tiny_cache, "--split", "val")["scored"] == 15


def test_fine_tuning_keeps_each_answer_s_vector(encoder, tiny_cache, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    trained(tiny_cache, first, preset="plus", text_encoder=encoder)
    old = json.loads((first / "vocabulary.json").read_text())["answers"]
    (tmp_path / "answers.json").write_text('["zebra", "blue"]')
    flags = "--init", first, "--answers", tmp_path / "answers.json"
    assert "Add --set data.text_encoder=PATH" in error_of(try_training(tiny_cache, second, *flags))
    trained(tiny_cache, second, *flags, text_encoder=encoder)
    before, after = (weights(run)["meanings.answer_vectors"] for run in (first, second))
    assert torch.equal(after[1], before[old.index("blue")])


def test_an_encoder_that_cannot_be_loaded_is_named(encoder, tiny_cache, tmp_path):
    (encoder / "model.safetensors").unlink()
    error = error_of(try_training(tiny_cache, tmp_path / "run", text_encoder=encoder))
    assert f"{encoder}: cannot be loaded" in error


def test_common_words_are_the_tokenizer_s_first_whole_words(encoder):
    assert load_text_encoder(str(encoder)).common_words(4) == ["red", "green", "blue", "yes"]
