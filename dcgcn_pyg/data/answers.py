"""When two answers are the same and what an answer earns, by the official VQA rules, oddities included."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

FULL_PANEL = 10
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_THOUSANDS = re.compile(r"\d,\d")
_PERIOD = re.compile(r"\.(?!\d)")
_MOST_PERIODS = 32  # The official script passes a regex flag, whose value is 32, as the count.
_ARTICLES = {"a", "an", "the"}
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    'ow's'at 'twas ain't aren't can't could've couldn't didn't doesn't don't hadn't hasn't haven't he'd he's
    how'd how'll how's isn't it'd it'll ma'am might've mightn't must've mustn't needn't not've o'clock
    oughtn't shan't should've shouldn't somebody'll somebody's someone'd someone'll someone's something'd
    something'll that's there'd there're there's they'd they'll they're they've wasn't we've weren't what'll
    what're what's what've when's where'd where's where've who'd who'll who's who've why'll why're why's
    won't would've wouldn't y'all y'all'll you'd you'll you're you've couldn't've hadn't've mightn't've
    shouldn't've wouldn't've he'd've it'd've she'd've somebody'd've someone'd've something'd've there'd've
    they'd've we'd've who'd've y'all'd've you'd've
"""
_REPLACEMENTS = {
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
    "none": "0",
    **{
        word[:position] + word[position + 1 :]: word
        for word in _CONTRACTIONS.split()
        for position, character in enumerate(word)
        if character == "'"
    },
    "somebody'd": "somebodyd",  # Reversed in the official table.
}


class Reference(NamedTuple):
    answers: Sequence[str]
    answer_type: str | None = None
    question_type: str | None = None
    is_exact: bool = False  # Only the very same text is right, as in GQA.


def credit(matches: int, answers: int) -> float:
    """What an answer scores, from 0 to 1, when `matches` of a question's `answers` agree with it."""
    if answers < FULL_PANEL:
        return min(1.0, matches / min(3, answers))
    # Each person is left out in turn, and three of the others give full marks.
    return (matches * min(3, matches - 1) + (answers - matches) * min(3, matches)) / (3 * answers)


def clean_spaces(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=2**18)
def clean_punctuation(text: str) -> str:
    has_thousands = _THOUSANDS.search(text)
    table = {
        ord(mark): "" if has_thousands or f"{mark} " in text or f" {mark}" in text else " "
        for mark in _MARKS
        if mark in text
    }
    return _PERIOD.sub("", text.translate(table), count=_MOST_PERIODS)


@lru_cache(maxsize=2**18)
def normalize(text: str) -> str:
    """Spaces, punctuation, then words: case, numbers, articles and contractions."""
    words = clean_punctuation(clean_spaces(text)).lower().split()
    return " ".join(_REPLACEMENTS.get(word, word) for word in words if word not in _ARTICLES)
