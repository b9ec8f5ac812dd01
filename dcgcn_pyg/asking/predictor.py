"""A run that answers questions."""

from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dcgcn_preprocess.cache.question_records import QuestionRecord
from dcgcn_preprocess.devices import choose_device
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.parsing import Parser, load_parser
from dcgcn_preprocess.readers.photos import read_photo, upright_rgb
from dcgcn_preprocess.tree import Tree
from dcgcn_pyg.asking.scenes import Scene, SceneReader, Source
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.explain.attention import logits_and_attention
from dcgcn_pyg.explain.explanation import Answer, Explanation
from dcgcn_pyg.training.run import Run

TOP = 5


class Predictor:
    """Answers from a run folder alone. Make one with `Predictor.load`.

    An image is a photo (a path or a PIL image), the path of a feature file, or arrays: `(features, boxes)`
    as `[n, width]` and `[n, 4]`, with an optional `(width, height)`. `image_id` picks from a file of several.
    """

    def __init__(self, run: Run, device: str, parser: str | None) -> None:
        self._run, self._device, self._parser_spec = run, choose_device(device), parser
        self._model, self._scenes = run.best_model()[0].to(self._device), SceneReader(run, device)

    @classmethod
    def load(
        cls, run: str | PathLike[str], *, device: str = "auto", parser: str | None = None
    ) -> "Predictor":
        """`parser` is as for `dcgcn-preprocess`. By default, the one that parsed the training split."""
        return cls(Run.open(Path(run)), device, parser)

    @torch.no_grad()
    def ask(
        self, image: Source, question: str, *, top: int = TOP, image_id: str | int | None = None
    ) -> list[Answer]:
        """The `top` (answer, score) pairs, best first. Scores are from 0 to 1."""
        tree = self._cut(self._parse(question))
        return self._ranked(self._model(self._batch(self._scenes.read(image, image_id), tree)), top)

    def explain(
        self,
        image: Source,
        question: str,
        *,
        top: int = TOP,
        image_id: str | int | None = None,
        photo: str | PathLike[str] | Image.Image | None = None,
    ) -> Explanation:
        """The same answers, with the attention behind them. `photo` is drawn behind boxes from features."""
        tree, scene = self._parse(question), self._scenes.read(image, image_id)
        if photo is not None:
            scene = scene._replace(
                photo=upright_rgb(photo) if isinstance(photo, Image.Image) else read_photo(Path(photo))
            )
        return self._explained(scene, question, tree, top)

    def unknown_words(self, question: str) -> list[str]:
        """The words that training never saw. They all look alike to the model."""
        return self._unknown(self._cut(self._parse(question)))

    def _prepare(self, image: Source, image_id: str | None) -> None:
        """Read the image and load the parser, so that their faults show before anyone types a question."""
        self._scenes.read(image, image_id)
        _ = self._parser

    @torch.no_grad()
    def _explained(self, scene: Scene, question: str, tree: Tree, top: int = TOP) -> Explanation:
        tree = self._cut(tree)
        logits, attention = logits_and_attention(self._model, self._batch(scene, tree))
        return Explanation(
            question=question,
            answers=self._ranked(logits, top),
            words=list(tree.words),
            heads=list(tree.heads),
            relations=list(tree.relations),
            unknown_words=self._unknown(tree),
            boxes=scene.regions.boxes.copy(),
            image_size=tuple(scene.regions.sizes[0].tolist()),
            image_name=scene.name,
            photo=scene.photo,
            attention=attention,
        )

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

    def _cut(self, tree: Tree) -> Tree:
        return tree.pruned(self._run.config.data.max_words, self._run.config.data.dropped_relations)

    def _unknown(self, tree: Tree) -> list[str]:
        return [word for word in dict.fromkeys(tree.words) if not self._run.vocabulary.word_id(word)]

    def _batch(self, scene: Scene, tree: Tree) -> VQABatch:
        record = QuestionRecord(0, "", "", words=tree.words, heads=tree.heads)
        table, settings = QuestionTable.read([record], len(tree.words)), self._run.config.data
        batcher = Batcher(table, self._run.vocabulary, settings.iou_threshold, training=False)
        return batcher.assemble(np.arange(1), scene.regions).to(self._device)

    def _ranked(self, logits: Tensor, top: int) -> list[Answer]:
        if top < 1:
            raise InputError("top", f"{top} leaves no answer", "Give 1 or more.")
        scores = (logits.softmax(dim=1) if self._model.has_softmax else logits.sigmoid())[0].tolist()
        order = logits[0].argsort(descending=True, stable=True)[:top].tolist()
        return [Answer(self._run.vocabulary.answers[index], scores[index]) for index in order]
