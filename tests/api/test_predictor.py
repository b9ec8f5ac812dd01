import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dcgcn_preprocess import encoders
from dcgcn_preprocess.graphs.parsing import load_parser
from dcgcn_pyg import InputError, Predictor, VQADataset, add_questions, train
from tests.commands import VOCABULARY_MODELS, scored, trained
from tests.preprocessing.commands import ColorExtractor, question_file, run
from tests.tiny_corpus import WIDTH

QUESTION = "What color is the shirt?"
FEATURES, BOXES = np.ones((2, WIDTH)), np.array([[0, 0, 9, 9], [5, 5, 20, 20]])


@pytest.fixture(scope="module")
def predictor(tiny_run):
    return Predictor.load(tiny_run("dcgcn"))


@pytest.mark.parametrize("model", VOCABULARY_MODELS)
def test_a_moved_run_answers_as_evaluation_does(tiny_cache, tiny_run, tmp_path, model):
    scored(tiny_run(model), "--cache", tiny_cache, "--split", "val", "--out", tmp_path / "results.json")
    expected = [result["answer"] for result in json.loads((tmp_path / "results.json").read_text())]
    assert len(set(expected)) > 2
    moved = Predictor.load(shutil.copytree(tiny_run(model), tmp_path / "elsewhere"))
    for sample, answer in zip(VQADataset(tiny_cache, "val"), expected, strict=True):
        arrays = sample["region"].x, sample["region"].box, sample.image_size
        ranked = moved.ask(arrays, sample.question)
        assert ranked[0].answer == answer
        assert [score for _, score in ranked] == sorted((score for _, score in ranked), reverse=True)
        assert (
            moved.ask(tiny_cache.parent / "regions.tsv", sample.question, image_id=sample.image_id) == ranked
        )
        assert moved.explain(arrays, sample.question).answers == ranked


def test_a_list_of_questions_is_one_batch_with_the_answers_of_each_alone(predictor):
    questions, image, batches = [QUESTION, "How many?", "What is it?"], (FEATURES, BOXES), []
    with predictor.model.register_forward_hook(lambda *call: batches.append(len(call[-1]))):
        together = predictor.ask(image, questions, top=3)
    assert batches == [3]
    for question, answers in zip(questions, together, strict=True):
        assert dict(answers) == pytest.approx(dict(predictor.ask(image, question, top=3)), abs=1e-5)
    assert predictor.ask(image, []) == []


def test_softmax_scores_sum_to_one(tiny_run):
    ranked = Predictor.load(tiny_run("hiecoatt")).ask((FEATURES, BOXES), QUESTION, top=99)
    assert sum(score for _, score in ranked) == pytest.approx(1)


def test_every_form_of_arrays_gives_the_same_answers(predictor, tmp_path):
    np.savez(tmp_path / "one.npz", features=FEATURES, boxes=BOXES, width=30, height=20)
    forms = [
        (torch.tensor(FEATURES).bfloat16().requires_grad_(), BOXES.tolist(), (30, 20)),
        {"features": FEATURES, "boxes": BOXES},
        np.load(tmp_path / "one.npz"),
        str(tmp_path / "one.npz"),
    ]
    assert [predictor.ask(form, QUESTION) for form in forms] == [
        predictor.ask((FEATURES, BOXES), QUESTION)
    ] * 4


def test_a_file_of_questions_finds_each_image_s_own_feature_file(predictor, tmp_path):
    for name, scale in (("a", 1), ("b", -1), ("unasked", np.nan)):
        np.savez(tmp_path / f"{name}.npz", features=scale * FEATURES, boxes=BOXES, width=30, height=20)
    (tmp_path / "q.tsv").write_text(f"Image ID\tQuestion\nb.jpg\t{QUESTION}\na\t{QUESTION}\n")
    for row, scale in zip(predictor.ask_file(tmp_path / "q.tsv"), (-1, 1), strict=True):
        assert row["answers"] == [one._asdict() for one in predictor.ask((scale * FEATURES, BOXES), QUESTION)]


def test_unknown_words_are_named_once(predictor):
    assert predictor.unknown_words("What color is the zebra's zebra's man's fez?") == ["zebra's", "fez"]


