"""The built-in weights and DC-GCN on top of them, with a perfect detector and a blind joint encoder."""

import json
import shutil
from itertools import permutations

import numpy as np
import pytest
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch_geometric.loader import DataLoader

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.encoders import JOINT_ENCODERS
from dcgcn_pyg import (
    AdvisedModel,
    Encode,
    InputError,
    Predictor,
    VQADataset,
    add_images,
    add_questions,
    evaluate,
    predict,
    register_model,
    train,
)
from dcgcn_pyg.explain.figures import Panel
from dcgcn_pyg.explain.sheet import Sheet
from dcgcn_pyg.runs.inputs import Inputs
from tests.builtin_runs import require_its_encoder
from tests.toy_photos import THINGS, YesSayer, row_of, use_perfect_detector

ORDERS = np.random.default_rng(0).permutation(list(permutations(THINGS))).tolist()
PHOTO = row_of(THINGS)  # cup, lamp, sofa, book
each_run = pytest.mark.parametrize("name", ["untrained", "trained"])


def questions_about(order):
    yield f"Is the {order[0]} to the left of the {order[2]}?", "yes"
    yield f"Is the {order[3]} to the left of the {order[1]}?", "no"
    yield f"Which side is the {order[3]} on?", "right"
    yield f"What is to the right of the {order[2]}?", order[3]
    yield f"What color is the {order[1]}?", "purple"  # No adviser says so.


def rows_about(numbers, asked=questions_about):
    return [
        {"image_id": number, "question": question, "answer": answer}
        for number in numbers
        for question, answer in asked(ORDERS[number])
    ]


@pytest.fixture(scope="module")
def world(tiny_encoders, tmp_path_factory):
    """A folder with a `cache`, and the runs `untrained`, which has the built-in weights, and `trained`."""
    require_its_encoder()
    folder = tmp_path_factory.mktemp("advisers")
    with pytest.MonkeyPatch.context() as patch:
        use_perfect_detector(patch)
        patch.setitem(JOINT_ENCODERS._parts, "yes-sayer", YesSayer)
        parts = {"extractor": tiny_encoders / "vit", "detector": str(tiny_encoders / "owlvit")}
        photos = enumerate(map(row_of, ORDERS))
        add_images(folder / "cache", photos, regions=8, joint_encoder="yes-sayer", **parts)
        add_questions(folder / "cache", rows_about(range(16)), "train")
        add_questions(folder / "cache", rows_about(range(16, 24)), "test")
        train(folder / "cache", folder / "untrained", model="advisers", epochs=1, lr=1e-12)
        train(folder / "cache", folder / "trained", epochs=12, batch_size=20, lr=0.01)
        yield folder


@pytest.fixture(scope="module")
def predictors(world):
    return {name: Predictor.load(world / name) for name in ("untrained", "trained")}


def answers(predictor, photo, questions):
    return [ranking[0].answer for ranking in predictor.ask(photo, list(questions))]


def test_the_default_is_dc_gcn_on_the_advisers_and_learns_what_they_lack(world):
    model = json.loads((world / "trained" / "config.json").read_text())["model"]
    assert (model["name"], model["advised"], model["members"]) == ("dcgcn", True, 0)
    assert evaluate(world / "untrained", world / "cache", "test")["accuracy"] == 80
    assert evaluate(world / "trained", world / "cache", "test")["accuracy"] == 100


@each_run
def test_the_graph_settles_every_pair_although_the_joint_encoder_always_says_yes(predictors, name):
    for side, holds in (("left", int.__lt__), ("right", int.__gt__)):
        pairs = list(permutations(range(4), 2))
        asked = [f"Is the {THINGS[one]} {side} of the {THINGS[other]}?" for one, other in pairs]
        assert answers(predictors[name], PHOTO, asked) == ["yes" if holds(*pair) else "no" for pair in pairs]


@each_run
def test_the_graph_settles_which_half_a_thing_is_in(predictors, name):
    for side, expected in (("left", ["yes", "yes", "no", "no"]), ("right", ["no", "no", "yes", "yes"])):
        drawings = [drawing_of(predictors[name], PHOTO, f"Is the {thing} on the {side}?") for thing in THINGS]
        assert [each.text.splitlines()[-1] for each in drawings] == [
            f'Answer: "{answer}". The graph decides on directions.' for answer in expected
        ]


