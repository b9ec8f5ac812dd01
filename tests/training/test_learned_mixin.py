import numpy as np
import pytest
import torch
from torch.distributions import Categorical

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.training.objective import LearnedMixin, answer_priors, question_kinds
from tests.commands import logged, scored, trained, weights


@pytest.mark.parametrize("exclusive", [False, True])
def test_the_ensemble_is_the_renormalised_product_of_the_model_and_the_trusted_prior(exclusive):
    mixin, hidden, logits = LearnedMixin(4, exclusive), torch.randn(3, 4), torch.randn(3, 5)
    prior = torch.rand(3, 5).softmax(dim=1)
    term, entropy = mixin(hidden, prior)
    trust, floor = (1 + mixin.trust(hidden).exp()).log().double(), 1 / (1 + np.e)
    if exclusive:
        ours, model, bias = (logits + term).softmax(dim=1), logits.softmax(dim=1), (prior + floor) ** trust
    else:
        ours, model, prior = (
            torch.stack([p, 1 - p], 2) for p in ((logits + term).sigmoid(), logits.sigmoid(), prior)
        )
        bias = (prior + floor) ** trust[..., None]
    torch.testing.assert_close(ours, Categorical(model * bias).probs.float())
    torch.testing.assert_close(entropy, Categorical(bias).entropy().view(3, -1).mean(dim=1).float())


def test_priors_worked_by_hand():
    given = [
        ("is it red", None, "yes"),
        ("is it", None, "no"),
        ("is it", "own", "no"),
        ("is", None, "cat"),
        ("is it big", None, "yes"),
    ]
    records = [
        QuestionRecord(0, "1", "", (answer,), question_type=kind, words=tuple(text.split()))
        for text, kind, answer in given
    ]
    table = QuestionTable.read(records, 14)
    kinds = question_kinds(table)
    priors = answer_priors(table, Vocabulary([], ["yes", "no"]), kinds)
    np.testing.assert_allclose(
        priors[kinds], [[2 / 3, 1 / 3], [2 / 3, 1 / 3], [0, 1], [0, 0], [2 / 3, 1 / 3]]
    )


@pytest.mark.parametrize("model", ["hiecoatt", "butd"])
def test_the_mixin_trains_alike_in_parts_and_its_run_opens(tiny_cache, tmp_path, model):
    settings = {"model": model, "learned_mixin": True, "dropout": 0} | (
        {"answer_dropout": 0} if model == "butd" else {}
    )
    for parts in (1, 3):
        trained(tiny_cache, tmp_path / str(parts), accumulate=parts, **settings)
    assert logged(tmp_path / "3") == pytest.approx(logged(tmp_path / "1"), rel=1e-4)
    assert weights(tmp_path / "1")["mixin.smoothing"] != -1
    report = scored(tmp_path / "1", "--cache", tiny_cache, "--split", "val")
    assert report["accuracy"] == max(logged(tmp_path / "1", "val_accuracy"))
