import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, HeteroData

from dcgcn_pyg import DCGCN
from dcgcn_pyg.data.batch import DEPENDS, OVERLAPS, VQABatch
from tests.models.reference import dense_dcgcn
from tests.nn.reference import random_edges, randomised

WORDS, ANSWERS, WIDTH = 11, 5, 6
TINY = {
    "hidden": 8,
    "word_width": 5,
    "heads": 2,
    "image_layers": 2,
    "question_layers": 2,
    "alignment_levels": 2,
}
VARIANTS = [
    {},
    {"alignment": "literal"},
    {"backend": "scatter"},
    {"image_layers": 0, "question_layers": 0},
    {"question_only": True},
    {"question_only": True, "alignment": "literal"},
]
variants = pytest.mark.parametrize("variant", VARIANTS, ids=str)


def tiny_model(**variant):
    model = randomised(DCGCN(WORDS, ANSWERS, WIDTH, **TINY | variant)).double().eval()
    model.feature_mean.normal_()
    model.feature_scale.uniform_(0.5, 2)
    return model


def sample(words, regions):
    data = HeteroData()
    data["region"].x = torch.randn(regions, WIDTH).double()
    data[OVERLAPS].edge_index = random_edges(regions, regions, 2 * (regions - 1))
    data["word"].update({"token": torch.randint(1, WORDS, (words,)), "num_nodes": words})
    data[DEPENDS].edge_index = random_edges(words, words, 2 * (words - 1))
    return data


def by_the_equations(model, samples):
    weights = dict(model.named_parameters()) | dict(model.named_buffers())
    inputs = [
        (data["word"].token, data[DEPENDS].edge_index, data["region"].x, data[OVERLAPS].edge_index)
        for data in samples
    ]
    return torch.stack([dense_dcgcn(weights, model.settings, *parts) for parts in inputs])


@variants
def test_logits_and_gradients_follow_the_equations(variant):
    model, samples = tiny_model(**variant), [sample(4, 3), sample(1, 7), sample(6, 1), sample(4, 5)]
    found, true = model(Batch.from_data_list(samples)), by_the_equations(model, samples)
    torch.testing.assert_close(found, true)
    direction, weights = torch.randn_like(true), list(model.parameters())
    # This raises if a weight is unused, which DistributedDataParallel would not forgive either.
    gradients = torch.autograd.grad(found, weights, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(true, weights, direction))


@pytest.mark.parametrize("alignment", ["transformer", "literal"])
@settings(max_examples=10)
@given(seed=st.integers(0, 999), count=st.sampled_from([2, 5, 35, 50]), most=st.integers(1, 12))
def test_an_answer_does_not_depend_on_its_batch(alignment, seed, count, most):
    torch.manual_seed(seed)
    model = tiny_model(alignment=alignment)
    samples = [sample(*sizes) for sizes in torch.randint(1, most + 1, (count, 2)).tolist()]
    with torch.no_grad():
        torch.testing.assert_close(model(Batch.from_data_list(samples)), torch.cat(list(map(model, samples))))


@variants
def test_questions_that_share_an_image_get_the_logits_of_their_own_copy(variant):
    model, images = tiny_model(**variant), [sample(1, regions) for regions in (3, 1, 6)]
    image_of_question = np.random.default_rng(0).integers(3, size=40)
    samples = [sample(1 + number % 5, 1) for number in range(40)]
    for data, image in zip(samples, image_of_question, strict=True):
        data["region"].x = images[image]["region"].x
        data[OVERLAPS].edge_index = images[image][OVERLAPS].edge_index
    copied, once = (VQABatch.from_pyg(Batch.from_data_list(part)) for part in (samples, images))
    regions = {name: getattr(once, name) for name in ("features", "region_edges", "region_counts")}
    shared = replace(copied, image_of_question=image_of_question, **regions)
    torch.testing.assert_close(model(shared), model(copied))


def test_the_loss_is_cross_entropy_summed_over_answers_in_float32():
    logits, target = torch.tensor([[0.0, 2.0]], dtype=torch.bfloat16), torch.tensor([[1.0, 0.3]])
    p = 1 / (1 + math.exp(-2))
    loss = tiny_model().losses(logits, target)
    assert loss.dtype == torch.float32
    assert loss.tolist() == pytest.approx([math.log(2) - 0.3 * math.log(p) - 0.7 * math.log(1 - p)])


def test_dropout_acts_only_in_training():
    model, data = tiny_model(), sample(4, 4)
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
    batch = VQABatch.from_pyg(Batch.from_data_list(samples)).to(gpu)
    torch.testing.assert_close(model.to(gpu)(batch).cpu(), true)
    model.float().train()(batch).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(batch).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