def test_it_is_unsure_about_a_thing_that_the_detector_does_not_find(predictors):
    for side in ("left", "right"):
        shown = predictors["untrained"].explain(PHOTO, f"Is the zebra {side} of the lamp?")
        assert shown.answers[0].answer == "no"
        assert shown.answers[0].score < 0.6
        assert "Graph: no, since it finds no zebra" in shown.drawings[0].text
        assert shown.remarks == ['the detector finds no "zebra" in the photo']


@each_run
def test_a_mirror_flips_the_answers_about_sides(predictors, name):
    asked = ["Which side is the cup on?", "Is the book on the right?", "Is the sofa to the left of the lamp?"]
    assert answers(predictors[name], PHOTO, asked) == ["left", "yes", "no"]
    assert answers(predictors[name], row_of(THINGS[::-1]), asked) == ["right", "no", "yes"]


@each_run
def test_it_follows_a_chain_of_relations(predictors, name):
    """The lamp tells the two cups apart."""
    asked = [
        "Is the cup that is left of the lamp on the left?",
        "Is the cup that is right of the lamp on the left?",
    ]
    assert answers(predictors[name], row_of(["cup", "lamp", "cup", "book"]), asked) == ["yes", "no"]


@each_run
def test_an_adviser_s_answer_is_given_whole_although_training_never_saw_it(predictors, name):
    asked = ["What brand is it?", "How many cups are there?"]
    brand, count = predictors[name].ask(row_of(["cup", "lamp", "cup", "book"]), asked, top=10)
    assert (brand[0].answer, count[0].answer) == ("fire extinguisher company", "2")
    assert "two" not in [each.answer for each in count]


@each_run
def test_an_answer_does_not_depend_on_the_other_questions(world, predictors, name):
    rows = predict(world / name, world / "cache", "test")
    for row in rows[:10]:
        (alone,) = predictors[name].ask(row_of(ORDERS[int(row["image_id"])]), row["question"], top=1)
        assert (alone.answer, alone.score) == (row["prediction"], pytest.approx(row["confidence"], abs=0.01))


def drawing_of(predictor, photo, question):
    shown = predictor.explain(photo, question)
    return next(each for each in shown.drawings if each.name == "grounding")


@each_run
def test_the_explanation_says_what_each_adviser_said_and_who_decided(predictors, name):
    drawing = drawing_of(predictors[name], PHOTO, "Is the book to the left of the lamp?")
    assert drawing.text.splitlines() == [
        "Joint encoder: yes 0.90, no 0.10",
        "Graph: no, since book is right of lamp",
        'Answer: "no". The graph decides on directions.',
    ]
    assert [(each.region, each.label, each.is_reference) for each in drawing.outlines] == [
        (3, "book", False),
        (1, "lamp", True),
    ]
    assert drawing.arrows == [(1, 3)]


def test_the_explanation_does_not_credit_the_graph_with_another_s_answer(predictors):
    untrained, trained = (drawing_of(each, PHOTO, "What color is the lamp?") for each in predictors.values())
    assert untrained.text.endswith('"dark green". The joint encoder decided.')
    assert not untrained.outlines
    assert trained.text.endswith('"purple". Training decided: neither adviser had it first.')


@each_run
@pytest.mark.parametrize("question", ["What is to the right of the sofa?", "Is the book on the right?"])
def test_hiding_the_named_region_matters_more_than_hiding_another(predictors, name, question):
    predictor = predictors[name]
    (best,) = predictor.ask(PHOTO, question, top=1)
    named = [each.region for each in drawing_of(predictor, PHOTO, question).outlines]

    def loss_without(region):
        def hide(_, inputs):
            features = inputs[0].features
            features[region, -33:-1] = 0  # Its key then matches no phrase.

        with predictor.model.advisers.register_forward_pre_hook(hide):
            scores = dict(predictor.ask(PHOTO, question, top=100))
        return best.score - scores.get(best.answer, 0)

    others = [loss_without(region) for region in range(4) if region not in named]
    assert named[0] == 3
    assert loss_without(3) > max(others) + 0.1
    assert predictor.ask(PHOTO, question, top=1) == [best], "a region stayed hidden"


