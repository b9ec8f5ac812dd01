import math
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, HeteroData

from dcgcn_pyg import DCGCN, Layout, spatial_classes
from dcgcn_pyg.data.batch import DEPENDS, DESCRIBES, MATCHES, OVERLAPS, RELATES, VQABatch
from dcgcn_pyg.data.graphs import with_image_graph
from dcgcn_pyg.models import model_class
from dcgcn_pyg.models.base import build_model
from dcgcn_pyg.models.settings import settings_of
from tests.commands import TOKEN_MODELS
from tests.models import reference
from tests.nn.reference import random_edges, randomised

WORDS, ANSWERS, WIDTH = 11, 5, 6
TINY = {
    "dcgcn": {
        "hidden": 8,
        "word_width": 5,
        "heads": 2,
        "image_layers": 2,
        "question_layers": 2,
        "alignment_levels": 2,
    },
    "hiecoatt": {"hidden": 8, "word_width": 8, "answer_hidden": 7},
    "butd": {"hidden": 8, "word_width": 5, "answer_hidden": 7},
    "mcan": {"hidden": 8, "word_width": 5, "layers": 2, "heads": 2},
    "regat": {"hidden": 8, "word_width": 5, "answer_hidden": 7, "heads": 2},
    "ban": {"hidden": 8, "word_width": 5, "answer_hidden": 7, "glimpses": 2},
    "glimpse": {"hidden": 6, "word_width": 5, "members": 2, "glimpses": 2},
    "guided_exact": {"hidden": 4, "word_width": 5, "steps": 2, "num_relations": 3},
}
MAIN_FORMS = [
    {},
    {"alignment": "literal"},
    {"image_graph": "complete", "question_graph": "complete", "spatial_classes": True, "relatedness": True},
    {"gated_graphs": True, "answer_vectors": True},
    {"name": "hiecoatt"},
    {"name": "hiecoatt", "coattention": "parallel"},
    {"name": "butd"},
    {"name": "mcan"},
    {"name": "regat"},
    {"name": "regat", "relations": "spatial", "layer_norm": True},
    {"name": "ban"},
    {"name": "guided_exact"},
    {"name": "glimpse"},
]
VARIANTS = [
    *MAIN_FORMS,
    {"backend": "scatter"},
    {"image_graph": "relations", "num_relations": 3, "edge_attr_width": 2},
    {"name": "guided_exact", "weighting": "softmax", "edge_attr_width": 2},
    {"conv": "gatv2"},
    {"conv": "gatv2", "spatial_classes": True, "gated_graphs": True},
    {"conv": "gine", "spatial_classes": True},
    {"image_graph": "none"},
    {"name": "ban", "layer_norm": True},
    {"image_layers": 0, "question_layers": 0},
    {"alignment_levels": 0},
    {"alignment_levels": 0, "alignment": "literal"},
    {"spatial_classes": True},
    {"relatedness": True},
    {"question_only": True},
    {"question_only": True, "alignment": "literal"},
    {"name": "hiecoatt", "rounds": 2, "word_width": 5},
    {"name": "hiecoatt", "convolution": False},
    {"name": "butd", "layer_norm": True},
    *(
        {"name": "hiecoatt", "coattention": form} | ablation
        for form in ("alternating", "parallel")
        for ablation in (
            {"attend_to": "image"},
            {"attend_to": "question"},
            {"uniform_levels": ["word", "question"]},
        )
    ),
]
variants = pytest.mark.parametrize("variant", VARIANTS, ids=str)


def tiny_model(name="dcgcn", **variant):
    chosen = (
        {key: each.default for key, each in settings_of(model_class(name)).items()} | TINY[name] | variant
    )
    model = randomised(build_model(chosen | {"name": name}, WORDS, ANSWERS, WIDTH)).double().eval()
    model.equations = partial(getattr(reference, f"dense_{name}"), settings=SimpleNamespace(**chosen))
    for key, weight in model.named_parameters():
        if "label_" in key:  # These start at zero, where wrong labels would pass.
            weight.data.normal_()
    for name, buffer in model.named_buffers():
        if name in model.state_dict():
            buffer.normal_()
    model.feature_scale.uniform_(0.5, 2)
    return model


