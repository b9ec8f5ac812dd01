"""An encoder is used as its own files say, and a stored run keeps the use that it was trained with."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders import ExtractorOptions, load_extractor
from dcgcn_preprocess.encoders.images import HubImageEncoder
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.text import load_text_encoder, word_states
from dcgcn_preprocess.records.recipe import FeatureRecipe
from tests.preprocessing.readers.scratch import write
from tests.tiny_encoders import SIZES, TOKENS

PHOTO = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
PIXELS = torch.from_numpy(PHOTO).permute(2, 0, 1)[None] / 255
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def image_encoder(folder, processor, **settings):
    from transformers import ViTConfig, ViTModel

    network = ViTModel(ViTConfig(image_size=16, patch_size=8, initializer_range=0.2, **SIZES)).eval()
    network.save_pretrained(folder)
    write(folder / "preprocessor_config.json", json.dumps({"image_processor_type": processor} | settings))
    return lambda pixels: network(pixels).last_hidden_state[0, 1:].mean(dim=0)


def whole_photo(extractor):
    (seen,) = extractor.extract([extractor.resized(Image.fromarray(PHOTO))])
    return torch.from_numpy(seen.features[-1])


def extractor_of(folder, begun=None):
    return load_extractor(ExtractorOptions(str(folder), "cpu", precision="fp32"), begun)


@pytest.mark.parametrize(
    ("processor", "settings", "expected"),
    [
        ("MobileViTImageProcessor", {"crop_size": 16}, PIXELS.flip(1)),
        ("ViTImageProcessor", {"do_rescale": False, "do_normalize": False}, 255 * PIXELS),
        ("ViTImageProcessor", {}, 2 * PIXELS - 1),
        ("EfficientNetImageProcessor", HALVES | {"include_top": True}, 4 * PIXELS - 2),
        ("Unheard", HALVES | {"rescale_factor": 2 / 255}, 4 * PIXELS - 1),
    ],
)
@torch.no_grad()
def test_the_network_gets_the_pixels_that_its_processor_makes(processor, settings, expected, tmp_path):
    features = image_encoder(tmp_path, processor, **settings)
    torch.testing.assert_close(whole_photo(extractor_of(tmp_path)), features(expected), atol=1e-4, rtol=0)


@torch.no_grad()
def test_features_from_before_the_processor_was_followed_are_made_as_they_were(tmp_path):
    features = image_encoder(tmp_path, "MobileViTImageProcessor", **HALVES)
    new = extractor_of(tmp_path).recipe
    revisions = {name: revision.removesuffix("+pixels") for name, revision in new.revisions.items()}
    old = FeatureRecipe(new.extractor, new.width, new.settings, revisions, new.precision)
    assert not old.matches(new)
    assert str(old) != str(new)
    for recipe, pixels in ((old, 2 * PIXELS - 1), (new, PIXELS.flip(1))):
        extractor = extractor_of(tmp_path, recipe)
        assert extractor.recipe == recipe
        torch.testing.assert_close(whole_photo(extractor), features(pixels), atol=1e-4, rtol=0)


def test_a_plain_processor_leaves_the_recipe_as_it_was(tmp_path):
    image_encoder(tmp_path, "ViTImageProcessor", **HALVES)
    assert all(map(str.isalnum, extractor_of(tmp_path).recipe.revisions.values()))


def test_a_step_that_cannot_be_followed_is_refused(tmp_path):
    image_encoder(tmp_path, "Unheard", do_equalize=True)
    with pytest.raises(InputError, match="asks for do_equalize"):
        HubImageEncoder(Pretrained("cpu"), str(tmp_path))


def text_network(folder, kind="BertModel", config="BertConfig", pad_token="[PAD]", **sizes):
    import transformers as hub

    network = getattr(hub, kind)(getattr(hub, config)(vocab_size=len(TOKENS), **sizes or SIZES)).eval()
    network.save_pretrained(folder)
    tokenizer = hub.BertTokenizer(vocab={token: number for number, token in enumerate(TOKENS)})
    plain = hub.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, pad_token=pad_token, eos_token="[SEP]"
    )
    plain.save_pretrained(folder)
    return network


def states_of(network, text):
    ids = [TOKENS.index(token) for token in ["[CLS]", *text.split(), "[SEP]"]]
    return network(torch.tensor([ids])).last_hidden_state[0].detach()


def describe(folder, pooling, *more_modules, **prompts):
    kinds = ["Transformer", "Pooling", *more_modules]
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    write(folder / "modules.json", json.dumps(modules))
    write(folder / "Pooling" / "config.json", json.dumps(pooling))
    write(folder / "config_sentence_transformers.json", json.dumps(prompts))


def red_beside_a_longer_text(folder, revision=""):
    return load_text_encoder(str(folder), revision).encode(["red", "is the square blue"])[0]


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": "weightedmean"}, lambda states: torch.tensor([1.0, 2, 3]) @ states / 6),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda states: states.sum(dim=0) / 3**0.5),
        ({"pooling_mode": ["max", "mean"]}, lambda states: torch.cat([states.amax(0), states.mean(0)])),
    ],
)
def test_a_text_is_pooled_as_the_model_s_files_say(pooling, expected, tmp_path):
    states = states_of(text_network(tmp_path), "red")
    describe(tmp_path, pooling, "Normalize")
    torch.testing.assert_close(red_beside_a_longer_text(tmp_path), expected(states))


@pytest.mark.parametrize(("pools_prompt", "first_pooled"), [(True, 0), (False, 3)])
def test_the_default_prompt_goes_before_the_text(pools_prompt, first_pooled, tmp_path):
    states = states_of(text_network(tmp_path), "what is red")
    pooling = {"pooling_mode": "mean", "include_prompt": pools_prompt}
    describe(tmp_path, pooling, prompts={"ask": "what is "}, default_prompt_name="ask")
    torch.testing.assert_close(red_beside_a_longer_text(tmp_path), states[first_pooled:].mean(dim=0))


def test_e5_gets_the_prompt_that_its_card_asks_for(tmp_path):
    states = states_of(text_network(tmp_path / "e5-small-v2"), "q ##u ##e ##r ##y [UNK] red")
    torch.testing.assert_close(red_beside_a_longer_text(tmp_path / "e5-small-v2"), states.mean(dim=0))


def test_a_dense_layer_follows_and_an_unknown_module_is_refused(tmp_path):
    states, weight = states_of(text_network(tmp_path), "red"), torch.randn(4, 32) / 8
    describe(tmp_path, {"pooling_mode": "cls"}, "Dense")
    dense = {"in_features": 32, "out_features": 4, "bias": False, "activation_function": "torch.nn.Tanh"}
    write(tmp_path / "Dense" / "config.json", json.dumps(dense))
    save_file({"linear.weight": weight}, tmp_path / "Dense" / "model.safetensors")
    torch.testing.assert_close(red_beside_a_longer_text(tmp_path), (weight @ states[0]).tanh())
    describe(tmp_path, {"pooling_mode": "cls"}, "LSTM")
    with pytest.raises(InputError, match="its modules are Transformer, Pooling, LSTM"):
        red_beside_a_longer_text(tmp_path)


def test_a_run_keeps_the_pooling_that_it_was_trained_with(tmp_path):
    states = states_of(text_network(tmp_path), "red")
    describe(tmp_path, {"pooling_mode": "cls"})
    encoder = load_text_encoder(str(tmp_path))
    encoder.encode(["a"])
    (new,) = encoder.pretrained.revisions.values()
    old = new.partition("+")[0]
    torch.testing.assert_close(red_beside_a_longer_text(tmp_path, new), states[0])
    torch.testing.assert_close(red_beside_a_longer_text(tmp_path, old), states.mean(dim=0))
    (tmp_path / "modules.json").unlink()
    with pytest.raises(InputError, match="has other settings"):
        red_beside_a_longer_text(tmp_path, new)


T5_SIZES = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}


@pytest.mark.parametrize(
    ("kind", "config", "options"),
    [
        ("T5Model", "T5Config", T5_SIZES),
        ("T5EncoderModel", "T5Config", T5_SIZES),
        ("GPT2Model", "GPT2Config", {"pad_token": None, "n_embd": 8, "n_layer": 1, "n_head": 2}),
    ],
)
def test_t5_and_gpt2_encode_texts_and_words(kind, config, options, tmp_path):
    network = text_network(tmp_path, kind, config, **options)
    states = states_of(getattr(network, "encoder", network), "red")
    torch.testing.assert_close(red_beside_a_longer_text(tmp_path), states.mean(dim=0))
    encoder = load_text_encoder(str(tmp_path))
    words = word_states(encoder.tokenizer, encoder.network, [["red"], ["is", "the", "square"]])
    torch.testing.assert_close(words[0], states[1])


@pytest.mark.parametrize("name", ["vit", "owlvit"])
def test_a_model_of_images_is_no_text_encoder(name, tiny_encoders):
    with pytest.raises(InputError, match="cannot be the text encoder"):
        load_text_encoder(str(tiny_encoders / name)).encode(["red"])