@pytest.mark.parametrize(
    ("image", "question", "message"),
    [
        ((FEATURES, BOXES), " \n", "is empty"),
        ((FEATURES, BOXES), "???", "has no words"),
        ((FEATURES, BOXES), "Zorp blick?", "has no word that"),
        ((FEATURES, BOXES), [QUESTION, "???"], "question 2: has no words"),
        ((FEATURES, BOXES), [QUESTION, float("nan")], "question 2: is nan, which is not text"),
        ((FEATURES, BOXES), "衬衫是什么颜色", "--language"),
        ((FEATURES, BOXES), "Welche Farbe hat das Shirt?", "not in English.*--language"),
        ((FEATURES[:, :5], BOXES), QUESTION, "5 wide"),
        ((FEATURES[:1], BOXES), QUESTION, "1 regions have boxes of shape"),
        ((FEATURES[:0], BOXES[:0]), QUESTION, "has 0 regions"),
        ((FEATURES * np.nan, BOXES), QUESTION, "NaN"),
        ((FEATURES, BOXES[:, ::-1].copy()), QUESTION, "inverted"),
        ((FEATURES, BOXES, 640), QUESTION, "has no image height"),
        (FEATURES, QUESTION, "this ndarray"),
        ({"x": FEATURES}, QUESTION, "has no boxes"),
        (Image.new("RGB", (9, 9)), QUESTION, "outside detector"),
        ("absent.jpg", QUESTION, "does not exist"),
        (str(Path(__file__).parent), QUESTION, "is a folder"),
    ],
)
def test_what_cannot_be_answered_is_named(predictor, image, question, message):
    with pytest.raises(InputError, match=message):
        predictor.ask(image, question)


@pytest.mark.parametrize(("image_id", "message"), [(None, "--image 1"), (99, "holds no image 99")])
def test_a_file_of_several_images_needs_an_id_that_it_holds(predictor, tiny_cache, image_id, message):
    with pytest.raises(InputError, match=message):
        predictor.ask(tiny_cache.parent / "regions.tsv", QUESTION, image_id=image_id)


@pytest.fixture
def photo_run(tmp_path, monkeypatch):
    """A predictor that has learned to tell red photos from blue ones, and its extractor."""
    extractor, colors = ColorExtractor(), ("red", "blue")
    monkeypatch.setattr(encoders, "load_extractor", lambda *options: extractor)
    for color in colors:
        Image.new("RGB", (40, 20), color).save(tmp_path / f"{color}.png")
    run(tmp_path / "cache", "images", tmp_path)
    questions = question_file(
        tmp_path / "q.jsonl", *({"image_id": color, "answer": color} for color in colors)
    )
    run(tmp_path / "cache", "questions", questions, "--split", "train")
    trained(tmp_path / "cache", tmp_path / "run", epochs=15, lr=0.02, dropout=0)
    shutil.rmtree(tmp_path / "cache")
    extractor.extracted.clear()
    return Predictor.load(tmp_path / "run"), extractor


def test_a_photo_is_extracted_once_and_again_when_it_changes(photo_run, tmp_path):
    (predictor, extractor), path = photo_run, tmp_path / "red.png"
    assert [predictor.ask(path, question)[0].answer for question in ("What is it?", "What?")] == ["red"] * 2
    assert len(extractor.extracted) == 1
    (tmp_path / "blue.png").replace(path)
    assert predictor.ask(path, "What is it?")[0].answer == "blue"

    photo = Image.new("RGBA", (20, 40), "red")
    assert [predictor.ask(photo, "What is it?")[0].answer for _ in range(2)] == ["red"] * 2
    assert len(extractor.extracted) == 3
    photo.paste("blue", (0, 0, 20, 40))
    assert predictor.ask(photo, "What is it?")[0].answer == "blue"


def test_a_pil_image_is_turned_upright_and_left_as_it_was(photo_run, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "turned.jpg", exif=exif)
    with Image.open(tmp_path / "turned.jpg") as photo:
        assert photo_run[0].explain(photo, "What is it?").boxes.tolist() == [[0, 0, 10, 40]]
        assert (photo.size, photo.getexif()[0x0112], "exif" in photo.info) == ((40, 20), 6, True)


def test_a_run_on_photos_refuses_outside_features_and_a_broken_photo(photo_run, tmp_path):
    np.savez(tmp_path / "one.npz", features=FEATURES[:, :3], boxes=BOXES, width=30, height=20)
    (tmp_path / "cut.png").write_bytes((tmp_path / "red.png").read_bytes()[:50])
    for name, message in (("one.npz", "Give a photo"), ("cut.png", "cut short")):
        with pytest.raises(InputError, match=message):
            photo_run[0].ask(tmp_path / name, "What is it?")


def test_a_run_s_files_choose_no_code_to_run(tiny_run, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_run("dcgcn"), tmp_path / "run")
    (folder / "run.json").write_text((folder / "run.json").read_text().replace("en_core_web_sm", "./planted"))
    specs = []

    def load_and_note(spec, language):
        specs.append(spec)
        return load_parser(spec, language)

    monkeypatch.setattr("dcgcn_pyg.api.question_reader.load_parser", load_and_note)
    Predictor.load(folder).unknown_words(QUESTION)
    assert specs == ["spacy"]


