"""Random regions and questions with the counts and layouts of VQA v2. There is nothing in them to learn."""

import os
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dcgcn_pyg.demo.synthetic import AskedQuestion, tsv_row

WIDTH = 2_048
REGIONS = 36
PHOTO_SIZE = (640, 480)
DISTINCT_ROWS = 200
DISTINCT_WORDS = 13_000
ANSWERS_A_QUESTION = 10
_IMAGE_ID = b"%06d"
# Each is an answer type, and a question whose first two words are its type.
TEMPLATES = (
    ("yes/no", "Is the {} near the {}?"),
    ("yes/no", "Are there {} on the {} {}?"),
    ("yes/no", "Is this a {} {}?"),
    ("number", "How many {} are in the {}?"),
    ("other", "What color is the {}'s {}?"),
    ("other", "What is the {} doing with the {}?"),
    ("other", "What kind of {} is {}?"),
    ("other", "Where is the {} {}?"),
)


class Shape(NamedTuple):
    images: int
    asked_images: int
    questions: int
    distinct_texts: int

    def scaled(self, fraction: float) -> "Shape":
        return Shape(*(max(1, round(count * fraction)) for count in self))


VQA_V2 = Shape(images=123_287, asked_images=82_783, questions=443_757, distinct_texts=152_000)


def encoded_rows(region_counts: Sequence[int], width: int = WIDTH) -> list[bytes]:
    """TSV rows without their ids. Encoding every image afresh would take longer than ingesting it."""
    random, rows = np.random.default_rng(0), []
    for count in random.choice(region_counts, DISTINCT_ROWS):
        # Zeros in no pattern, as after a ReLU, are the slow case for conversion to float16.
        features = random.standard_normal((count, width), np.float32).clip(min=0)
        # About 40% of these pairs overlap, as among the bottom-up detector's boxes.
        extent = random.uniform(0.05, 0.55, (count, 2))
        corner = random.uniform(0, 1 - extent)
        boxes = np.hstack([corner, corner + extent]) * (PHOTO_SIZE * 2)
        rows.append(tsv_row(0, PHOTO_SIZE, boxes, features).removeprefix(b"0"))
    return rows


def write_tsv(path: Path, image_ids: range, rows: Sequence[bytes]) -> Path:
    with path.open("wb") as file:
        for image_id, row in zip(image_ids, cycle(rows)):
            file.writelines([_IMAGE_ID % image_id, row])
    return path


def renumber_tsv(path: Path, image_ids: range, rows: Sequence[bytes]) -> None:
    """Gives what `write_tsv` would, from a file that it wrote with at least as many of the same rows."""
    with path.open("r+b", buffering=0) as file:
        for image_id, row in zip(image_ids, cycle(rows)):
            file.write(_IMAGE_ID % image_id)
            file.seek(len(row), os.SEEK_CUR)
        file.truncate()


def questions(shape: Shape) -> Iterator[AskedQuestion]:
    random, words = np.random.default_rng(0), made_up_words()
    texts: dict[str, str] = {}
    while len(texts) < shape.distinct_texts:
        answer_type, template = TEMPLATES[len(texts) % len(TEMPLATES)]
        texts[template.format(*(words[rank] for rank in _skewed(random, len(words), 3)))] = answer_type
    asked = list(texts)
    asked += [asked[rank] for rank in _skewed(random, len(asked), shape.questions - len(asked))]
    for number, position in enumerate(random.permutation(len(asked))):
        text, image_id = asked[position], number * shape.asked_images // shape.questions
        answers = _answers(random, texts[text], words)
        yield AskedQuestion(number, image_id, text, answers, texts[text], " ".join(text.lower().split()[:2]))


def _answers(random: np.random.Generator, answer_type: str, words: list[str]) -> list[str]:
    if answer_type == "yes/no":
        return [("yes", "no")[rank] for rank in random.integers(2, size=ANSWERS_A_QUESTION)]
    if answer_type == "number":
        return [str(rank) for rank in _skewed(random, 20, ANSWERS_A_QUESTION)]
    usual, second, qualifier = (words[rank] for rank in _skewed(random, len(words), 3))
    return [usual] * (ANSWERS_A_QUESTION - 3) + [second, second, f"{qualifier} {usual}"]


def made_up_words() -> list[str]:
    syllables = [consonant + vowel for consonant, vowel in product("bdgklm", "aeou")]
    return list(map("".join, product(syllables, repeat=3)))[:DISTINCT_WORDS]


def _skewed(random: np.random.Generator, choices: int, count: int) -> list[int]:
    """Ranks below `choices`, about as Zipf's law draws them."""
    return ((choices + 1) ** random.random(count) - 1).astype(int).tolist()