def sample(words, regions):
    data = HeteroData(image_size=(64, 48))
    data["region"].x = torch.randn(regions, WIDTH).double()
    data["region"].box = (torch.rand(regions, 2, 2) * torch.tensor([64, 48])).sort(dim=1).values.flatten(1)
    data[OVERLAPS].edge_index = random_edges(regions, regions, 2 * (regions - 1))
    data["word"].update({"token": torch.randint(1, WORDS, (words,)), "num_nodes": words})
    data[DEPENDS].edge_index = random_edges(words, words, 2 * (words - 1))
    data["label"].update({"token": torch.randint(1, WORDS, (regions + 1,)), "num_nodes": regions + 1})
    data[DESCRIBES].edge_index = torch.stack(
        [torch.arange(regions + 1), torch.randint(regions, (regions + 1,))]
    )
    data[MATCHES].edge_index = random_edges(words, regions, 1)
    data[RELATES].edge_index = random_edges(regions, regions, regions + 1)
    data[RELATES].update(
        {"edge_type": torch.randint(3, (regions + 1,)), "edge_attr": torch.randn(regions + 1, 2).double()}
    )
    return data


def by_the_equations(model, samples):
    weights = dict(model.named_parameters()) | dict(model.named_buffers())
    return torch.stack([model.equations(weights, data=data) for data in samples])


@variants
def test_logits_and_gradients_follow_the_equations(variant):
    model, samples = tiny_model(**variant), [sample(4, 3), sample(1, 7), sample(6, 1), sample(4, 5)]
    found, true = model(Batch.from_data_list(samples)), by_the_equations(model, samples)
    torch.testing.assert_close(found, true)
    direction, weights = torch.randn_like(true), list(model.parameters())
    # This raises if a weight is unused, which DistributedDataParallel would not forgive either.
    gradients = torch.autograd.grad(found, weights, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(true, weights, direction))


@variants
@pytest.mark.parametrize("lengths", [(4, 4), (4, 2)], ids=str)
def test_bfloat16_follows_the_equations_on_any_cpu(variant, lengths):
    """torch has another LSTM for questions of one length."""
    model, samples = tiny_model(**variant), [sample(words, 3) for words in lengths]
    true = by_the_equations(model, samples).float()
    with torch.autocast("cpu", torch.bfloat16):
        found = model.float()(Batch.from_data_list(samples)).float()
    assert (found - true).norm() < 0.05 * true.norm()
    found.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("variant", MAIN_FORMS, ids=str)
@settings(max_examples=6)
@given(seed=st.integers(0, 999), count=st.sampled_from([2, 5, 35, 50]), most=st.integers(1, 12))
def test_an_answer_does_not_depend_on_its_batch(variant, seed, count, most):
    torch.manual_seed(seed)
    model = tiny_model(**variant)
    samples = [sample(*sizes) for sizes in torch.randint(1, most + 1, (count, 2)).tolist()]
    with torch.no_grad():
        torch.testing.assert_close(model(Batch.from_data_list(samples)), torch.cat(list(map(model, samples))))


@pytest.mark.parametrize(
    "variant", [each for each in VARIANTS if model_class(each.get("name", "dcgcn")).shares_images], ids=str
)
def test_questions_that_share_an_image_get_the_logits_of_their_own_copy(variant):
    model, images = tiny_model(**variant), [sample(1, regions) for regions in (3, 1, 6)]
    image_of_question = np.random.default_rng(0).integers(3, size=40)
    samples = [sample(1 + number % 5, 1) for number in range(40)]
    for data, image in zip(samples, image_of_question, strict=True):
        data["region"].update(images[image]["region"].to_dict())
        for kind in (OVERLAPS, RELATES):
            data[kind].update(images[image][kind].to_dict())
    copied, once = (VQABatch.from_pyg(Batch.from_data_list(part)) for part in (samples, images))
    regions = {
        name: getattr(once, name)
        for name in ("features", "boxes", "image_sizes", "region_edges", "region_counts", "relations")
    }
    shared = replace(copied, image_of_question=image_of_question, **regions)
    torch.testing.assert_close(model(shared), model(copied))


