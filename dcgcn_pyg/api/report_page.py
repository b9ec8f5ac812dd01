"""The page that `dcgcn-eval --report` writes: a run's scores, with some of its answers explained."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.memos import StoredGroundings, question_hash
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_preprocess.readers.photo_files import PhotoFile, photo_files
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.image_index import ImageIndex
from dcgcn_preprocess.records.regions import extent
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.explaining import explain_answer
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.inference import Answerer
from dcgcn_pyg.api.photo_fit import fits, on_photo, stated_size
from dcgcn_pyg.api.ranking import TOP
from dcgcn_pyg.data.example import Example
from dcgcn_pyg.evaluation.accuracy import Results
from dcgcn_pyg.runs.folder import Run

_NO_PHOTO = "no photo of this image was found"


def report_html(
    run: Run, answerer: Answerer, results: Results, scores: dict[str, Any], photos: Sequence[Path]
) -> str:
    from dcgcn_pyg.explain.report import report_page  # Imports matplotlib.

    image_ids = set(filter(None, results.image_ids))
    photo_of = _photos_by_id(answerer.images_for(run), photos, image_ids)
    if photos and not photo_of:
        raise InputError(
            "--photos",
            f"has no photo of an image of split {answerer.questions.name!r}: "
            f"it holds {photos[0].name}, and the split has images such as {results.image_ids[0]}",
            "Give the folder that has those images' photos, or leave out --photos.",
        )
    # The page chooses the questions that it shows, and calls back for their explanations.
    explain_rows = partial(_explained_rows, run, answerer, photo_of)
    return report_page(run, answerer.questions.name, results, scores, explain_rows)


def _explained_rows(
    run: Run, answerer: Answerer, photo_of: dict[str, PhotoFile], rows: set[int]
) -> dict[int, Example]:
    model, _ = run.best_model()
    images = answerer.images_for(run)
    records = {row: record for row, record in enumerate(answerer.questions) if row in rows}
    examples: dict[int, Example] = {}
    for row, record in records.items():
        image = ImageInput(
            regions=images.read([record.image_id]),
            photo=None,
            name=record.image_id,
            ground=partial(_stored_grounding, images, record),
        )
        if record.image_id in photo_of:
            image = _stored_on_photo(image, photo_of[record.image_id].photo())
        for caution in image.cautions:
            answerer.reporter.warn(caution)
        cautions = [_NO_PHOTO] if photo_of and not image.photo else image.cautions
        examples[row] = explain_answer(run, model, image, record.text, record.tree, TOP, cautions)
    shown_ids = {record.image_id for record in records.values()}
    if photo_of and (missing := sorted(shown_ids - photo_of.keys())):
        answerer.reporter.warn(
            f"--photos lacks {len(missing)} of the report's {len(shown_ids)} images, such as {missing[0]}, "
            "so they are drawn without a photo"
        )
    return examples


def _stored_on_photo(image: ImageInput, photo: Image.Image) -> ImageInput:
    """A cache does not say whether an image came with a size. One that came without has its boxes' extent."""
    has_no_size = stated_size(image) == extent(image.regions.boxes) and fits(image, photo)
    return on_photo(image._replace(is_sized=not has_no_size), photo)


def _photos_by_id(images: FeatureSet, photos: Sequence[Path], wanted: set[str]) -> dict[str, PhotoFile]:
    """The photos of the wanted images. A photo whose name fits several images is left out."""
    index = ImageIndex(images.files())
    found = {}
    for file in photo_files(photos):
        image_ids = list(index.fitting(file.name))
        if len(image_ids) == 1 and image_ids[0] in wanted:
            found[image_ids[0]] = file
    return found


def _stored_grounding(
    images: FeatureSet, record: QuestionRecord, texts: Sequence[str], trees: Sequence[Tree]
) -> list[Grounding]:
    """An `ImageInput.ground` for this one question. The cache has its grounding, so no network runs."""
    return StoredGroundings(images).read([(record.image_id, question_hash(record.text, record.words))])
