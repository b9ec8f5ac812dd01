"""What training may do to a question, and how a new word is read."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dcgcn_pyg.models.guided.lexicon import lexicon_of
from dcgcn_pyg.models.guided.rewording import FILLERS, Noise, with_noise
from dcgcn_pyg.models.guided.tokens import QuestionTokens, in_familiar_words
from tests.models.test_guided import KNOWN, batch_of, drawn

WIDTH = 512


def heard(seed, reworded):
    """The words of 40 questions before and after, without fillers, and which words the fillers are."""
    torch.manual_seed(seed)
    samples = [drawn(seed + each) for each in range(40)]
    lexicon = lexicon_of(batch := batch_of(samples))
    words = [*lexicon.words, "tell", "please"]
    vectors = torch.eye(len(words), WIDTH)
    labels, common = (vectors[list(map(words.index, own))] for own in (KNOWN[0], ["tell", "cup", "please"]))
    asked = with_noise(vectors, lexicon, batch, labels, common, Noise(0, reworded))
    after = [
        [words[token] for token in tokens[is_word] if token < lexicon.num_question_words]
        for tokens, is_word in zip(asked.rows, asked.is_word, strict=True)
    ]
    fillers = {words[row] for row in (asked.vectors[-FILLERS:] == 1).nonzero()[:, 1]}
    return [question for question, _, _ in samples], after, fillers


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_without_rewording_a_question_only_gains_fillers_and_none_is_a_label(seed):
    before, after, fillers = heard(seed, 0)
    assert after == before
    assert {"tell", "please"} < fillers
    assert not fillers & set(KNOWN[0])


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_rewording_keeps_every_label(seed):
    before, after = ([[w for w in each if w in KNOWN[0]] for each in all_] for all_ in heard(seed, 0.99)[:2])
    assert after != before
    assert list(map(sorted, after)) == list(map(sorted, before))


def test_a_new_word_becomes_the_familiar_one_that_it_resembles():
    color, red = familiar = torch.eye(2, 3)
    colour, stranger = torch.tensor([[0.8, 0, 0.6], [0.28, 0, 0.96]])
    asked = QuestionTokens(torch.stack([red, colour, stranger]), *[None] * 4)
    found = in_familiar_words(asked, familiar).vectors
    assert found.numpy() == pytest.approx(torch.stack([red, color, stranger]).numpy(), abs=1e-6)
