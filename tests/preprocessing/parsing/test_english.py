"""The short questions here are model-written."""

import json

from dcgcn_preprocess.graphs.parsing.english import is_gibberish, is_other_language

FOREIGN = [
    "Was will die Frau?", "Regnet es?", "Farbe des Autos?", "Was hat er in der Hand?",
    "Wat is dit?", "Is de lamp aan?", "Hoe laat is het?", "Is de deur open?",
    "Y a-t-il un chat?", "Couleur du chat?", "C'est quoi?", "Il fait beau?",
    "Donde esta el perro?", "Quante tazze?", "Bu nedir?",
]  # fmt: skip
GIBBERISH = [
    "asdf qwer zxcv",
    "ASDF QWER ZXCV",
    "asdf",
    "what asdf qwer",
    "kjhkjh lkjlkj",
    "xxxxx",
    "x y z",
    "123",
]
ODD_ENGLISH = [
    "Pneumoperitoneum?", "Situs inversus?", "Sella turcica enlarged?", "CXR normal?", "T2?", "Axolotl?",
    "Cats?", "Why?", "Café?", "Man in hat", "A dog sits on a mat.", "Is it au gratin?", "IS IT A CAT?",
    "wat color is teh cat", "hw mny cups", "Giraffs?",
]  # fmt: skip


def is_refused(text):
    return is_gibberish(text) or is_other_language(text)


def test_short_questions_in_other_languages_are_told():
    assert [text for text in FOREIGN if not is_other_language(text)] == []


def test_gibberish_is_told():
    assert [text for text in GIBBERISH if not is_gibberish(text)] == []


def test_odd_english_passes():
    assert list(filter(is_refused, ODD_ENGLISH)) == []


def test_no_question_of_slake_is_refused(real_data):
    rows = json.loads((real_data / "slake" / "train.json").read_text(encoding="utf-8"))
    questions = {row["question"] for row in rows if row["q_lang"] == "en"}
    assert len(questions) > 500
    assert list(filter(is_refused, questions)) == []
