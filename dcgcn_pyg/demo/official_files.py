"""Writing generated data in the layouts of the bottom-up features and of VQA v2."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pybase64 import b64encode

INFO = {"description": "Synthetic data made by dcgcn-pyg. No person wrote these questions or answers."}


class AskedQuestion(NamedTuple):
    question_id: int
    image_id: int
    text: str
    answers: Sequence[str]
    answer_type: str
    question_type: str


def tsv_row(image_id: int, size: tuple[int, int], boxes: np.ndarray, features: np.ndarray) -> bytes:
    arrays = (b64encode(np.ascontiguousarray(array, "<f4").data) for array in (boxes, features))
    return b"\t".join([*(b"%d" % number for number in (image_id, *size, len(boxes))), *arrays]) + b"\r\n"


def write_vqa_files(folder: Path, split: str, questions: Iterable[AskedQuestion]) -> tuple[Path, Path]:
    """Returns the file of questions and the file of annotations."""
    asked, annotated = [], []
    for question in questions:
        ids = {"image_id": question.image_id, "question_id": question.question_id}
        asked.append(json.dumps(ids | {"question": question.text}))
        answers = [
            {"answer": answer, "answer_confidence": "yes", "answer_id": number}
            for number, answer in enumerate(question.answers, 1)
        ]
        types = {"question_type": question.question_type, "answer_type": question.answer_type}
        ((consensus, _),) = Counter(question.answers).most_common(1)
        annotated.append(json.dumps(ids | types | {"multiple_choice_answer": consensus, "answers": answers}))

    paths = (
        folder / f"v2_OpenEnded_mscoco_{split}2014_questions.json",
        folder / f"v2_mscoco_{split}2014_annotations.json",
    )
    for path, key, records in zip(paths, ("questions", "annotations"), (asked, annotated), strict=True):
        path.write_text(f'{{"info": {json.dumps(INFO)}, "{key}": [{", ".join(records)}]}}', encoding="utf-8")
    return paths