def test_a_report_s_cards_show_the_advisers_boxes_beside_their_words(world, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(Panel, "figure", lambda panel, titled: drawn.append(panel.title) or Sheet((1, 1)))
    evaluate(world / "trained", world / "cache", "test", report=tmp_path / "report.html")
    assert set(drawn) == {"What the advisers said"}


def test_an_explanation_shows_where_the_members_looked(world, tmp_path):
    run = train(world / "cache", tmp_path / "run", members=2, epochs=1)
    shown = Predictor.load(run).explain(PHOTO, "What color is the lamp?")
    (weights,) = [each.weights for each in shown.attention if each.part == "members"]
    assert weights.sum() == pytest.approx(1)
    assert not weights[: len(THINGS)].any(), "they read the tiles, which follow the detections"


def test_a_photo_that_was_trained_on_is_familiar_however_odd(world, predictors, monkeypatch):
    monkeypatch.setattr(Inputs, "is_unfamiliar", lambda self, features: True)
    assert predictors["trained"].is_unfamiliar(row_of(ORDERS[0])) is False
    assert predictors["trained"].is_unfamiliar(row_of(ORDERS[-1])) is True


def test_training_learns_that_a_scan_s_left_is_the_patient_s(world, tmp_path):
    def by_the_patient(order):
        return [
            (f"Which side is the {order[place]} on?", side) for place, side in ((0, "right"), (3, "left"))
        ]

    cache = shutil.copytree(world / "cache", tmp_path / "cache")
    add_questions(cache, rows_about(range(16), by_the_patient), "train", replace=True)
    add_questions(cache, rows_about(range(16, 24), by_the_patient), "test", replace=True)
    run = train(cache, tmp_path / "run", members=0, epochs=6, batch_size=8, lr=0.01, dropout=0)
    assert evaluate(run, cache, "test")["accuracy"] > 90


def test_counts_are_spelled_as_the_training_answers_are(world, tmp_path):
    cache = shutil.copytree(world / "cache", tmp_path / "cache")
    add_questions(cache, rows_about([0], lambda _: [("How many books?", "one")]), "words")
    run = train(cache, tmp_path / "run", train="words", members=0, epochs=1, lr=1e-12)
    ranking = Predictor.load(run).ask(
        row_of(["cup", "lamp", "cup", "book"]), "How many cups are there?", top=9
    )
    assert ranking[0].answer == "two"
    assert not {"1", "2", "3"} & {each.answer for each in ranking}


def test_fine_tuning_keeps_what_the_source_learned(world, tmp_path):
    cache = shutil.copytree(world / "cache", tmp_path / "cache")
    add_questions(cache, rows_about([0], lambda _: [("What brand is it?", "acme")]), "new")
    run = train(cache, tmp_path / "run", init=str(world / "trained"), train="new", epochs=1, lr=1e-12)
    assert evaluate(run, cache, "test")["accuracy"] == 100


@each_run
def test_the_model_of_a_run_takes_pyg_s_batches(world, predictors, name):
    encode = Encode(**json.loads((world / name / "vocabulary.json").read_text()))
    dataset = VQADataset(world / "cache", "test", transform=encode)
    batch, model = next(iter(DataLoader(dataset, batch_size=len(dataset)))), predictors[name].model
    columns = model(batch).argmax(dim=1).tolist()
    texts = encode.answers + model.more_answers(batch)
    rows = predict(world / name, world / "cache", "test")
    assert [texts[column] for column in columns] == [row["prediction"] for row in rows]


@each_run
def test_no_question_that_was_asked_stays_in_memory(predictors, name):
    planner = predictors[name].model.advisers.planner
    before = len(planner._plans), len(planner.text._kept_states)
    predictors[name].explain(PHOTO, "Is my private cup left of the sofa?")
    assert (len(planner._plans), len(planner.text._kept_states)) == before


def test_a_resumed_run_is_the_uninterrupted_one(world, tmp_path):
    def stop(_):
        raise KeyboardInterrupt

    whole = train(world / "cache", tmp_path / "whole", epochs=2)
    with pytest.raises(KeyboardInterrupt):
        train(world / "cache", tmp_path / "cut", epochs=2, callbacks=[stop])
    resumed = train(world / "cache", tmp_path / "cut", resume=True)
    assert predict(resumed, world / "cache", "test") == predict(whole, world / "cache", "test")


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{"model": "advisers"}, {"members": 0}, {"members": 2}], ids=str)
def test_it_trains_and_answers_on_a_gpu_as_on_a_cpu(world, tmp_path, settings):
    run = train(world / "cache", tmp_path, epochs=1, device="cuda", workers=0, **settings)
    question = "What is to the right of the sofa?"
    on_cpu, on_gpu = (Predictor.load(run, device=each).explain(PHOTO, question) for each in ("cpu", "cuda"))
    assert on_gpu.drawings[0].text == on_cpu.drawings[0].text
    assert on_gpu.answers[0].score == pytest.approx(on_cpu.answers[0].score, abs=0.02)


