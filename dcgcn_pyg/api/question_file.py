"""A file of new questions, read and parsed for `Predictor.ask_file`."""

import os
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.readers.questions.choices import shuffled
from dcgcn_preprocess.readers.questions.source import ReadOptions
from dcgcn_preprocess.records import Question
from dcgcn_preprocess.records.image_index import is_embedded
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.asking import question_record
from dcgcn_pyg.api.question_reader import QuestionReader


class QuestionFile:
    """A row is a question's position in the file. The first row that cannot be read or parsed raises."""

    def __init__(self, path: Path, images: Path, options: ReadOptions, reader: QuestionReader) -> None:
        """If two fields could name the image, the one that names files in `images` does."""
        self.path = path
        self.questions: list[Question] = []
        self.rows_by_image: dict[str, list[int]] = defaultdict(list)

        def is_file(name: object) -> bool:
            return os.path.isfile(images / str(name))  # noqa: PTH113, since Path raises on a long name

        file = read_questions(path, options=options, finds_image=is_file)
        for row, question in enumerate(file.questions):
            if isinstance(question, InputError):
                raise question
            self.questions.append(question)
            self.rows_by_image[self.image_name(row)].append(row)
        for warning in file.left_out:
            Reporter().warn(warning)

        self.trees: list[Tree] = []
        parsed = reader.parser.parse(question.text for question in self.questions)
        for question, tree in zip(self.questions, parsed, strict=True):
            if isinstance(tree, InputError):
                raise InputError(question.place, tree.problem, tree.remedy)
            self.trees.append(tree)

        self.refusals: dict[int, InputError] = {}  # by row: why a question gets no answer
        for row, question in enumerate(self.questions):
            if refusal := reader.refusal(question.text, self.trees[row], question.place):
                self.refusals[row] = refusal

    @property
    def default_images(self) -> Path:
        """Where the images are unless the user says: in the file itself, or else in its folder."""
        return self.path if any(map(is_embedded, self.rows_by_image)) else self.path.parent

    def image_name(self, row: int) -> str:
        question = self.questions[row]
        return question.image_name or question.image_id

    def record(self, row: int) -> QuestionRecord:
        question = self.questions[row]
        return replace(
            question_record(question.question_id, question.text, self.trees[row]),
            choices=tuple(shuffled(filter(None, question.choices), question.text)),
            answer_type=question.answer_type,
            question_type=question.question_type,
            extra_fields=question.extra_fields,
        )
