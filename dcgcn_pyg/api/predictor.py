"""A run that answers questions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dcgcn_preprocess.cache.encoding import QuestionRecord, pack_images
from dcgcn_preprocess.devices import choose_device
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.parsing import Parser, load_parser
from dcgcn_preprocess.progress import Reporter
from dcgcn_preprocess.readers.photos import read_photo, upright_rgb
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.scene import Scene
from dcgcn_preprocess.tree import Tree
from dcgcn_pyg.api.images import ImageInput, ImageLoader, Source
from dcgcn_pyg.api.inference import BATCH_SIZES, TOP, Ranking, ranked
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.explain.example import Answer
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.models.base import VQAModel, answer_scores
from dcgcn_pyg.nn.recorder import recording
from dcgcn_pyg.runs.folder import Run


class Predictor:
    """Answers from a run folder alone. Make one with `Predictor.load`.

    An image is a photo (a path or a PIL image), the path of a feature file or a scene, a scene as a dict, or
    arrays: `(features, boxes)` as `[n, width]` and `[n, 4]`, with an optional `(width, height)`. `image_id`
    picks from a file of several. For a run on a joined set, the image is the scene, and `join` its photo or
    features.
    """

    def __init__(self, run: Run, device: str, parser: str | None) -> None:
        self._run, self._device, self._parser_spec = run, choose_device(device), parser
        self._model, self._images = run.best_model()[0].to(self._device), ImageLoader(run, device)

    @classmethod
    def load(
        cls, run: str | PathLike[str], *, device: str = "auto", parser: str | None = None
    ) -> "Predictor":
        """`run` is a folder or `hf://USER/REPO`.

        `parser` is as for `dcgcn-preprocess`. By default, it is the one that parsed the training split.
        """
        return cls(Run.open(run), device, parser)

    def ask(
        self,
        image: Source,
        question: str,
        *,
        top: int = TOP,
        image_id: str | int | None = None,
        join: Source | None = None,
    ) -> list[Answer]:
        """The `top` (answer, score) pairs, best first. Scores are from 0 to 1."""
        tree = self._parse(question)
        return _answers(self._run, self._model, self._images.read(image, image_id, join), [tree], top)[0]

    def ask_file(
        self,
        questions: str | PathLike[str],
        images: str | PathLike[str] | None = None,
        *,
        top: int = TOP,
        verbose: bool = False,
    ) -> list[dict[str, Any]]:
        """Answer a file of questions, in any format that `dcgcn-preprocess` reads. Each image is read once.

        `images` holds the photos or feature files, and defaults to the file's own folder. Returns a dict for
        each question: `question_id`, `image_id`, `question`, `prediction`, `answers` and `unknown_words`.
        """
        path, asked, rows_of = Path(questions), [], defaultdict(list)
        for row, question in enumerate(read_questions(path).questions):
            if isinstance(question, InputError):
                raise question
            asked.append(question)
            rows_of[question.image_id].append(row)
        trees = []
        for question, tree in zip(asked, self._parser.parse(each.text for each in asked), strict=True):
            if isinstance(tree, InputError):
                raise InputError(question.place, tree.problem, tree.remedy)
            trees.append(tree)

        answers, size = {}, BATCH_SIZES[self._device.type]
        with Reporter(verbose) as reporter, reporter.bar("answering", len(asked)) as advance:
            for image_id, image in self._images.read_many(Path(images or path.parent), rows_of, path):
                for start in range(0, len(rows_of[image_id]), size):
                    rows = rows_of[image_id][start : start + size]
                    found = _answers(self._run, self._model, image, [trees[row] for row in rows], top)
                    answers.update(dict(zip(rows, found, strict=True)))
                    advance(len(rows))
        return [
            {
                "question_id": question.question_id,
                "image_id": question.image_id,
                "question": question.text,
                "prediction": answers[row][0].answer,
                "answers": [answer._asdict() for answer in answers[row]],
                "unknown_words": _unknown_words(self._run, trees[row]),
            }
            for row, question in enumerate(asked)
        ]

    def explain(
        self,
        image: Source,
        question: str,
        *,
        top: int = TOP,
        image_id: str | int | None = None,
        photo: str | PathLike[str] | Image.Image | None = None,
        join: Source | None = None,
    ) -> Explanation:
        """The same answers, with the attention behind them. `photo` is drawn behind boxes from features."""
        tree, found = self._parse(question), self._images.read(image, image_id, join)
        if photo is not None:
            found = found._replace(
                photo=upright_rgb(photo) if isinstance(photo, Image.Image) else read_photo(Path(photo))
            )
        return explain_answer(self._run, self._model, found, question, tree, top)

    def unknown_words(self, question: str) -> list[str]:
        """The words that training never saw. They look alike to the model, unless a label has them too."""
        return _unknown_words(self._run, self._parse(question))

    def _prepare(self, image: Source, image_id: str | None, join: Source | None) -> None:
        """Read the image and load the parser, so that their faults show before anyone types a question."""
        self._images.read(image, image_id, join)
        _ = self._parser

    @cached_property
    def _parser(self) -> Parser:
        if self._parser_spec:
            return load_parser(self._parser_spec)
        used = self._run.origin.splits[self._run.config.data.train_splits[0]].parser
        if used["name"] == "conllu":
            problem = "was trained on parses from a CoNLL-U file, which cannot parse a new question"
            raise InputError(self._run.folder, problem, "Name a parser, as with --parser spacy.")
        # A pipeline is code, so a run's files may choose only among spaCy's own.
        is_official = (
            used["name"] == "spacy"
            and used["pipeline"].startswith("en_core_web_")
            and used["pipeline"].isidentifier()
        )
        return load_parser(f"spacy:{used['pipeline']}" if is_official else used["name"].partition(":")[0])

    def _parse(self, question: str) -> Tree:
        if not question.strip():
            raise InputError("the question", "is empty", 'Ask something, such as "What is on the table?".')
        (tree,) = self._parser.parse([" ".join(question.split())])
        if isinstance(tree, InputError):
            raise tree
        return tree


def explain_answer(
    run: Run, model: VQAModel, image: ImageInput, question: str, tree: Tree, top: int
) -> Explanation:
    regions, (words, heads, relations) = (
        pack_images([image.record], run.origin.features.width),
        _cut(run, tree),
    )
    scene, boxes = regions.scenes and regions.scenes.unpacked(), regions.boxes
    if not len(boxes):  # The model gets one blank region.
        scene, boxes = Scene(["no objects"]), np.zeros((1, 4), np.float32)
    with recording(len(words), len(boxes)) as attention:
        (answers,) = _answers(run, model, image, [tree], top)
    return Explanation(
        question=question,
        answers=answers,
        words=list(words),
        heads=list(heads),
        relations=list(relations),
        unknown_words=_unknown_words(run, tree),
        boxes=boxes,
        scene=scene,
        image_size=tuple(regions.sizes[0].tolist()),
        image_name=image.name,
        photo=image.photo,
        attention=attention,
    )


@torch.no_grad()
def _answers(run: Run, model: VQAModel, image: ImageInput, trees: Sequence[Tree], top: int) -> Ranking:
    """To several questions about one image."""
    records = [QuestionRecord(0, "", "", **tree._asdict()) for tree in trees]
    table = QuestionTable.read(records, run.config.data.max_words, run.config.data.dropped_relations)
    batcher, rows = run.batcher(table, model), np.arange(len(trees))
    regions = pack_images([image.record] * len(batcher.image_ids(rows)), run.origin.features.width)
    logits = model(batcher.assemble(rows, regions).to(model.feature_mean.device))
    return ranked(logits, answer_scores(model, logits), run.vocabulary, top)


def _cut(run: Run, tree: Tree) -> Tree:
    return tree.pruned(run.config.data.max_words, run.config.data.dropped_relations)


def _unknown_words(run: Run, tree: Tree) -> list[str]:
    return [word for word in dict.fromkeys(_cut(run, tree).words) if not run.vocabulary.word_id(word)]
