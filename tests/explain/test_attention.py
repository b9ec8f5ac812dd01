"""The attention that is reported is the attention of the equations."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from dcgcn_pyg import record_attention
from dcgcn_pyg.data.batch import DEPENDS, OVERLAPS
from dcgcn_pyg.nn.recorder import recording
from tests.models import reference
from tests.models.test_models import by_the_equations, sample, tiny_model, variants

SIZES = {"words": 4, "regions": 5}


class Softmaxes(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if function is torch.Tensor.softmax:
            self.found.append(result.detach().numpy())
        return result


def logits_and_attention(model, data):
    with recording(**SIZES) as attention:
        return model(data), attention


def explained(monkeypatch, **variant):
    """Our attention by name, and from the equations: each graph layer's weights, and every other softmax."""
    model, data, layers = tiny_model(**variant), sample(*SIZES.values()), []
    for kind in (OVERLAPS, DEPENDS):
        data[kind].edge_index = data[kind].edge_index.unique(dim=1)
    softmaxes, dense_layer = Softmaxes(), reference.dense_layer

    def spied_layer(weights, x, _, edges, edge_attr, edge_type):
        before = len(softmaxes.found)
        out, alpha = dense_layer(weights, x, x, edges, edge_attr)
        del softmaxes.found[before:]
        layers.append(np.zeros((len(x), len(x))))
        layers[-1][edges[1], edges[0]] = alpha.detach()[:, 0]
        return out, alpha

    monkeypatch.setattr(reference, "dense_layer", spied_layer)
    with torch.no_grad():
        _, attention = logits_and_attention(model, data)
        with softmaxes:
            by_the_equations(model, [data])
    return [one.weights for one in attention], layers, softmaxes.found


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.reshape(ours.shape), atol=1e-9)


@variants
def test_attention_is_aligned_and_changes_no_logit(variant):
    model, batch = tiny_model(**variant), sample(*SIZES.values())
    with torch.no_grad():
        logits, attention = logits_and_attention(model, batch)
        assert torch.equal(logits, model(batch))
    assert len({one[:4] for one in attention}) == len(attention) > 0
    for one in attention:
        assert one.weights.shape == tuple(SIZES[side] for side in (one.rows, one.columns) if side)
        if one.part == "step":  # These are gates, each from 0 to 1.
            assert 0 <= one.weights.min() <= one.weights.max() <= 1
            continue
        has_columns = 1 if one.edge_index is None else np.isin(range(len(one.weights)), one.edge_index[1])
        np.testing.assert_allclose(one.weights.sum(axis=None if one.part == "bilinear" else -1), has_columns)


def test_dcgcn(monkeypatch):
    found, layers, softmaxes = explained(monkeypatch)
    of_words, word_pool, of_regions, region_pool = softmaxes[:4], softmaxes[4], softmaxes[5:-1], softmaxes[-1]
    by_head = of_words + of_regions
    means = [(first + second) / 2 for first, second in zip(by_head[::2], by_head[1::2], strict=True)]
    assert_all_close(found, [*layers, *means, word_pool, region_pool])


def test_the_literal_alignment(monkeypatch):
    found, layers, (*of_words, word_pool, first, last, row_pool) = explained(monkeypatch, alignment="literal")
    assert_all_close(found, [*layers, *of_words, first, last, word_pool, row_pool.T @ last])


@pytest.mark.parametrize(
    ("variant", "positions"),
    [
        ({"name": "hiecoatt"}, [2, 1, 5, 4, 8, 7]),
        ({"name": "hiecoatt", "rounds": 2}, [4, 3, 9, 8, 14, 13]),
        ({"name": "hiecoatt", "coattention": "parallel"}, range(6)),
        ({"name": "butd"}, [0]),
    ],
)
def test_the_other_models(monkeypatch, variant, positions):
    found, _, softmaxes = explained(monkeypatch, **variant)
    assert_all_close(found, [softmaxes[position] for position in positions])


def test_mcan(monkeypatch):
    found, _, (*by_head, word_pool, region_pool) = explained(monkeypatch, name="mcan")
    means = [(first + second) / 2 for first, second in zip(by_head[::2], by_head[1::2], strict=True)]
    assert_all_close(found, [*means, word_pool, region_pool])


def test_regat(monkeypatch):
    found, _, (word_pool, *by_region, region_pool) = explained(monkeypatch, name="regat")
    assert_all_close(found, [word_pool, np.mean(by_region, axis=2), region_pool])


def test_ban(monkeypatch):
    found, _, maps = explained(monkeypatch, name="ban")
    mean = np.mean(maps, axis=0).reshape(*SIZES.values())
    assert_all_close(found, [*maps, mean.sum(axis=1), mean.sum(axis=0)])


@pytest.mark.parametrize(
    "variant", [{"spatial_classes": True}, {"conv": "gatv2", "spatial_classes": True}], ids=str
)
def test_a_graph_layer_runs_once_and_its_own_weights_are_drawn(variant):
    """Running it again would draw other weights, since dropout is on."""
    model, computed = tiny_model(**variant).train(), []
    for layer in model.image_gcn:
        conv = getattr(layer, "conv", layer)
        conv.dropout = 0.5
        conv.register_forward_hook(lambda _, __, output: computed.append(output[1]))
    _, attention = logits_and_attention(model, sample(*SIZES.values()))
    drawn = [one.weights for one in attention if (one.part, one.rows) == ("graph", "regions")]
    expected = [
        torch.sparse_coo_tensor(edges.flip(0).tolist(), alpha[:, 0], (5, 5), check_invariants=True)
        for edges, alpha in computed
    ]
    assert_all_close(drawn, [matrix.to_dense().detach().numpy() for matrix in expected])
    assert len(drawn) == 2


def test_every_form_of_weights_worked_by_hand():
    heads, edges = torch.tensor([[0.25, 0.75], [0.75, 0.25], [0, 0]]), torch.tensor([[0, 1, 1], [2, 2, 0]])
    with recording(words=2, regions=3) as attention:
        for weights in (heads, heads.mean(dim=1), heads.mean(dim=1)[None]):
            record_attention("pool", weights, "regions")
        record_attention(
            "cross", torch.stack([heads.T, 3 * heads.T])[None], "regions", rows="words", level="top"
        )
        record_attention("graph", heads + 1, "regions", edge_index=edges)
    record_attention("outside", heads, "regions")
    assert [(one.part, one.level, one.weights.tolist()) for one in attention] == [
        *(("pool", level, [0.5, 0.5, 0]) for level in "123"),
        ("cross", "top", [[0.5, 1.5, 0], [1.5, 0.5, 0]]),
        ("graph", "1", [[0, 1, 0], [0, 0, 0], [1.5, 1.5, 0]]),
    ]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ([2], {}),
        ([2, 3], {}),
        ([3, 2], {"rows": "words"}),
        ([2, 3], {"rows": "tokens"}),
        ([3], {"edge_index": torch.eye(2).long()}),
    ],
)
def test_weights_that_do_not_fit_name_their_part(shape, options):
    with recording(words=2, regions=3), pytest.raises(ValueError, match="'mine'"):
        record_attention("mine", torch.ones(shape), "regions", **options)
