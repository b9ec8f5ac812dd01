"""A run that answers questions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
from msgspec.structs import replace
from PIL import Image

from dcgcn_preprocess.base.devices import choose_device
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.encoding import PackedImages, QuestionRecord, pack_images
from dcgcn_preprocess.graphs.parsing import Parser, load_parser
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of, looks_foreign
from dcgcn_preprocess.graphs.parsing.words import is_word
from dcgcn_preprocess.readers.photos import read_photo, upright_rgb
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.readers.questions.choices import shuffled
from dcgcn_preprocess.readers.questions.source import ReadOptions
from dcgcn_preprocess.records import Question
from dcgcn_preprocess.records.image_index import ImageIndex, is_embedded
from dcgcn_preprocess.records.scene import Scene
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.cautions import cannot_tell_warning, is_unfamiliar, unfamiliar_warning
from dcgcn_pyg.api.images import ImageInput, ImageLoader, Source
from dcgcn_pyg.api.ranking import BATCH_SIZES, TOP, Ranker, Ranking
from dcgcn_pyg.data.table import QuestionTable, tree_to_read
from dcgcn_pyg.explain.example import Answer
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.nn.recorder import recording
from dcgcn_pyg.runs.folder import Run


class Predictor:
    """Answers questions with a trained run. Make one with `Predictor.load`.

    The methods share these arguments:

    Args:
        image: A photo as a path or a PIL image; the path of a feature file or a scene; a scene as a dict; a
            mapping with the keys of an `.npz` file; or `(features, boxes)` as `[n, width]` and `[n, 4]`,
            optionally followed by `(width, height)`.
        top: How many answers to return.
        image_id: Which image to take, if the file holds several.
        join: The scene's photo or features, for a run that was trained on both.
    """

    def __init__(self, run: Run, device: str, parser: str | None, boxes: str | None = None) -> None:
        self._run, self._device, self._parser_spec = run, choose_device(device), parser
        self._model, self._images = run.best_model()[0].to(self._device), ImageLoader(run, device, boxes)

    @classmethod
    def load(
        cls,
        run: str | PathLike[str],
        *,
        device: str = "auto",
        parser: str | None = None,
        boxes: str | None = None,
    ) -> "Predictor":
        """Open a run from its folder or from `hf://USER/REPO`. The keywords are the flags of `dcgcn-ask`."""
        return cls(Run.open(run), device, parser, boxes)

    @property
    def model(self) -> VQAModel:
        """The torch module that answers, in evaluation mode and on the predictor's device."""
        return self._model

    # A str is a Sequence[str] too, so this form has to come first.
    @overload
    def ask(  # type: ignore[overload-overlap]
        self,
        image: Source,
        question: str,
        *,
        top: int = ...,
        image_id: str | int | None = ...,
        join: Source | None = ...,
    ) -> list[Answer]: ...

    @overload
    def ask(
        self,
        image: Source,
        question: Sequence[str],
        *,
        top: int = ...,
        image_id: str | int | None = ...,
        join: Source | None = ...,
    ) -> list[list[Answer]]: ...

    def ask(
        self,
        image: Source,
        question: str | Sequence[str],
        *,
        top: int = TOP,
        image_id: str | int | None = None,
        join: Source | None = None,
    ) -> list[Answer] | list[list[Answer]]:
        """Return the best answers as pairs of `answer` and `score`, with scores from 0 to 1.

        For a list of questions, it returns a list of such lists. A question in another language than the
        run's, or with no word that the run knows, raises `InputError`.
        """
        if isinstance(question, str):
            texts, trees = [question], self._understood({"the question": question})
        else:
            texts = list(question)
            trees = self._understood({f"question {number}": text for number, text in enumerate(texts, 1)})
        records = list(map(_record, range(len(texts)), texts, trees))
        ranking = _answers(self._run, self._model, self._read(image, image_id, join), records, top)
        return ranking[0] if isinstance(question, str) else ranking

    def ask_file(
        self,
        questions: str | PathLike[str],
        images: str | PathLike[str] | None = None,
        *,
        top: int = TOP,
        field: Sequence[str] = (),
        where: Sequence[str] = (),
        images_in: str | PathLike[str] | None = None,
        separator: str | None = None,
        choices_from: int | str | None = None,
        ignore_folders: bool = False,
        verbose: bool = False,
    ) -> list[dict[str, Any]]:
        """Answer a file of questions, in any format that `dcgcn-preprocess` reads. Each image is read once.

        `images` holds the photos or feature files, and defaults to the file's own folder. The keywords are
        the flags of `dcgcn-ask`. Returns a dict for each question: `question_id`, `image_id`, `question`,
        `prediction`, `answers`, `unknown_words` and `unfamiliar`. A question with choices is answered from
        among them. One that the run cannot understand has no answers, and its prediction is None.
        """
        path, asked, rows_of = Path(questions), [], defaultdict(list)
        file = read_questions(
            path, options=ReadOptions.parse(field, where, images_in, None, separator, choices_from)
        )
        for row, question in enumerate(file.questions):
            if isinstance(question, InputError):
                raise question
            asked.append(question)
            rows_of[question.image_name or question.image_id].append(row)
        trees = []
        for question, tree in zip(asked, self._parser.parse(each.text for each in asked), strict=True):
            if isinstance(tree, InputError):
                raise InputError(question.place, tree.problem, tree.remedy)
            trees.append(tree)
        refusals = [
            self._refusal(each.text, tree, each.place) for each, tree in zip(asked, trees, strict=True)
        ]
        if refused := list(filter(None, refusals)):
            self._images.warn(f"{len(refused):,} questions get no answer, such as {refused[0]}")

        answers, unfamiliar = {}, {}
        with Reporter(verbose) as reporter, reporter.bar("answering", len(asked)) as advance:
            beside = path if any(map(is_embedded, rows_of)) else path.parent
            for image_id, image in self._images.read_many(
                Path(images or beside), rows_of, path, ignore_folders
            ):
                rows = rows_of[image_id]
                records = [_record_of(asked[row], trees[row]) for row in rows]
                found = _answers(self._run, self._model, image, records, top)
                unfamiliar[image_id] = self._is_unfamiliar(image)
                answers.update(dict(zip(rows, found, strict=True)))
                advance(len(rows))
        answers |= {row: [] for row, refusal in enumerate(refusals) if refusal}
        if odd := [name for name, is_odd in unfamiliar.items() if is_odd]:
            what = f"{len(odd):,} of {len(unfamiliar):,} images, such as {odd[0]}, look"
            self._images.warn(unfamiliar_warning(self._run, what))
        ids = ImageIndex().join(rows_of).ids
        return [
            {
                "question_id": question.question_id,
                "image_id": ids[question.image_name or question.image_id],
                "question": question.text,
                "prediction": answers[row][0].answer if answers[row] else None,
                "answers": [answer._asdict() for answer in answers[row]],
                "unknown_words": _unknown_words(self._run, question.text, trees[row]),
                "unfamiliar": unfamiliar[question.image_name or question.image_id],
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
        """Answer a question, and return an `Explanation`. Give `photo` to draw a scene or features on it."""
        (tree,) = self._understood({"the question": question})
        found = self._read(image, image_id, join)
        if photo is not None:
            found = found._replace(
                photo=upright_rgb(photo) if isinstance(photo, Image.Image) else read_photo(Path(photo))
            )
        shown = explain_answer(self._run, self._model, found, question, tree, top)
        if warning := other_shape(found, self._run):
            self._images.warn(warning)
        return shown

    def is_unfamiliar(
        self, image: Source, *, image_id: str | int | None = None, join: Source | None = None
    ) -> bool | None:
        """Whether the image is unlike those that the run was trained on, so that its answers mean little.

        A photo or a feature file is judged by its features, and a scene graph by its objects' names. A run of
        an earlier version, or of fewer than 10 images, may be unable to tell: it warns, and gives None.
        """
        verdict = self._is_unfamiliar(self._images.read(image, image_id, join))
        if verdict is None:
            self._images.warn(cannot_tell_warning(self._run))
        return verdict

    def unknown_words(self, question: str) -> list[str]:
        """Return the question's words that the run does not know."""
        return _unknown_words(self._run, question, *self._parse({"the question": question}))

    def _is_unfamiliar(self, image: ImageInput) -> bool | None:
        return is_unfamiliar(self._run, pack_images([image.record], self._run.origin.features.width))

    def _read(self, image: Source, image_id: str | int | None, join: Source | None) -> ImageInput:
        found = self._images.read(image, image_id, join)
        if self._is_unfamiliar(found):
            self._images.warn(unfamiliar_warning(self._run, f"{found.name or 'the image'} looks"))
        return found

    def _load_everything(self) -> None:
        """So that a fault shows before anyone types a question, and the first answer is as quick as any."""
        _ = self._parser
        self._images.load_networks()

    @cached_property
    def _parser(self) -> Parser:
        parser = self._load_parser()
        if warning := self._run.other_parser(parser.description, "the question"):
            self._images.warn(warning)
        return parser

    @property
    def _used_parser(self) -> dict[str, str]:
        return self._run.origin.splits[self._run.config.data.train_splits[0]].parser

    @property
    def _language(self) -> str:
        return language_of(self._used_parser)

    def _load_parser(self) -> Parser:
        used, language = self._used_parser, self._language
        if self._parser_spec:
            return load_parser(self._parser_spec, language)
        if used["name"] == "conllu":
            problem = "was trained on parses from a CoNLL-U file, which cannot parse a new question"
            raise InputError(self._run.folder, problem, "Name a parser, as with --parser spacy.")
        # A pipeline is code, so a run's files may choose only among spaCy's own.
        is_official = (
            used["name"] == "spacy"
            and used["pipeline"].startswith((f"{language}_core_web_", f"{language}_core_news_"))
            and used["pipeline"].isidentifier()
        )
        return load_parser(
            f"spacy:{used['pipeline']}" if is_official else used["name"].partition(":")[0], language
        )

    def _parse(self, questions: Mapping[str, str]) -> list[Tree]:
        """Each question stands under the name that an error gives it."""
        for place, text in questions.items():
            if not isinstance(text, str) or not text.strip():
                problem = "is empty" if isinstance(text, str) else f"is {text!r}, which is not text"
                raise InputError(place, problem, 'Ask something, such as "What is on the table?".')
        trees, parsed = [], self._parser.parse(" ".join(text.split()) for text in questions.values())
        for place, tree in zip(questions, parsed, strict=True):
            if isinstance(tree, InputError):
                raise InputError(place, tree.problem.removeprefix("the question "), tree.remedy)
            trees.append(tree)
        return trees

    def _understood(self, questions: Mapping[str, str]) -> list[Tree]:
        trees = self._parse(questions)
        for (place, text), tree in zip(questions.items(), trees, strict=True):
            if refusal := self._refusal(text, tree, place):
                raise refusal
        return trees

    def _refusal(self, text: str, tree: Tree, place: str) -> InputError | None:
        """To such a question the model would give its commonest answer, and seem sure of it."""
        data, unknown = self._run.config.data, _unknown_words(self._run, text, tree)
        read = tree_to_read(text, tree, data.max_words + 1, data.dropped_relations)
        if len(read.words) > data.max_words:
            self._images.warn(
                f"the model reads only the first {data.max_words} words of a question: shorten it"
            )
        words = set(filter(is_word, read.words[: data.max_words]))
        known = words.difference(unknown)
        if self._language == ENGLISH and looks_foreign(text) and 2 * len(known) < len(words):
            remedy = "Ask in English, or train a run on questions that were added with --language."
            return InputError(place, f"is not in English, which {self._run.folder} was trained on", remedy)
        if not known:
            problem = f"has no word that {self._run.folder} knows"
            return InputError(
                place, problem, "Ask in the words and the --language of its training questions."
            )
        return None


def _size_to_draw(image: ImageInput, regions: PackedImages) -> tuple[int, int]:
    """A photo of the stored shape is a scaled copy.

    With another, the stored size is wrong if the boxes fit the photo.
    """
    width, height = size = tuple(regions.sizes[0].tolist())
    if not image.photo or math.isclose(width / height, image.photo.width / image.photo.height, rel_tol=0.03):
        return width, height
    fits = (regions.boxes[:, 2:] <= np.array(image.photo.size) + 1).all()
    return image.photo.size if fits else size


def other_shape(image: ImageInput, run: Run) -> str | None:
    if not image.photo:
        return None
    regions = pack_images([image.record], run.origin.features.width)
    (width, height), photo = regions.sizes[0].tolist(), image.photo
    if math.isclose(width / height, photo.width / photo.height, rel_tol=0.03) or not regions.boxes.any():
        return None
    drawn = (
        "in the photo's pixels"
        if _size_to_draw(image, regions) == photo.size
        else "on the photo stretched to that size"
    )
    return (
        f"{image.name or 'the image'} is {width} x {height} by its features, "
        f"but the photo is {photo.width} x {photo.height}, "
        f"another shape. The boxes are drawn {drawn}. Check that it is the right photo, "
        "and the size in the file"
    )


def explain_answer(
    run: Run, model: VQAModel, image: ImageInput, question: str, tree: Tree, top: int
) -> Explanation:
    regions, (words, heads, relations) = (
        pack_images([image.record], run.origin.features.width),
        _as_read(run, question, tree),
    )
    scene, boxes = regions.scenes and regions.scenes.unpacked(), regions.boxes
    if not len(boxes):  # The model gets one blank region.
        scene, boxes = Scene(["no objects"]), np.zeros((1, 4), np.float32)
    with recording(len(words), len(boxes)) as attention:
        (answers,) = _answers(run, model, image, [_record(0, question, tree)], top)
    return Explanation(
        question=question,
        answers=answers,
        words=list(words),
        heads=list(heads),
        relations=list(relations),
        unknown_words=_unknown_words(run, question, tree),
        boxes=boxes,
        scene=scene,
        image_size=_size_to_draw(image, regions),
        image_name=image.name,
        photo=image.photo,
        attention=attention,
    )


def _record(question_id: int | str, text: str, tree: Tree) -> QuestionRecord:
    return QuestionRecord(question_id, "", text, **tree._asdict())


def _record_of(question: Question, tree: Tree) -> QuestionRecord:
    return replace(
        _record(question.question_id, question.text, tree),
        choices=tuple(shuffled(filter(None, question.choices), question.text)),
        answer_type=question.answer_type,
        question_type=question.question_type,
        extra_fields=question.extra_fields,
    )


def _answers(
    run: Run, model: VQAModel, image: ImageInput, questions: Sequence[QuestionRecord], top: int
) -> Ranking:
    """To several questions about one image. Each that has choices is answered from among them."""
    if model.needs_groundings and not image.ground:
        problem = f"is not a photo, and {run.folder} looks at the photo itself for each question"
        raise InputError(image.name or "the image", problem, "Give the photo.")
    ranking, device = [], model.feature_mean.device
    for start in range(0, len(questions), BATCH_SIZES[device.type]):
        records = questions[start : start + BATCH_SIZES[device.type]]
        table = QuestionTable.read(records, run.config.data.max_words, run.config.data.dropped_relations)
        batcher, rows = run.batcher(table, model), np.arange(len(records))
        regions = pack_images([image.record] * len(batcher.image_ids(rows)), run.origin.features.width)
        texts, trees, choices = zip(*((each.text, each.tree, each.choices) for each in records), strict=True)
        groundings = image.ground(texts, trees) if image.ground and model.needs_groundings else None
        batch = batcher.assemble(rows, regions, groundings).to(device)
        offered = [own or tuple(run.vocabulary.answers) for own in choices] if any(choices) else None
        ranking += Ranker([model], [run.vocabulary], table.form, [run.calibration])([batch], top, offered)[0]
    return ranking


def _as_read(run: Run, text: str, tree: Tree) -> Tree:
    return tree_to_read(text, tree, run.config.data.max_words, run.config.data.dropped_relations)


def _unknown_words(run: Run, text: str, tree: Tree) -> list[str]:
    words = () if run.knows_every_word else _as_read(run, text, tree).words
    return [word for word in dict.fromkeys(words) if not run.vocabulary.word_id(word)]
