"""What `builtin:scenes` answers, against hand-worked cases and against plain set logic on random scenes."""

import logging
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dcgcn_pyg import Predictor
from dcgcn_pyg.models.guided.numbers import number_value
from experiments.builtin_scenes.scoring import results_of
from tests.builtin_runs import require_its_encoder


def thing(name, box=None, *attributes, **more):
    return {"name": name, "attributes": list(attributes)} | ({"box": box} if box else {}) | more


ROOM = {
    "objects": [
        thing("table", None, "wooden"),
        thing("cup", None, "blue", "empty"),
        thing("lamp", None, "white"),
        thing("sofa", None, "green"),
        thing("woman"),
        thing("book", None, "red"),
        thing("man"),
        thing("hat", None, "black"),
        thing("hot dog"),
    ],
    "relations": [[1, "on", 0], [2, "above", 3], [4, "holding", 5], [4, "sitting on", 3], [6, "wearing", 7]],
}
STREET = {
    "width": 1000,
    "height": 500,
    "objects": [
        thing("bus", [50, 100, 450, 400], score=0.9),
        thing("person", [100, 150, 160, 250], score=0.8),
        thing("car", [550, 300, 700, 400], score=0.7),
        thing("dog", [900, 380, 950, 420], score=0.6),
        thing("car", [750, 50, 850, 100], score=0.05),
        thing("traffic_light", [560, 20, 590, 100], score=0.5),
    ],
}


@pytest.fixture(scope="module")
def predictor():
    require_its_encoder()
    return Predictor.load("builtin:scenes")


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (
            ROOM,
            {
                "Is the cup red or not?": "no",
                "Is the cup red or blue?": "blue",
                "Is the cup full?": "no",
                "What colour is the book?": "red",
                "What is below the lamp?": "sofa",
                "Is the lamp below the couch?": "no",
                "Who is the book held by?": "woman",
                "Where is the cup?": "table",
                "How many pieces of furniture are there?": "2",
                "How many people are not wearing a hat?": "1",
                "What colour is the book that the person on the sofa is holding?": "red",
                "What colour is the zebra?": "nothing",
                "How many zebras are there?": "0",
                "Is the zebra green?": "no",
                "Is there a hot dog?": "yes",
                "Are there any animals?": "no",
            },
        ),
        (
            STREET,
            {
                "How many cars are there?": "1",
                "What is inside the bus?": "person",
                "Is the dog to the right of the car?": "yes",
                "Is the traffic light below the car?": "no",
                "What is nearest to the dog?": "car",
                "Which is larger, the car or the dog?": "car",
                "What is the largest thing?": "bus",
                "Which side is the bus on?": "left",
                "Are there more vehicles than people?": "yes",
            },
        ),
    ],
)
def test_hand_worked_questions(predictor, scene, expected):
    answers = predictor.ask(scene, list(expected), top=1)
    assert {question: own[0].answer for question, own in zip(expected, answers, strict=True)} == expected


@pytest.mark.parametrize(
    ("scene", "question"),
    [
        (ROOM, "Why is the woman sitting?"),
        (ROOM, "How much does the lamp cost?"),
        (ROOM, "Which side is the lamp on?"),  # It has no boxes.
        (ROOM, "What colour is the man?"),
        (STREET, "Is the car red?"),  # It has no attributes.
        (STREET, "Is the dog chasing the car?"),
    ],
)
def test_it_is_unsure_of_what_the_scene_does_not_say(predictor, scene, question):
    assert predictor.ask(scene, question)[0].score < 0.5


def test_it_says_which_words_it_read_otherwise(predictor, caplog):
    with caplog.at_level(logging.WARNING, "dcgcn_pyg"):
        predictor.ask(ROOM, "Is the zebra on the couch?")
    assert '"zebra" matches no object' in caplog.text
    assert '"couch" was read as "sofa"' in caplog.text


@settings(max_examples=6)
@given(seed=st.integers(0, 999), size=st.sampled_from([8, 40, 150]))
def test_counts_are_those_of_set_logic_in_any_order_and_batch(predictor, seed, size):
    rng = Random(seed)
    objects = [thing("table", None, "brown"), thing("shelf", None, "white")]
    objects += [thing(rng.choice(["cup", "book"]), None, rng.choice(["red", "green"])) for _ in range(size)]
    rng.shuffle(objects)
    table, shelf = (
        next(at for at, each in enumerate(objects) if each["name"] == n) for n in ("table", "shelf")
    )
    support = {at: rng.choice([table, shelf]) for at in range(len(objects)) if at not in (table, shelf)}
    scene = {"objects": objects, "relations": [[at, "on", under] for at, under in support.items()]}

    cups, books = ({at for at in support if objects[at]["name"] == name} for name in ("cup", "book"))
    red = {at for at in support if objects[at]["attributes"] == ["red"]}
    on_table = {at for at in support if support[at] == table}
    expected = {
        "How many cups are there?": len(cups),
        "How many red books are on the table?": len(red & books & on_table),
        "How many cups are not on the table?": len(cups - on_table),
        "Are there more cups than books?": len(cups) > len(books),
        f"Are there at least {len(cups) + 1} cups?": False,
        f"Are there exactly {len(books)} books?": True,
        "Are all the cups red?": bool(cups) and cups <= red,
    }
    spelled = [("no", "yes")[each] if isinstance(each, bool) else str(each) for each in expected.values()]
    together = predictor.ask(scene, list(expected), top=1)
    assert [own[0].answer for own in together] == spelled
    alone = predictor.ask(scene, "How many cups are there?", top=1)
    assert alone[0].score == pytest.approx(together[0][0].score, abs=1e-4)


@pytest.mark.parametrize("objects", [[], [thing("cup")], [{"name": "cup", "box": [3, 3, 3, 3]}] * 2])
def test_odd_scenes_get_finite_scores(predictor, objects):
    questions = ["How many cups are there?", "What is nearest to the cup?", "How many things are not red?"]
    answers = predictor.ask({"objects": objects}, questions)
    assert answers[0][0].answer == answers[2][0].answer == str(len(objects))
    assert all(0 <= each.score <= 1 for own in answers for each in own)


def test_it_keeps_its_accuracy_on_ordinary_questions(predictor):
    results = results_of(predictor, "dev")
    assert sum(each.is_right for each in results) >= 0.9 * sum(each.expected is not None for each in results)
    assert sum(each.is_surely_wrong for each in results) <= 0.04 * len(results)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12", 12),
        ("1,200", 1200),
        ("twenty five", 25),
        ("half a dozen", 6),
        ("two dozen", 24),
        ("two thousand five hundred", 2500),
        ("zero", 0),
        ("cups", None),
    ],
)
def test_numbers(text, value):
    assert number_value(text) == value
