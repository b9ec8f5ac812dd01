import pytest

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.reader import Cache
from tests.preprocessing.commands import files_of, question_file, refused, run
from tests.preprocessing.readers.scratch import write

pytestmark = pytest.mark.usefixtures("loaded_spacy")

BAD_RECORDS = {
    "has no question text": {"question": " "},
    "has no words": {"question": "???"},
    "has 300 words": {"question": "why " * 300},
    "image 7 is not in": {"image_id": 7},
    "surrogate": {"answer": "\ud800"},
}


def adding(path, *flags):
    return "questions", path, "--split", "train", *flags


def stored(cache, field):
    return [getattr(question, field) for question in Cache(cache).split("train")]


def test_a_question_is_stored_whole_with_its_tree(cache, tmp_path):
    record = {"question_id": "007", "question": "Is the ball red?", "answers": ["No", "NA"], "answer": "no"}
    path = question_file(
        tmp_path / "q.jsonl", record, {"answer": None, "question": "Is it " + "very " * 40 + "big?"}
    )
    assert "2 questions stored, 1 with answers" in run(cache, *adding(path))
    first, second = Cache(cache).split("train")
    assert first == QuestionRecord(
        "007",
        "900",
        "Is the ball red?",
        ("No", "NA"),
        "no",
        words=("is", "the", "ball", "red"),
        heads=(3, 2, 3, -1),
        relations=("cop", "det", "nsubj", "root"),
    )
    assert (second.question_id, len(second.words), second.answers) == (2, 43, ())


def test_each_distinct_text_is_parsed_once(cache, tmp_path, loaded_spacy, monkeypatch):
    parsed, parse_batch = [], loaded_spacy.parse_batch
    monkeypatch.setattr(loaded_spacy, "parse_batch", lambda texts: parsed.extend(texts) or parse_batch(texts))
    words = ["who", "why", "who", "where", "why"]
    path = question_file(tmp_path / "q.jsonl", *({"question": word} for word in words))
    run(cache, *adding(path))
    run(cache, *adding(path))
    assert parsed == ["who", "why", "where"]
    assert stored(cache, "words") == [(word,) for word in words]


@pytest.mark.parametrize("flags", [[], ["--replace"]])
def test_the_same_questions_again_change_nothing(cache, tmp_path, flags):
    run(cache, *adding(question_file(tmp_path / "q.jsonl", {})))
    before = files_of(cache)
    table = write(tmp_path / "q.csv", "image_id,question,answer\n900,What is it?,cat\n")
    assert "unchanged" in run(cache, *adding(table, *flags))
    assert files_of(cache) == before


def test_other_questions_need_replace_and_a_failed_replace_keeps_the_old(cache, tmp_path):
    path = tmp_path / "q.jsonl"
    run(cache, *adding(question_file(path, {})))
    assert "Pass --replace" in refused(cache, *adding(question_file(path, {"answer": "dog"})))
    assert "line 2" in refused(cache, *adding(question_file(path, {}, {"question": "?"}), "--replace"))
    run(cache, *adding(question_file(path, {"answer": "dog"}), "--replace"))
    assert stored(cache, "answers") == [("dog",)]


def test_other_trees_need_replace(cache, tmp_path):
    def trees(label):
        rows = f"1\tWho\t_\t_\t_\t_\t2\t{label}\t_\t_\n2\tsits\t_\t_\t_\t_\t0\troot\t_\t_\n"
        return "--parser", write(tmp_path / "trees.conllu", f"# text = Who sits\n{rows}\n")

    path = question_file(tmp_path / "q.jsonl", {"question": "Who sits"})
    run(cache, *adding(path, *trees("obj")))
    assert stored(cache, "relations") == [("obj", "root")]
    for other in (trees("nsubj"), ()):
        assert "Pass --replace" in refused(cache, *adding(path, *other))


def test_missing_images_are_counted_and_may_come_later(cache, tmp_path):
    path = question_file(tmp_path / "q.jsonl", {}, {"image_id": 7}, {"image_id": 7}, {"image_id": "x.jpg"})
    summary = "missing images: 2, such as 7, x; questions about them: 3"
    error = refused(cache, *adding(path))
    assert summary in error
    assert "--allow-missing-images" in error
    assert summary in run(cache, *adding(path, "--allow-missing-images"))
    assert stored(cache, "image_id") == ["900", "7", "7", "x"]


def test_questions_may_come_before_any_image(tmp_path):
    assert "no images yet" in run(tmp_path / "cache", *adding(question_file(tmp_path / "q.jsonl", {})))
    assert stored(tmp_path / "cache", "image_id") == ["900"]


@pytest.mark.parametrize("fault", BAD_RECORDS)
def test_a_bad_row_is_named_and_never_shadows_a_good_one(cache, tmp_path, fault):
    path = question_file(tmp_path / "q.jsonl", {}, {"question_id": 5} | BAD_RECORDS[fault])
    error = refused(cache, *adding(path))
    question_file(path, {}, {"question_id": 5} | BAD_RECORDS[fault], {"question_id": 5, "answer": "good"})
    listing = run(cache, *adding(path, "--skip-bad"))
    for message in (error, listing):
        assert f"{path}, line 2: " in message
        assert fault in message
    assert "bad rows skipped: 1" in listing
    assert stored(cache, "answers") == [("cat",), ("good",)]


def test_a_duplicate_id_names_both_lines(cache, tmp_path):
    path = question_file(tmp_path / "q.jsonl", {"question_id": 5}, {"question_id": "5"}, {"question_id": 5})
    expected = f"{path}, line 3: question id 5 is a duplicate of {path}, line 1"
    assert expected in refused(cache, *adding(path))
    assert expected in run(cache, *adding(path, "--skip-bad"))
    assert stored(cache, "question_id") == [5, "5"]


def test_skipping_every_row_is_a_failure(cache, tmp_path):
    path = question_file(tmp_path / "q.jsonl", {"image_id": 7})
    assert "gave no usable question" in refused(cache, *adding(path, "--skip-bad"))
