"""The two models that are written with the public names alone."""

import numpy as np
import pytest
import torch
from torch.nn.functional import elu
from torch_geometric.loader import DataLoader

import dcgcn_pyg
from dcgcn_pyg import Encode, Predictor, VQADataset
from dcgcn_pyg.models import model_class
from tests.commands import logged, trained
from tests.test_package import names_imported_by
from tests.tiny_corpus import WIDTH


@pytest.mark.parametrize("name", ["lcgn", "auxiliary"])
def test_a_plug_in_imports_only_public_names(name):
    sources, names = zip(*names_imported_by(f"experiments.plugins.{name}"), strict=True)
    assert set(sources) == {"dcgcn_pyg"}
    assert set(names) <= set(dcgcn_pyg.__all__)


def lcgn_equations(model, tokens, features, corners):
    """For one question, object by object."""
    vectors = model.embedding(tokens)
    ahead, back = model.ahead(vectors)[0], model.back(vectors.flip(0))[0].flip(0)
    h, q = torch.cat([ahead, back], dim=1), torch.cat([ahead[-1], back[0]])
    local = model.describe(features / features.norm(dim=1, keepdim=True)) + model.place(2 * corners - 1)
    context = model.first_context.repeat(len(local), 1)
    for ask in model.asks:
        command = model.score_word(h * ask(elu(model.ask(q))))[:, 0].softmax(dim=0) @ h
        joint = torch.cat([local, context, model.of_local(local) * model.of_context(context)], dim=1)
        heard = []
        for receiver in joint:
            scores = [
                model.query(receiver) @ (model.key(sender) * model.key_gate(command)) for sender in joint
            ]
            shares = (torch.stack(scores) / len(q) ** 0.5).softmax(dim=0)
            heard.append(shares @ (model.value(joint) * model.value_gate(command)))
        context = model.update(torch.cat([context, torch.stack(heard)], dim=1))
    out = model.combine(torch.cat([local, context], dim=1))
    fits = out * model.look(q)
    seen = model.score_object(fits / fits.norm(dim=1, keepdim=True))[:, 0].softmax(dim=0) @ out
    return model.classifier(elu(model.head(torch.cat([seen, model.recall(q), seen * model.recall(q)]))))


def test_lcgn_follows_its_equations(tiny_cache, plugin_models):
    encode = Encode.fit(tiny_cache, "train")
    samples = list(VQADataset(tiny_cache, "train", transform=encode)[[0, 4, 17, 20]])
    for sample in samples:
        sample["region"].box = sample["region"].box.double()
    sizes = len(encode.words), len(encode.answers), WIDTH
    model = model_class("lcgn")(*sizes, hidden=7, word_width=5, rounds=3).double().eval()
    expected = torch.stack(
        [
            lcgn_equations(model, each["word"].token, each["region"].x.double(), each["region"].box / 100)
            for each in samples
        ]
    )
    logits, parameters = model(next(iter(DataLoader(samples, 4)))), list(model.parameters())
    torch.testing.assert_close(logits, expected, rtol=1e-9, atol=1e-10)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), parameters) for each in (logits, expected))
    )


def test_a_field_is_learned_and_new_questions_need_none(tiny_cache, tmp_path, plugin_models):
    own = {"field": "answer_type", "classes": "number,other", "answer_hidden": 16}
    trained(tiny_cache, tmp_path, model="auxiliary", epochs=12, hidden=16, lr=0.02, dropout=0, **own)
    first, *_, last = logged(tmp_path, "answer_type_loss")
    assert last < first / 3
    assert Predictor.load(tmp_path).ask((np.eye(1, WIDTH), [[0, 0, 9, 9]]), "How many?")
