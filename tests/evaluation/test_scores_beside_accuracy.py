"""Macro F1, the blind baseline, and calibration."""

import numpy as np
import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_pyg.data.answers import Reference
from dcgcn_pyg.evaluation.accuracy import Results, calibration_error, macro_f1, question_scores
from dcgcn_pyg.evaluation.blind import blind_answers
from dcgcn_pyg.evaluation.calibration import Calibration, leading_logits


def f1_of(answers, references):
    return macro_f1(Results([], [], answers, references), question_scores(answers, references))


def test_macro_f1_is_scikit_learn_s():
    random = np.random.default_rng(0)
    right, given = random.choice(list("bcdefg"), 200).tolist(), random.choice(list("bcdeh"), 200).tolist()
    found = f1_of(
        [each.upper() for each in given] + ["b"], [Reference([each]) for each in right] + [Reference([])]
    )
    assert found == pytest.approx(f1_score(right, given, average="macro"))


def test_any_answer_that_earns_full_marks_is_right_for_macro_f1():
    references = [Reference(["sofa", "couch"], metric="any"), Reference(["100"], metric="relaxed")]
    assert f1_of(["couch", "101"], references) == 1


def test_calibration_error_follows_from_scikit_learn_s_curve():
    random = np.random.default_rng(0)
    sure = np.append(random.random(500), [0, 1])
    scores = 1.0 * (random.random(502) < sure**2)
    right, mean = calibration_curve(scores, sure, n_bins=15)
    expected = np.average(abs(right - mean), weights=np.histogram(sure, 15, (0, 1))[0])
    assert calibration_error([*sure, 0.5], np.append(scores, np.nan)) == pytest.approx(expected)


def asked(text, answer=None):
    return QuestionRecord(0, "", text, (answer,) if answer else (), words=tuple(text.lower().split()))


def test_the_blind_baseline_worked_by_hand():
    training = [asked("Is it big", "yes")] * 5 + [asked("Is it round", "no")]
    training += [asked("What color is it", answer) for answer in ("Red", "red", "blue")]
    questions = [asked(text) for text in ("is it ROUND", "Is it small", "What color was that", "Who")]
    assert blind_answers(training, questions) == ["no", "yes", "Red", "yes"]
    assert blind_answers(training, questions[2:], [("green", "Blue"), ("cat", "no")]) == ["Blue", "no"]


def test_a_sigmoid_s_calibration_is_logistic_regression():
    logits = 3 * torch.randn(5000, 1)
    earned = torch.bernoulli((logits[:, 0] / 2 - 1).sigmoid())
    fitted, reference = Calibration.fit(logits, earned, False), LogisticRegression(C=1e6).fit(logits, earned)
    assert fitted.scores(logits, False)[:, 0] == pytest.approx(
        reference.predict_proba(logits)[:, 1], abs=0.003
    )


@pytest.mark.parametrize("sharpness", [0.4, 3])
@pytest.mark.parametrize("answers", [2, 50])
def test_a_softmax_is_calibrated_on_new_questions_and_keeps_its_order(sharpness, answers):
    true = 3 * torch.randn(6000, answers)
    earned = 1.0 * (true.softmax(dim=1).multinomial(1)[:, 0] == true.argmax(dim=1))
    logits = sharpness * true
    scores = Calibration.fit(leading_logits(logits[:3000]), earned[:3000], True).scores(logits[3000:], True)
    before, after = (
        calibration_error(each.amax(dim=1), earned[3000:].numpy())
        for each in (logits[3000:].softmax(dim=1), scores)
    )
    assert after < 0.035 < 0.07 < before
    assert scores.sum(dim=1) == pytest.approx(1, abs=1e-5)
    assert (scores.gather(1, logits[3000:].argsort(dim=1)).diff(dim=1) >= 0).all()


def test_ties_and_impossible_answers_keep_their_scores_finite():
    logits = torch.tensor([[0, 0, 0], [5, 5, -torch.inf], [900, -torch.inf, -torch.inf]])
    expected = [[1 / 3] * 3, [0.5, 0.5, 0], [1, 0, 0]]
    assert Calibration(0.5, 0.5, 1).scores(logits, True) == pytest.approx(np.array(expected), abs=1e-4)
