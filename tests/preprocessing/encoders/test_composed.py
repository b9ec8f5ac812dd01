"""The detector, the image encoder and the joint encoder, against transformers' own forward passes."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.nn.utils.rnn import pad_sequence

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.grounded import decode_grounding, decode_patches, encode_grounding, encode_patches
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.encoders import ExtractorOptions, load_extractor, pretrained
from dcgcn_preprocess.encoders.base import CLIP_MEAN, CLIP_STD, normalized
from dcgcn_preprocess.encoders.blip import Blip
from dcgcn_preprocess.encoders.blip_decoder import MOST_TOKENS, Decoding
from dcgcn_preprocess.encoders.composed import ComposedExtractor, colours
from dcgcn_preprocess.encoders.images import HubImageEncoder
from dcgcn_preprocess.encoders.owlvit import OwlDetector
from dcgcn_preprocess.encoders.packing import PackedRows
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.graphs.grounding import grounding_edges, word_phrases, word_pooling
from dcgcn_preprocess.ingest import extraction, grounding
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.tree import Tree
from tests.preprocessing.commands import attempt, contents, refused, run
from tests.tiny_encoders import SIZES, encoder_flags, square_photos, square_questions

QUESTIONS = [["is the square red?", "what?"], ["is the blue square left of the red square or right of it?"]]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PRECISIONS = [("fp32", 1e-3), ("bf16", 0.15)]


def memos(cache):
    opened = Cache(cache)
    return {
        name.partition("-")[0]: {
            key: bytes(opened.stores[entry].get(key))
            for entry in stores
            for key in opened.stores[entry].walk()
        }
        for name, stores in opened.manifest.memos.items()
    }


@torch.no_grad()
def test_blip_s_answers_have_the_stock_model_s_greedy_answer_and_its_chances(tiny_encoders):
    blip = Blip(Pretrained("cpu", "fp32"), str(tiny_encoders / "blip"))
    network, end = blip.network, blip.tokenizer.sep_token_id
    head = network.text_decoder.cls.predictions.decoder
    head.weight.mul_(3)  # A random decoder is otherwise too unsure to have answers of several tokens.
    head.bias[end] += 6
    readings = blip.read(list(blip.look(torch.rand(2, 3, 32, 32))), QUESTIONS)
    states = [each.states for each in readings]
    is_token = pad_sequence([torch.ones(len(each), dtype=torch.bool) for each in states], batch_first=True)
    rows = PackedRows(is_token.numpy(), torch.device("cpu"))
    found = Decoding(network, head, rows.pack(pad_sequence(states, batch_first=True)), rows).answers()

    def next_tokens(tokens, own):
        ids = torch.tensor([[network.decoder_start_token_id, *tokens]])
        return network.text_decoder(ids, encoder_hidden_states=own[None]).logits[0].log_softmax(dim=1)

    for answers, own in zip(found, states, strict=True):
        greedy = [int(next_tokens([], own)[0].index_fill(0, torch.tensor(end), -torch.inf).argmax())]
        while len(greedy) < MOST_TOKENS and (token := int(next_tokens(greedy, own)[-1].argmax())) != end:
            greedy.append(token)
        assert tuple(greedy) in answers
        for tokens in [tuple(greedy), *(each for each in answers if len(each) > 1)]:
            said = [*tokens, end][:MOST_TOKENS]
            expected = next_tokens(tokens, own)[range(len(said)), said].sum()
            assert answers[tokens] == pytest.approx(float(expected), abs=1e-3)
    assert any(len(tokens) > 2 for answers in found for tokens in answers)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@torch.no_grad()
def test_blip_in_batches_is_the_stock_model_asked_singly(tiny_encoders, device, precision, tolerance):
    from transformers import BlipForQuestionAnswering

    ours, pixels = Blip(Pretrained(device, precision), str(tiny_encoders / "blip")), torch.rand(2, 3, 32, 32)
    network = BlipForQuestionAnswering.from_pretrained(ours.name)  # Ours replaces some of its layers.
    patches = list(ours.look(pixels.to(device)))
    ours.read(patches[:1], [["red?"]])  # What it keeps of a lone photo must not serve another.
    readings = ours.read(patches, QUESTIONS) + ours.read(patches[1:], QUESTIONS[1:])
    asked = [(0, QUESTIONS[0][0]), (0, QUESTIONS[0][1]), *[(1, QUESTIONS[1][0])] * 2]
    for (states, _, summary, _), (photo, text) in zip(readings, asked, strict=True):
        ids = ours.tokenizer(text, return_tensors="pt")["input_ids"]
        seen = network.vision_model(normalized(pixels[photo, None], CLIP_MEAN, CLIP_STD))[0]
        expected = network.text_encoder(ids, encoder_hidden_states=seen)[0]
        logits = network.text_decoder(torch.tensor([[2]]), encoder_hidden_states=expected).logits[0, 0]
        torch.testing.assert_close(states, expected[0], atol=tolerance, rtol=0)
        vectors = ours.answer_vectors(["red", "blue square"])
        tokens = [ours.tokenizer.convert_tokens_to_ids(each) for each in (["red", "blue"], ["red", "square"])]
        found = vectors @ torch.cat([summary, torch.ones(1)])
        torch.testing.assert_close(found, logits[torch.tensor(tokens)], atol=2 * tolerance, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@torch.no_grad()
def test_a_key_times_a_query_is_the_stock_detector_s_logit(tiny_encoders, device, precision, tolerance):
    from transformers import OwlViTForObjectDetection

    name, pixels, phrases = str(tiny_encoders / "owlvit"), torch.rand(1, 3, 32, 32), ["red square", "blue"]
    ours = OwlDetector(Pretrained(device, precision), name)
    stock = OwlViTForObjectDetection.from_pretrained(name)  # Ours replaces some of its layers.
    boxes, keys = (each.cpu() for each in ours.boxes_and_keys(pixels.to(device)))
    tokens = ours.pretrained.tokenizer(name)(
        [f"a {each}" for each in phrases], padding=True, return_tensors="pt"
    )
    expected = stock(pixel_values=normalized(pixels, CLIP_MEAN, CLIP_STD), **tokens)
    torch.testing.assert_close(keys @ ours.queries(phrases).T, expected.logits, atol=tolerance, rtol=0)
    centre, extent = expected.pred_boxes.split(2, dim=2)
    corners = torch.cat([centre - extent / 2, centre + extent / 2], dim=2).clamp(0, 1)
    torch.testing.assert_close(boxes, corners, atol=tolerance / 10, rtol=0)


VISION = SIZES | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 8, 8, 32], "depths": [1] * 4, "image_size": 64}
ARCHITECTURES = {
    "ViTForImageClassification": ("ViTConfig", VISION, 1),
    "ViTModel": ("ViTConfig", VISION | {"num_channels": 1}, 1),
    "DeiTModel": ("DeiTConfig", VISION, 2),
    "Dinov2WithRegistersModel": ("Dinov2WithRegistersConfig", VISION, 5),
    "CLIPModel": ("CLIPConfig", {"vision_config": VISION, "text_config": SIZES}, 1),
    "CLIPVisionModel": ("CLIPVisionConfig", VISION, 1),
    "SwinModel": (
        "SwinConfig",
        {"image_size": 32, "embed_dim": 16, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4},
        0,
    ),
    "ConvNextModel": ("ConvNextConfig", STAGES, None),
    "ResNetForImageClassification": ("ResNetConfig", STAGES | {"embedding_size": 8}, None),
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
@torch.no_grad()
def test_any_common_image_encoder_describes_a_box_by_its_own_patches(kind, tmp_path):
    import transformers as hub

    config, sizes, leading_tokens = ARCHITECTURES[kind]
    network = getattr(hub, kind)(getattr(hub, config)(**sizes)).eval()
    network.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3})
    )
    encoder = HubImageEncoder(Pretrained("cpu", "bf16"), str(tmp_path))
    pixels = torch.rand(1, 1, encoder.side, encoder.side).expand(-1, 3, -1, -1)
    plain = network.vision_model if kind == "CLIPModel" else network.base_model
    states = plain(4 * pixels[:, : sizes.get("num_channels", 3)] - 2).last_hidden_state[0]
    cells = states.permute(1, 2, 0) if leading_tokens is None else states[leading_tokens:].view(4, 4, -1)
    expected = cells[: len(cells) // 2, len(cells) // 2 :].mean(dim=(0, 1))
    found = encoder.describe(pixels, torch.tensor([[[0.5, 0, 1, 0.5]]]))[0, 0]
    assert encoder.width == 32
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_a_box_s_colours_are_those_of_its_middle():
    pixels = torch.zeros(1, 3, 64, 64)
    pixels[0, 0, :, 4:28], pixels[0, :, :, 32:] = 1, 0.75
    red, grey = colours(pixels, torch.tensor([[[0, 0, 0.5, 1], [0.5, 0, 1, 1]]]))[0].view(2, 3, 3, 3)
    assert red[2, 0, 0] == pytest.approx(1, abs=1e-5)
    torch.testing.assert_close(grey[1:, 1:, 1:], torch.full((2, 2, 2), 1 / 8))


def test_a_word_s_phrases_edges_and_tokens():
    words = ("is", "the", "red", "fire", "truck", "big")
    tree = Tree(words, (5, 4, 4, 4, 5, -1), ("cop", "det", "amod", "compound", "nsubj", "root"))
    assert word_phrases(tree) == {
        2: ("red",) * 3,
        3: ("fire",) * 3,
        4: ("truck", "fire truck", "red fire truck"),
        5: ("big",) * 3,
    }
    edges, weights = grounding_edges([4], np.arange(60.0).reshape(1, 3, 20))
    assert edges.tolist() == [[4] * 12, list(range(19, 7, -1))]
    assert weights[0].tolist() == [19, 39, 59]
    spans = np.array([(0, 0), (0, 1), (2, 3), (3, 4), (4, 7), (7, 9), (0, 0)])
    assert word_pooling("a t-shirt", ["a", "t", "shirt"], spans)[:, 1:6].tolist() == [
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 0, 0.5, 0.5],
    ]


@given(
    arrays(np.float32, st.tuples(st.integers(1, 5), st.integers(0, 6)), elements=st.floats(-64, 64, width=32))
)
def test_stored_states_are_within_a_step_of_their_largest(states):
    assert (
        abs(decode_patches(encode_patches(states)) - states) <= abs(states).max(axis=0) / 253 + 1e-9
    ).all()
    given = Grounding(states, states[0], np.array([[0, 3], [700, 2]]), np.full((2, 3), -1.5))
    found = decode_grounding(encode_grounding(given))
    assert (abs(states).max(axis=1, initial=0) / 253 + 1e-9 >= abs(found.states - states).T).all()
    np.testing.assert_array_equal(found.summary, states[0].astype(np.float16))
    assert (found.edge_index.tolist(), found.matches.tolist()) == ([[0, 3], [700, 2]], [[-1.5] * 3] * 2)


@pytest.fixture
def steps(tiny_encoders, tmp_path):
    """The arguments that add six photos, and those that add twelve questions."""
    photos, questions = (
        square_photos(tmp_path / "photos", 6),
        square_questions(tmp_path / "q.jsonl", range(6)),
    )
    return ["images", photos, *encoder_flags(tiny_encoders)], ["questions", questions, "--split=train"]


@pytest.fixture
def work(monkeypatch):
    """How many photos were extracted, and how many questions read."""
    done, extract, read = {"photos": 0, "questions": 0}, ComposedExtractor.extract, Blip.read

    def counted_extract(self, photos):
        done["photos"] += len(photos)
        return extract(self, photos)

    def counted_read(self, patches, questions):
        if done["questions"] >= done.get("stop after", 1e9):
            raise KeyboardInterrupt
        done["questions"] += sum(map(len, questions))
        return read(self, patches, questions)

    monkeypatch.setattr(ComposedExtractor, "extract", counted_extract)
    monkeypatch.setattr(Blip, "read", counted_read)
    return done


def test_each_pair_is_grounded_once_whichever_came_first(steps, work, tmp_path):
    for cache, order in (("a", steps), ("b", steps[::-1])):
        for step in [*order, *order, ["split", "train", "--into=x=0.5,y=0.5"]]:
            run(tmp_path / cache, *step)
    assert work == {"photos": 12, "questions": 24}
    assert memos(tmp_path / "a") == memos(tmp_path / "b")
    assert {kind: len(records) for kind, records in memos(tmp_path / "a").items()} == {
        "patches": 6,
        "pixels": 6,
        "groundings": 12,
        "answers": 12,
    }


def test_an_interrupted_grounding_resumes_and_says_how_long_it_takes(steps, work, tmp_path, monkeypatch):
    monkeypatch.setattr(grounding, "PHOTOS_PER_BATCH", 2)
    monkeypatch.setattr(extraction, "LONG_SECONDS", 0)
    assert "6 photos will take about 1 min and" in (said := run(tmp_path / "cache", *steps[0]))
    assert "--extractor tiles is" in said
    work["stop after"] = 8
    assert attempt(tmp_path / "cache", *steps[1]).status == 130
    del work["stop after"]
    assert "4 questions will take" in run(tmp_path / "cache", *steps[1])
    assert (work["questions"], len(memos(tmp_path / "cache")["groundings"])) == (12, 12)


def test_a_replacement_that_fails_while_grounding_loses_nothing(steps, work, tmp_path):
    cache = tmp_path / "cache"
    for step in (*steps, ("split", "train", "--into=a=0.5,b=0.5")):
        run(cache, *step)
    before = contents(cache), memos(cache)
    (tmp_path / "q.jsonl").write_text((tmp_path / "q.jsonl").read_text().replace("square", "s q"))
    work["stop after"] = work["questions"]
    failed = attempt(cache, *steps[1], "--replace")
    assert (failed.status, "removed" in failed.messages, "stored" in failed.messages) == (130, False, False)
    assert (contents(cache), memos(cache)) == before
    del work["stop after"]
    assert "removed 'a'" in run(cache, *steps[1], "--replace")
    assert memos(cache)["groundings"].keys().isdisjoint(before[1]["groundings"])


def test_what_is_replaced_goes_and_what_is_damaged_is_repaired(steps, tmp_path):
    cache = tmp_path / "cache"
    run(cache, *steps[0])
    # The two questions that stay are first read alone, as in the repair. Another batch may round otherwise.
    for photos in ([0], range(6), [0]):
        square_questions(tmp_path / "q.jsonl", photos)
        run(cache, *steps[1], "--replace")
    assert len((whole := memos(cache))["groundings"]) == 2
    for (entry,) in Cache(cache).manifest.memos.values():
        os.truncate(cache / "stores" / entry.name / "data.mdb", 100)
    assert "the photos' patches" in attempt(cache, "verify").messages
    run(cache, *steps[0], "--replace")
    assert memos(cache) == whole


def test_torchrun_gives_the_cache_of_one_process(steps, tmp_path):
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    for cache, step in ((alone, steps[1]), (alone, steps[0]), (shared, steps[1])):
        run(cache, *step)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = ["-m", "dcgcn_pyg.cli.preprocess", *map(str, steps[0]), f"--cache={shared}"]
    subprocess.run(launcher + command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert memos(shared) == memos(alone)
    first, second = (Cache(cache).features("default") for cache in (alone, shared))
    assert {id: bytes(first.record(id)) for id in first.store_of} == {
        id: bytes(second.record(id)) for id in second.store_of
    }


def test_a_set_keeps_its_weights_and_its_precision(tiny_encoders, tmp_path):
    folder, cache = shutil.copytree(tiny_encoders / "vit", tmp_path / "vit"), tmp_path / "cache"
    run(cache, "images", square_photos(tmp_path / "photos", 1), "--extractor", folder, "--precision=fp32")
    run(cache, "images", square_photos(tmp_path / "photos", 2))
    recipe = Cache(cache).features("default").recipe
    assert (recipe.precision, recipe.width, list(recipe.revisions)) == ("fp32", 32, [recipe.extractor])
    assert "--precision fp32" in refused(cache, "images", tmp_path / "photos", "--precision=bf16")
    shutil.copy(tiny_encoders / "bert" / "model.safetensors", folder)
    assert "holds other weights" in refused(cache, "images", square_photos(tmp_path / "photos", 3))


def test_without_the_hub_the_error_says_what_to_download(monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setitem(pretrained.REVISIONS, "google/owlvit-base-patch32", "0" * 40)
    with pytest.raises(InputError, match=f"hf download google/owlvit-base-patch32 --revision {'0' * 40}"):
        load_extractor(ExtractorOptions())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--extractor={}/bert"], "has no preprocessor_config.json"),
        (["--extractor={}/absent"], "there is no such folder"),
        (["--extractor={}/vit", "--detector={}/blip"], "is no OWL-ViT"),
        (["--extractor={}/vit", "--joint-encoder={}/vit"], "is no BLIP"),
        (["--extractor=grid", "--joint-encoder=blip"], "do not go with grid"),
    ],
)
def test_the_wrong_kind_of_part_is_refused(tiny_encoders, cache, tmp_path, flags, expected):
    flags = [flag.format(tiny_encoders) for flag in flags]
    assert expected in refused(
        cache, "images", square_photos(tmp_path / "photos", 1), "--features=new", *flags
    )