def test_the_loss_is_cross_entropy_summed_over_answers_in_float32():
    logits, target = torch.tensor([[0.0, 2.0]], dtype=torch.bfloat16), torch.tensor([[1.0, 0.3]])
    p = 1 / (1 + math.exp(-2))
    loss = tiny_model().losses(logits, target)
    assert loss.dtype == torch.float32
    assert loss.tolist() == pytest.approx([math.log(2) - 0.3 * math.log(p) - 0.7 * math.log(1 - p)])


def test_co_attention_s_loss_is_that_of_a_softmax():
    loss = tiny_model("hiecoatt").losses(torch.tensor([[0, math.log(3)]]), torch.tensor([[1.0, 0]]))
    assert loss.tolist() == pytest.approx([math.log(4)])


def test_each_member_of_glimpse_has_a_loss_of_its_own():
    members = torch.tensor([[0.5, 0.5], [0.9, 0.1]])
    loss = tiny_model("glimpse").losses(members.log().mean(dim=0, keepdim=True), torch.tensor([[0.0, 1]]))
    assert loss.tolist() == pytest.approx([(math.log(2) + math.log(10)) / 2])


def test_spatial_classes_worked_by_hand():
    steps = [(8, 0), (8, 8), (0, 8), (-8, 8), (-8, 0), (-8, -8), (0, -8), (8, -8)]
    shifted = [[x, y, 10 + x, 10 + y] for x, y in [(2, 0), *steps]]
    boxes = torch.tensor([[0, 0, 10, 10], [0, 2, 5, 5], [-1, -1, 11, 11], *shifted]).float()
    assert spatial_classes(boxes[0], boxes[1:]).tolist() == list(range(11))


@pytest.mark.parametrize("name", TOKEN_MODELS)
def test_dropout_acts_only_in_training(name):
    model, data = tiny_model(name), sample(4, 4)
    assert torch.equal(model(data), model(data))
    assert not torch.equal(model.train()(data), model(data))


def test_a_batch_keeps_its_features():
    data = sample(3, 3)
    before = data["region"].x.clone()
    tiny_model()(data)
    assert torch.equal(data["region"].x, before)


@pytest.mark.parametrize(("wrong", "message"), [({"hiden": 8}, "hiden"), ({"hidden": 12}, "must divide")])
def test_wrong_settings_are_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        DCGCN(WORDS, ANSWERS, WIDTH, **wrong)


@pytest.mark.gpu
@variants
def test_a_gpu_follows_the_equations_without_making_the_host_wait(variant):
    model, samples = tiny_model(**variant), [sample(4, 3), sample(1, 7), sample(6, 1)]
    true, gpu = by_the_equations(model, samples), torch.device("cuda")
    batch = with_image_graph(VQABatch.from_pyg(Batch.from_data_list(samples)), model._image_graph)
    batch = batch.paired().to(gpu)  # As the loader does, on the host.
    torch.testing.assert_close(model.to(gpu)(batch).cpu(), true)
    model.float().train()(batch).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(batch).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("batch_first", [False, True])
def test_long_questions_get_the_states_that_they_would_alone(batch_first):
    lstm, counts = (
        torch.nn.LSTM(3, 4, batch_first=batch_first).double(),
        np.random.default_rng(0).integers(1, 40, 50),
    )
    layout, x = Layout(counts, torch.device("cpu"), "words"), torch.randn(counts.sum(), 3).double()
    alone = torch.cat([lstm(own.flip(0))[0] for own in x.split(counts.tolist())])
    torch.testing.assert_close(layout.recur(lstm, layout.reverse(x)), alone)
