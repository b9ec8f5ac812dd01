import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcgcn_pyg.data.answers import Reference, credit, normalize, plain
from dcgcn_pyg.evaluation.accuracy import Results, accuracy_report, score


@pytest.mark.parametrize("rule", ["2017", "2021"])
def test_all_cases_scored_by_the_official_script_agree(real_data, rule):
    cases = json.loads((real_data / "metric_cases.json").read_text())
    assert len(cases) == 200
    found = [
        100 * score(case["prediction"], Reference(case["answers"], metric="vqa"), rule) for case in cases
    ]
    assert found == pytest.approx([case[f"score_{rule}"] for case in cases])


def test_ten_answers_give_the_soft_targets():
    assert [credit(matches, 10) for matches in range(6)] == pytest.approx([0, 0.3, 0.6, 0.9, 1, 1])


@given(st.lists(st.sampled_from(["red", "blue", "green"]), min_size=10, max_size=14))
def test_a_full_panel_is_scored_leaving_each_person_out(answers):
    left_out = [min(1, (answers[:i] + answers[i + 1 :]).count("red") / 3) for i in range(len(answers))]
    assert score("red", Reference(answers)) == pytest.approx(sum(left_out) / len(answers))


@pytest.mark.parametrize(
    ("prediction", "answers", "by_2017", "by_2021"),
    [
        ("Black.", ["black"] * 10, 1, 0),
        ("none", ["none"] * 10, 0, 1),
        ("two", ["2"] * 9 + ["3"], 1, 1),
        ("cat", ["the cat"] * 3 + ["dog"] * 7, 0, 0.9),
        ("The Cat", ["cat."], 1, 1),
        ("cat", ["cat", "dog"], 0.5, 0.5),
        ("cat", ["cat", "cat", "dog", "dog", "dog"], 2 / 3, 2 / 3),
    ],
)
def test_cases_worked_by_hand(prediction, answers, by_2017, by_2021):
    assert [
        score(prediction, Reference(answers, metric="vqa"), rule) for rule in ("2017", "2021")
    ] == pytest.approx([by_2017, by_2021])


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("A T-Shirt!", "t shirt"),
        ("1,000", "1000"),
        ("2.5.", "2.5"),
        ("dont\tknow", "don't know"),
        ("Ten", "10"),
    ],
)
def test_normalising(text, normal):
    assert normalize(text) == normal


def test_unanswered_questions_are_counted_and_not_scored():
    references = [Reference(["a1"], "other"), Reference(["b"]), Reference([])]
    report = accuracy_report([Results([1, 2, 3], [None] * 3, ["a1", "c", "d"], references)])
    assert (report["accuracy"], report["questions"], report["scored"]) == (50, 3, 2)
    assert report["by_answer_type"] == {"other": 100}


DIFFERENT = [
    *("B+|B-|B", "-5|5|<5|>5|5%|5.5|55", "C++|C#|C", "1/2|1 2|12|1.2|1,2|1-2|1:2", "A|the|an", "none|0|no"),
    *("A positive|positive", "vitamin A|vitamin", "A or B|or B", "3.10|3.1", "007|7", "10\u00b2|102", "5!|5"),
]


@pytest.mark.parametrize("panel", [1, 3, 10])
@pytest.mark.parametrize("group", DIFFERENT)
def test_different_answers_stay_different(group, panel):
    answers = group.split("|")
    scores = [
        [score(ours, Reference([true] * (panel - 1) + [true.lower()])) for true in answers]
        for ours in answers
    ]
    assert scores == [[float(ours == true) for true in answers] for ours in answers]


@pytest.mark.parametrize(
    "group",
    [
        "2|2.0|two|Two.",
        "yes|TRUE| Yes! ",
        "no|False",
        "x-ray|X Ray|an x-ray",
        "1000|1,000",
        "a,b|A, B",
        "caf\u00e9|cafe\u0301",
    ],
)
def test_spellings_of_one_answer_are_forgiven(group):
    assert len(set(map(plain, group.split("|")))) == 1


@pytest.mark.parametrize(
    ("given", "scores"),
    [
        (Reference(["cat"] * 2 + ["dog"] * 8, metric="aokvqa"), {"cat": 2 / 3, "Cat": 0, "dog": 1}),
        (Reference(["2"] * 2 + ["Dog"] * 8, metric="vizwiz"), {"two": 0.6, "Dog": 0}),
        (Reference(["cat", "dog"], metric="soft", scores=[0.8, 0.2]), {"cat": 0.8, "dog": 0.2, "cow": 0}),
        (Reference([], metric="soft"), {"cat": 0}),
        (Reference(["cat", "kitten"], metric="any"), {"Kitten": 1, "dog": 0}),
        (Reference(["B+"], metric="vqa"), {"b+": 1, "B-": 0}),
    ],
)
def test_each_metric_worked_by_hand(given, scores):
    assert {answer: score(answer, given) for answer in scores} == pytest.approx(scores)
