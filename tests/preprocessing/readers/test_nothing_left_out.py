"""Every question of a file is read, or else counted and named, and a suggested flag reads them all."""

import json

import pytest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.readers.questions.source import ReadOptions
from tests.preprocessing.commands import photo_folder, question_file, refused, run
from tests.preprocessing.readers.scratch import write
from tests.preprocessing.readers.test_declaring import FLAG, following_the_remedies, read, saved

ALL = [("7", "Who is it?", "Ann"), ("7", "How many?", "2"), ("8", "Is it big?", "no")]


def triples(questions):
    return [(each.image_id, each.text, *each.answers) for each in questions]


def asked(number, question="Q", answer="A"):
    return {question: ALL[number][1], answer: ALL[number][2]}


def in_lists(make):
    """`make` gives an image's fields from its questions and its answers."""
    parts = {"7": ALL[:2], "8": ALL[2:]}
    return [
        {"image": image} | make([row[1] for row in rows], [row[2] for row in rows])
        for image, rows in parts.items()
    ]


def scored(answers):
    return [{answer: 1} for answer in answers]


FRAMES = {
    "yard": {
        "frames": {
            "k1": {"QA": {"seen": [asked(0)], "plan": [asked(1)], "none": []}, "paths": {"front": "7.jpg"}},
            "k2": {"QA": {"seen": [asked(2)]}, "paths": {"front": "8.jpg"}},
        }
    }
}
NEED_NO_FLAG = {
    "two lists": [{"image": 7, "open": [asked(0)], "closed": [asked(1)]}, {"image": 8, "open": [asked(2)]}],
    "keyed by id": [{"image": 7, "qa": {"a": asked(0), "b": asked(1)}}, {"image": 8, "qa": {"c": asked(2)}}],
    "keyed by image": [{"images": {"7": [asked(0), asked(1)], "8": [asked(2)]}}],
    "after other texts": [
        {"image": 7, "ocr": [{"text": "STOP"}], "pairs": [asked(0), asked(1)]},
        {"image": 8, "pairs": [asked(2)]},
    ],
    "LXMERT's lists": in_lists(
        lambda texts, answers: {"sentf": {"v": texts}, "labelf": {"v": scored(answers)}}
    ),
    "a list of labels": in_lists(lambda texts, answers: {"questions": texts, "labels": answers}),
    "a list called answer": in_lists(lambda texts, answers: {"questions": texts, "answer": answers}),
}
NEED_FLAGS = {
    "frames": FRAMES,
    "beside a caption": [{"image": ALL[n][0], "text": "A caption.", "pairs": [asked(n)]} for n in range(3)],
    "unknown lists": in_lists(lambda texts, answers: {"Fragen": texts, "Ort": "x", "Antworten": answers}),
    "inner lists": in_lists(lambda texts, answers: {"a": {"v": scored(answers)}, "b": {"v": texts}}),
    "lists under the usual names": in_lists(lambda texts, answers: {"question": texts, "answer": answers}),
    "soft labels": [{"image": i, "Frage": text, "Antwort": {answer: 1}} for i, text, answer in ALL],
    "a list of answers": [{"image": i, "Frage": text, "Antwort": [answer]} for i, text, answer in ALL],
}


@pytest.mark.parametrize("name", NEED_NO_FLAG | NEED_FLAGS)
def test_every_branch_and_every_list_is_read(name, tmp_path):
    flags, questions = following_the_remedies(saved(tmp_path, (NEED_NO_FLAG | NEED_FLAGS)[name]))
    assert (triples(questions), bool(flags)) == (ALL, name in NEED_FLAGS)


def test_a_branch_s_key_becomes_a_field(tmp_path):
    questions, _ = read(saved(tmp_path, FRAMES), "--field image_id=paths.front --where QA=seen")
    assert [each.extra_fields["frames"] for each in questions] == ["k1", "k2"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ([{"image": 7, "train": [asked(0)], "test": [asked(1)]}], "--where part=train"),
        (
            {"questions": [asked(0) | {"image": 7}], "more": [asked(1) | {"image": 7}]},
            "--where part=questions",
        ),
    ],
)
def test_lists_that_may_be_splits_are_not_merged_or_dropped(content, flags, tmp_path):
    found, questions = following_the_remedies(saved(tmp_path, content))
    assert (found, triples(questions)) == (flags, ALL[:1])


def test_lists_of_different_lengths_are_a_bad_row(tmp_path):
    content = in_lists(lambda texts, answers: {"questions": texts, "answers": answers[:1]})
    good, [message] = read(saved(tmp_path, content))
    assert triples(good) == ALL[2:]
    assert "record 1: has 2 under questions, but 1 under answers" in message


def test_no_flag_is_offered_that_would_read_only_the_first_turn(tmp_path):
    turns = [{"say": text} for _, *pair in ALL for text in pair]
    with pytest.raises(InputError, match=r"each question under turns\.say a record") as caught:
        read(saved(tmp_path, [{"image": 7, "turns": turns}]))
    assert not FLAG.search(caught.value.remedy)
    file = read_questions(tmp_path / "q", options=ReadOptions.parse("question=turns.0.say"))
    assert len(list(file.questions)) == 1
    assert "2 under turns.say" in file.left_out[0]


def test_questions_inside_a_question_are_counted_and_named(cache, tmp_path):
    path = question_file(
        tmp_path / "q.jsonl", {}, {"follow_ups": [asked(0, "question"), asked(1, "question")]}
    )
    said = run(cache, "questions", path, "--split=s")
    assert "warning: left out what may be further questions" in said
    assert "line 2: 2 under follow_ups" in said


@pytest.mark.usefixtures("color_extractor")
def test_a_row_of_totals_is_a_bad_row(tmp_path):
    cache = tmp_path / "cache"
    run(cache, "images", photo_folder(tmp_path / "photos", 2))
    text = "image,question,answer,patient\n1.png,What?,cyst,P1\n2.png,What?,node,P2\nTotal,,,\n"
    command = "questions", write(tmp_path / "q.csv", text), "--split=s"
    assert "line 4: has no question text" in refused(cache, *command)
    assert "2 questions stored" in run(cache, *command, "--skip-bad")


@pytest.mark.usefixtures("color_extractor")
@pytest.mark.parametrize(("name", "ids"), [("{}.png", "12"), ("https://example.org/{}.png", ["501", "502"])])
def test_questions_before_their_images_take_the_file_s_name_over_a_private_id(name, ids, tmp_path):
    rows = [{"image_id": 500 + n, "image": name.format(n), "question": "What?"} for n in (1, 2)]
    run(tmp_path / "cache", "questions", write(tmp_path / "q.json", json.dumps(rows)), "--split=s")
    assert [each.image_id for each in Cache(tmp_path / "cache").split("s")] == list(ids)