def test_a_file_of_questions_extracts_each_photo_once(photo_run, tmp_path):
    (predictor, extractor), colors = photo_run, ["blue", "red", "blue"]
    asked = question_file(tmp_path / "new.jsonl", *({"image_id": f"{color}.png"} for color in colors))
    assert [row["prediction"] for row in predictor.ask_file(asked)] == colors
    assert len(extractor.extracted) == 2
    shutil.copy(tmp_path / "red.png", tmp_path / "blue.jpg")
    with pytest.raises(InputError, match=r"blue.jpg or .*blue.png. Rename or remove"):
        predictor.ask_file(asked)


def test_a_file_of_questions_takes_the_photo_s_name_over_a_private_id(photo_run, tmp_path):
    shutil.copy(tmp_path / "red.png", tmp_path / "7.png")
    asked = question_file(tmp_path / "new.jsonl", {"image_id": 7, "image": "blue.png"})
    assert [row["prediction"] for row in photo_run[0].ask_file(asked)] == ["blue"]


def test_questions_that_differ_in_a_sign_get_their_own_answers(own_cache, tmp_path):
    answers = {"Is 6 > 3?": "yes", "Is 6 < 3?": "no"}
    rows = [{"image_id": 1, "question": text, "answer": answer} for text, answer in answers.items()]
    add_questions(own_cache, question_file(tmp_path / "q.jsonl", *rows), "signs")
    assert [sample["word"].words[2] for sample in VQADataset(own_cache, "signs")] == [">", "<"]
    trained(own_cache, tmp_path / "run", train="signs", val="none", epochs=20, lr=0.02, dropout=0)
    predictor = Predictor.load(tmp_path / "run")
    sample = VQADataset(own_cache, "signs")[0]
    image = sample["region"].x, sample["region"].box
    assert {text: predictor.explain(image, text).answers[0].answer for text in answers} == answers


def test_in_a_file_a_question_with_no_known_word_gets_no_answer(predictor, tiny_cache, tmp_path):
    texts = QUESTION, "Zorp blick?"
    asked = question_file(tmp_path / "q.jsonl", *({"image_id": 1, "question": text} for text in texts))
    known, unknown = predictor.ask_file(asked, tiny_cache.parent)
    assert known["prediction"] == known["answers"][0]["answer"]
    assert (unknown["prediction"], unknown["answers"], unknown["unknown_words"]) == (
        None,
        [],
        ["zorp", "blick"],
    )


def test_one_chinese_question_among_many_is_refused(predictor, own_cache, tmp_path):
    rows = [{"image_id": 1, "question": text} for text in [QUESTION] * 99 + ["这是什么颜色"]]
    asked = question_file(tmp_path / "q.jsonl", *rows)
    for use in (predictor.ask_file, lambda file: add_questions(own_cache, file, "new")):
        with pytest.raises(InputError, match=r"line 100.*--language"):
            use(asked)


def test_chinese_that_an_earlier_release_parsed_as_english_is_not_trained_on(
    own_cache, tmp_path, monkeypatch
):
    rows = [{"image_id": 1, "question": "这是什么颜色", "answer": "red"}]
    with monkeypatch.context() as released:
        released.setattr("dcgcn_preprocess.graphs.parsing.base.in_another_script", lambda text: False)
        add_questions(own_cache, question_file(tmp_path / "q.jsonl", *rows), "zh", language="en")
    with pytest.raises(InputError, match="--language zh --replace"):
        train(own_cache, tmp_path / "run", train="zh", val="none", preset="small")


def test_boxes_that_do_not_fit_their_image_are_refused_unless_declared(predictor, tiny_run):
    image = FEATURES, BOXES * 10, (30, 20)
    with pytest.raises(InputError, match=r"far outside the image.*--boxes xyxy"):
        predictor.ask(image, QUESTION)
    declared = Predictor.load(tiny_run("dcgcn"), boxes="xyxy")
    assert declared.explain(image, QUESTION).boxes.tolist() == (BOXES * 10).tolist()


def test_loaded_arrays_keep_their_names_and_relations(predictor, tmp_path):
    scene = {"names": ["cup", "table"], "edge_index": [[0], [1]], "relations": ["on"]}
    np.savez(tmp_path / "one.npz", features=FEATURES, boxes=BOXES, width=30, height=20, **scene)
    for image in (tmp_path / "one.npz", np.load(tmp_path / "one.npz")):
        shown = predictor.explain(image, QUESTION).scene
        assert (shown.names, shown.relations) == (["cup", "table"], ["on"])
