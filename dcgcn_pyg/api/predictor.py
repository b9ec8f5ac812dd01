"""A run that answers questions."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, overload

from PIL import Image

from dcgcn_preprocess.base.devices import choose_device
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.readers.photos import read_photo, upright_rgb
from dcgcn_preprocess.readers.questions.source import ReadOptions
from dcgcn_preprocess.records.image_index import ImageIndex
from dcgcn_pyg.api.asking import Reply, question_record, replies_about
from dcgcn_pyg.api.cautions import cannot_tell_warning, is_unfamiliar, unfamiliar_warning
from dcgcn_pyg.api.explaining import explain_answer
from dcgcn_pyg.api.images import ImageInput, ImageLoader, Source
from dcgcn_pyg.api.photo_fit import on_photo
from dcgcn_pyg.api.question_file import QuestionFile
from dcgcn_pyg.api.question_reader import QuestionReader, unknown_words
from dcgcn_pyg.api.ranking import TOP
from dcgcn_pyg.api.warner import Warner
from dcgcn_pyg.data.example import Answer
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.runs.folder import Run

_NOT_CALIBRATED = (
    "the scores are the model's own. They are not calibrated, so they may be too high or too low"
)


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
        torch_device = choose_device(device)
        model, _ = run.best_model()
        self._run = run
        self._model = model.to(torch_device)
        self._warner = Warner()
        self._images = ImageLoader(run, device, boxes, self._warner)
        self._questions = QuestionReader(run, parser, self._warner)

    @classmethod
    def load(
        cls,
        run: str | PathLike[str],
        *,
        device: str = "auto",
        parser: str | None = None,
        boxes: str | None = None,
    ) -> "Predictor":
        """Open a run's folder, `builtin:scenes` or `hf://USER/REPO`.

        The keywords are the flags of `dcgcn-ask`.
        """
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

        For a list of questions, it returns a list of such lists. Gibberish, a question in another language
        than the run's, or one with no word that the run knows, raises `InputError`. What the model remarks on
        a question, such as a noun that matches no object, is logged as a warning.
        """
        if isinstance(question, str):
            texts_by_place = {"the question": question}
        else:
            texts_by_place = {f"question {number}": text for number, text in enumerate(question, 1)}
        trees = self._questions.parse_or_refuse(texts_by_place)
        records = [question_record(row, text, trees[row]) for row, text in enumerate(texts_by_place.values())]
        replies = replies_about(self._run, self._model, self._read(image, image_id, join), records, top)
        for place, reply in zip(texts_by_place, replies, strict=True):
            for remark in reply.remarks:
                self._warner.warn_each_time(remark if isinstance(question, str) else f"{place}: {remark}")
        return replies[0].answers if isinstance(question, str) else [reply.answers for reply in replies]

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
        `prediction`, `answers`, `unknown_words`, `unfamiliar` and the model's `remarks`. A question with
        choices is answered from among them. One that the run cannot understand has no answers, and its
        prediction is None.
        """
        options = ReadOptions.parse(field, where, images_in, None, separator, choices_from)
        file = QuestionFile(Path(questions), Path(images or Path(questions).parent), options, self._questions)
        if file.refusals:
            example = next(iter(file.refusals.values()))
            self._warner.warn(f"{len(file.refusals):,} questions get no answer, such as {example}")

        source = Path(images or file.default_images)
        replies, unfamiliar = self._answer_file(file, source, top, ignore_folders, verbose)
        if unfamiliar_names := [name for name, verdict in unfamiliar.items() if verdict]:
            share = f"{len(unfamiliar_names):,} of {len(unfamiliar):,} images"
            what = f"{share}, such as {unfamiliar_names[0]}, look"
            self._warner.warn(unfamiliar_warning(self._run, what))

        image_ids = ImageIndex().join(file.rows_by_image).ids
        return [
            {
                "question_id": question.question_id,
                "image_id": image_ids[file.image_name(row)],
                "question": question.text,
                "prediction": reply.answers[0].answer if reply.answers else None,
                "answers": [answer._asdict() for answer in reply.answers],
                "unknown_words": unknown_words(self._run, question.text, file.trees[row]),
                "unfamiliar": unfamiliar[file.image_name(row)],
                "remarks": reply.remarks,
            }
            for row, (question, reply) in enumerate(zip(file.questions, replies, strict=True))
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
        (tree,) = self._questions.parse_or_refuse({"the question": question})
        loaded = self._read(image, image_id, join)
        if isinstance(photo, Image.Image):
            loaded = on_photo(loaded, upright_rgb(photo))
        elif photo is not None:
            loaded = on_photo(loaded, read_photo(Path(photo)))
        cautions = [*self._image_cautions(loaded), *self._questions.cautions(question, tree)]
        explanation = explain_answer(
            self._run, self._model, loaded, question, tree, top, cautions, self._notes(loaded)
        )
        for caution in cautions:
            self._warner.warn(caution)
        for remark in explanation.remarks:
            self._warner.warn_each_time(remark)
        return explanation

    def is_unfamiliar(
        self, image: Source, *, image_id: str | int | None = None, join: Source | None = None
    ) -> bool | None:
        """Whether the image is unlike those that the run was trained on, so that its answers mean little.

        A photo or a feature file is judged by its features, and a scene graph by its objects' names. A run of
        an earlier version, or of fewer than 10 images, may be unable to tell: it warns, and gives None.
        """
        verdict = self._is_unfamiliar(self._images.read(image, image_id, join))
        if verdict is None and not self._run.is_builtin:
            self._warner.warn(cannot_tell_warning(self._run))
        return verdict

    def unknown_words(self, question: str) -> list[str]:
        """Return the question's words that the run does not know."""
        (tree,) = self._questions.parse({"the question": question})
        return unknown_words(self._run, question, tree)

    def _answer_file(
        self, file: QuestionFile, source: Path, top: int, ignore_folders: bool, verbose: bool
    ) -> tuple[list[Reply], dict[str, bool | None]]:
        """Each row's reply, which is empty if it was refused, and whether each image is unfamiliar."""
        replies = [Reply([], []) for _ in file.questions]
        unfamiliar = {}
        with Reporter(verbose) as reporter, reporter.bar("answering", len(file.questions)) as advance:
            for name, image in self._images.read_many(source, file.rows_by_image, file.path, ignore_folders):
                rows = file.rows_by_image[name]
                answered = replies_about(self._run, self._model, image, list(map(file.record, rows)), top)
                for row, reply in zip(rows, answered, strict=True):
                    if row not in file.refusals:
                        replies[row] = reply
                unfamiliar[name] = self._is_unfamiliar(image)
                advance(len(rows))
        return replies, unfamiliar

    def _is_unfamiliar(self, image: ImageInput) -> bool | None:
        return is_unfamiliar(self._run, image.regions, image.photo)

    def _image_cautions(self, image: ImageInput) -> list[str]:
        """What holds for every answer about this image."""
        if not self._is_unfamiliar(image):
            return list(image.cautions)
        return [*image.cautions, unfamiliar_warning(self._run, f"{image.name or 'the image'} looks")]

    def _notes(self, image: ImageInput) -> list[str]:
        """What the run cannot say about any answer. No scene is unlike those of `builtin:scenes`."""
        notes = [] if self._run.calibration else [_NOT_CALIBRATED]
        if self._is_unfamiliar(image) is None and not self._run.is_builtin:
            notes.append(cannot_tell_warning(self._run))
        return notes

    def _read(self, image: Source, image_id: str | int | None, join: Source | None) -> ImageInput:
        """Reads the image, and warns of its cautions."""
        loaded = self._images.read(image, image_id, join)
        for caution in self._image_cautions(loaded):
            self._warner.warn(caution)
        return loaded

    def _load_everything(self) -> None:
        """Loads the parser and the networks, which otherwise wait for the first question.

        A fault then shows before anyone types a question, and the first answer is as quick as any.
        """
        _ = self._questions.parser
        self._images.load_networks()