def test_a_plug_in_builds_on_the_advisers(world, tmp_path, forget_plugins):
    @register_model("mine")
    class Mine(AdvisedModel):
        def __init__(self, *sizes, hidden: int = 16, **settings):
            super().__init__(*sizes, hidden=hidden, **settings)
            self.layer = nn.Linear(hidden, hidden)
            nn.init.zeros_(self.layer.weight)

        def reason(self, batch, words, regions):
            return words + self.layer(words), regions

    run = train(world / "cache", tmp_path, model="mine", epochs=12, batch_size=20, lr=0.01)
    assert evaluate(run, world / "cache", "test")["accuracy"] == 100
    assert Predictor.load(run).model.layer.weight.any()


@pytest.mark.parametrize(
    "settings",
    [{"conv": "gatv2", "image_graph": "spatial"}, {"members": 2}, {"reasoner": False}, {"precedents": 0}],
    ids=str,
)
def test_each_setting_trains_and_explains(world, tmp_path, settings):
    run = train(world / "cache", tmp_path, epochs=1, **settings)
    chosen = json.loads((run / "config.json").read_text())["model"]
    assert chosen["advised"]
    assert chosen.items() >= settings.items()
    drawing = drawing_of(Predictor.load(run), PHOTO, "Is the book to the left of the lamp?")
    assert ("Graph:" in drawing.text) == chosen["reasoner"]


def test_question_only_hides_the_photo_from_the_advisers(world, tmp_path):
    run = train(world / "cache", tmp_path, epochs=1, question_only=True)
    photos = PHOTO, row_of(THINGS[::-1])
    first, second = (Predictor.load(run).ask(photo, "Which side is the cup on?") for photo in photos)
    assert first == second


def test_the_paper_s_preset_stays_the_paper_s_model(world, tmp_path):
    run = train(world / "cache", tmp_path, preset="paper", model="dcgcn", hidden=8, epochs=1)
    assert not any("advisers" in name for name in Predictor.load(run).model.state_dict())


def test_a_cache_without_the_joint_encoder_s_answers_gets_them_added(world, tmp_path):
    cache = shutil.copytree(world / "cache", tmp_path / "cache")
    manifest = json.loads((cache / "manifest.json").read_text())
    manifest["memos"] = {name: each for name, each in manifest["memos"].items() if "answers" not in name}
    (cache / "manifest.json").write_text(json.dumps(manifest))
    before = Cache(cache).manifest
    assert predict(world / "trained", cache, "test") == predict(world / "trained", world / "cache", "test")
    after = Cache(cache).manifest
    assert (after.splits, after.features) == (before.splits, before.features)
    assert after.memos.items() > before.memos.items()


def test_features_that_no_adviser_has_read_are_refused(tiny_cache, tmp_path):
    with pytest.raises(InputError, match="needs a detector"):
        train(tiny_cache, tmp_path / "alone", model="advisers")
    with pytest.raises(InputError, match="no detector or joint encoder has read"):
        train(tiny_cache, tmp_path / "on top", model="dcgcn", preset="advised")


def test_several_gpus_would_find_a_gradient_for_every_weight(world, tmp_path):
    missing = set()

    def note(optimizer, *_):
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        missing.update(weight.shape for weight in weights if weight.requires_grad and weight.grad is None)

    with register_optimizer_step_pre_hook(note):
        for model in ("advisers", "dcgcn"):
            train(world / "cache", tmp_path / model, model=model, epochs=1, batch_size=2)
    assert not missing
