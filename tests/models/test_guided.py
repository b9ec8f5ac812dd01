"""`guided` against its equations, and on scenes worked by hand."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dcgcn_preprocess.cache.encoding import PackedImages, QuestionRecord
from dcgcn_preprocess.cache.scenes import encode_scene, pack_scenes
from dcgcn_preprocess.records.scene import Scene
from dcgcn_pyg import Guided, InputError, Predictor
from dcgcn_pyg.cli import train
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import UNKNOWN, Vocabulary
from dcgcn_pyg.models.base import answers_of
from dcgcn_pyg.models.guided.checks import with_cued_checks
from dcgcn_pyg.models.guided.finding import sharing_a_label
from dcgcn_pyg.models.guided.scenes import ranks
from tests.commands import call, logged
from tests.models.reference_guided import dense_guided

NAMES, COLORS = ["cup", "table", "coffee cup", "zebu"], ["red", "blue", "mauve"]
KNOWN = ["cup", "table", "coffee", "red", "blue"], ["on", "left", "of"]
PLAIN = ["what", "is", "the", "not", "or", "all", "any", "same"]
VOCABULARY = Vocabulary(
    [UNKNOWN, *KNOWN[0], *KNOWN[1], *PLAIN], ["yes", "no", "0", "2", "red", "cup", "on"], ["on", "left of"]
)
WIDTH, RELEASED = 3, Path(__file__).parents[1] / "fixtures" / "format-2" / "guided"


def drawn(seed, most=5):
    """A question's words, a scene and its features."""
    draw = random.Random(seed)
    count, words = draw.randint(2, most), [*VOCABULARY.words[1:], "near", "different", "zebu", "under"]
    objects = [
        {
            "name": draw.choice(NAMES),
            "attributes": draw.sample(COLORS, draw.randint(0, 2)),
            "box": [x := draw.randrange(30), y := draw.randrange(20), x + draw.randrange(1, 30), y + 9],
        }
        for _ in range(count)
    ]
    pairs = [draw.sample(range(count), 2) for _ in range(count + 1)]
    relations = [[subject, draw.choice(["on", "left of", "under"]), other] for subject, other in pairs]
    scene = {"objects": objects, "relations": relations, "width": 64, "height": 32}
    features = np.random.default_rng(seed).standard_normal((count, WIDTH)).astype(np.float32)
    return draw.choices(words, k=draw.randint(1, 9)), scene, features


def batch_of(samples):
    records, parts = [], []
    for at, (words, scene, _) in enumerate(samples):
        tree = {"words": words, "heads": [-1] * len(words), "relations": ["dep"] * len(words)}
        records.append(QuestionRecord(at, str(at), " ".join(words), **tree))
        names, attributes = ([each[key] for each in scene["objects"]] for key in ("name", "attributes"))
        ends = np.array([[subject, other] for subject, _, other in scene["relations"]], int).reshape(-1, 2).T
        texts = [text for _, text, _ in scene["relations"]]
        parts.append(memoryview(encode_scene(Scene(names, attributes, None, ends, texts))))
    counts = np.array([len(features) for _, _, features in samples])
    boxes = [each["box"] for _, scene, _ in samples for each in scene["objects"]]
    images = PackedImages(
        features=np.concatenate([features for _, _, features in samples]),
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        counts=counts,
        sizes=np.array([[64, 32]] * len(samples)),
        edge_index=np.zeros((2, 0), np.int64),
        iou=np.zeros(0, np.float32),
        scenes=pack_scenes(parts, counts),
    )
    batcher = Batcher(QuestionTable.read(records, 20), VOCABULARY, image_graph="relations")
    return batcher.assemble(np.arange(len(samples)), images)


def tiny_model():
    model = Guided(
        len(VOCABULARY.words),
        len(VOCABULARY.answers),
        WIDTH,
        hidden=3,
        word_width=12,
        steps=2,
        num_relations=3,
    )
    model.use_vocabulary(VOCABULARY)
    data = SimpleNamespace(vocabulary=VOCABULARY, settings={"data.glove": None}, label_words=lambda: KNOWN[0])
    with torch.no_grad():
        model.fill_weights(data)
    for name, weight in model.named_parameters():
        if weight.requires_grad:  # Many start at zero, where a wrong formula would pass.
            weight.data += torch.randn_like(weight) * (0.05 if "match" in name else 0.2)
    model.centre.normal_(std=0.1)
    return model.double().eval()


def chances(model, samples):
    batch = batch_of(samples)
    answers = answers_of(model, VOCABULARY, batch)
    return [
        {text: chance for text, chance in zip(answers, row, strict=True) if chance}
        for row in model(batch).exp()
    ]


