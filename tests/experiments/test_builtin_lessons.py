"""The lessons from which `builtin:scenes` is made."""

from itertools import islice
from random import Random
from types import SimpleNamespace

import pytest

from dcgcn_pyg.models.guided.gates import Links, Roles
from experiments.builtin_scenes.grammar import Drawer, read_rules
from experiments.builtin_scenes.lexicon import read_lexicon
from experiments.builtin_scenes.relations import fitting_boxes, fitting_meanings
from experiments.builtin_scenes.targets import WordTargets, targets_of
from experiments.builtin_scenes.teach_parse import questions


@pytest.fixture(scope="module")
def lexicon():
    return read_lexicon()


def test_a_parse_worked_by_hand(tmp_path):
    path = tmp_path / "wordings.txt"
    path.write_text("= question\nhow many ((coffee cups)[name] are not $on[not])[@X ask=count]\n= on\n")
    path.write_text(path.read_text() + "(next to)[to=b] (the red[attr] plate[name])[@b]\n")
    question = Drawer(read_rules(path), {}, Random(0)).draw()
    assert question.text == "how many coffee cups are not next to the red plate"
    targets = targets_of(question, places=())
    words = WordTargets(*targets.words.T)
    cups, next_, red, plate = 3, 6, 9, 10
    assert words.is_condition.nonzero().flatten().tolist() == [cups, red, plate]
    assert words.joins.nonzero().flatten().tolist() == [cups, next_ + 1]
    assert (words.link[next_], words.is_negated[next_], words.is_negated[red]) == (
        Links._fields.index("edge"),
        1,
        0,
    )
    assert Roles(*targets.roles.tolist()).either == cups
    assert targets.describes[[cups, red, plate], next_].tolist() == [0, 1, 1]
    assert targets.describes[[red, plate], cups].tolist() == [0, 0]
    assert targets.attaches[next_, [cups, next_]].tolist() == [1, 0]


def test_every_drawn_question_has_plain_words_and_the_same_seed_draws_the_same(lexicon):
    tokenizer = SimpleNamespace(get_vocab=dict)
    first, again = (
        [words for words, _ in islice(questions(lexicon, tokenizer, Random(0)), 300)] for _ in "12"
    )
    assert first == again
    assert not [word for words in first for word in words if set(word) & set("$[]()|@")]


def test_relations_know_their_converses(lexicon):
    assert fitting_meanings("below", lexicon)["~above"] == 1
    assert "above" not in fitting_meanings("below", lexicon)
    assert fitting_meanings("on", lexicon)["sit on"] == 1
    assert "stand on" not in fitting_meanings("sit on", lexicon)
    assert fitting_boxes("right", lexicon) == {"~left_of": 1}
    assert fitting_boxes("hold", lexicon) == {}