def test_answers_and_gradients_follow_the_equations():
    model, samples = tiny_model(), list(map(drawn, range(12)))
    weights = dict(model.named_parameters()) | dict(model.named_buffers())

    def vector(word):
        return model._word_vectors.encode([word])[0].double()

    found = chances(model, samples)
    true = [
        dense_guided(weights, vector, KNOWN, VOCABULARY, 2, words, scene, torch.from_numpy(features).double())
        for words, scene, features in samples
    ]
    torch.testing.assert_close(found, true, rtol=1e-5, atol=1e-7)
    assert {"zebu", "mauve", "under"} <= set().union(*found)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    # This raises if a weight is unused, which DistributedDataParallel would not forgive either.
    gradients = [
        torch.autograd.grad(sum(len(text) ** 2 * row[text] for row in each for text in row), trained)
        for each in (found, true)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_an_answer_depends_neither_on_its_batch_nor_on_the_order_of_the_objects(seed):
    torch.manual_seed(seed)
    model, samples = tiny_model(), [drawn(seed + each, most=9) for each in range(5)]
    bare = {"relations": [], "objects": []}, {"relations": [], "objects": samples[0][1]["objects"][:1]}
    samples[1:1] = [(["what"], scene, np.ones((len(scene["objects"]), WIDTH), np.float32)) for scene in bare]

    def turned(words, scene, features):
        last = len(features) - 1
        relations = [[last - subject, text, last - other] for subject, text, other in scene["relations"]]
        return words, {"objects": scene["objects"][::-1], "relations": relations[::-1]}, features[::-1]

    with torch.no_grad():
        alone = [chances(model, [turned(*sample)])[0] for sample in samples]
        torch.testing.assert_close(chances(model, samples), alone)
    assert [float(sum(row.values())) for row in alone] == pytest.approx([1] * len(alone))


def test_training_garbles_the_question_and_still_gives_finite_gradients():
    model, batch = tiny_model().float().train(), batch_of(list(map(drawn, range(6))))
    with torch.autocast("cpu", torch.bfloat16):
        first, second = model(batch), model(batch)
    assert first.dtype == torch.float32
    assert not torch.equal(first, second)
    first[:, 0].sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)


def test_ranks_worked_by_hand():
    boxes = torch.tensor([[[0, 0, 0.2, 0.4], [0.4, 0, 0.6, 0.4], [0.7, 0.5, 1, 0.6], [0, 0, 0, 0]]])
    has, is_object = torch.tensor([[[1.0, 0], [1, 0], [0, 1], [0, 0]]]), torch.tensor([[True] * 3 + [False]])
    x, y, area, width, height, outwards, common = ranks(boxes, has, is_object)[0, :3].T.tolist()
    assert (x, outwards) == ([-1, 0, 1], [0, -1, 1])
    assert y == width == [-0.5, -0.5, 1]
    assert area == height == common == [0.5, 0.5, -1]


def test_the_same_colour_needs_no_edge():
    has = torch.tensor([[[1.0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0]]])  # red, blue, cup, table
    first, is_colour = torch.tensor([[[1.0], [0], [0]]]), torch.tensor([[[1.0], [1], [0], [0]]])
    assert sharing_a_label(first, has, is_colour).flatten().tolist() == [0, 1, 0]
    assert sharing_a_label(first, has, 1 - is_colour).flatten().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("sizes", "says_any", "is_true"),
    [([0, 0, 0], 0, True), ([0, 0, 1], 0, False), ([0, 0, 1], 1, True), ([0, 1], 1, False)],
)
def test_things_are_the_same_size_if_all_are_and_any_are_if_two_are(sizes, says_any, is_true):
    ones, no = torch.ones(1, len(sizes), 1), torch.zeros(1)
    conditions = SimpleNamespace(log_passes=0 * ones, matches=ones)
    scenes = SimpleNamespace(has_label=torch.eye(2)[None, sizes], padding=0)
    parse = SimpleNamespace(cues=SimpleNamespace(all=no, any=no + says_any, same=no + 1))
    evidence = with_cued_checks(no, conditions, torch.ones(1, 1), scenes, parse, torch.zeros(1, 2))
    assert (evidence > 0) == is_true


def test_it_says_that_it_needs_a_run_s_words():
    with pytest.raises(InputError, match="use_vocabulary"):
        Guided(5, 5, WIDTH)(batch_of([drawn(0)]))


def test_a_released_run_answers_as_it_did_and_continues_with_its_own_command(tmp_path):
    objects = [{"name": "cup", "attributes": ["red"]}, {"name": "desk"}, {"name": "teapot"}]
    answers = Predictor.load(RELEASED / "run").ask(
        {"objects": objects, "relations": [[0, "on", 1]]}, "What is the cup on?", top=3
    )
    assert dict(answers) == pytest.approx({"shelf": 0.220512, "desk": 0.186113, "chair": 0.151356}, abs=1e-5)

    run, command = shutil.copytree(RELEASED / "run", tmp_path / "run"), ["--cache", RELEASED / "cache"]
    command += ["--model", "guided", "--preset", "small", "--epochs", 4]
    for out, more in ((tmp_path / "tuned", ["--init", run]), (run, ["--resume"]), (run, ["--resume"])):
        outcome = call(train.main, [*command, "--out", out, *more])
        assert outcome.status == 0, outcome.messages
        assert json.loads((out / "config.json").read_text())["model"]["name"] == "guided_exact"
    assert (logged(run)[:3], len(logged(run))) == (logged(RELEASED / "run"), 4)


def test_every_weight_has_a_gradient_without_labels_or_relations():
    """DistributedDataParallel fails on a weight that has none."""
    model, batch = tiny_model().train(), replace(batch_of([drawn(0)]), scenes=None)
    model(batch)[:, 0].sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)
