"""The page that `dcgcn-eval --report` writes: a run's scores, with some of its answers explained."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.memos import StoredGroundings, question_hash
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_preprocess.readers.photo_files import PhotoFile, photo_files
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.image_index import ImageIndex
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.explaining import explain_answer, photo_shape_warning
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.inference import Answerer
from dcgcn_pyg.api.ranking import TOP
from dcgcn_pyg.data.example import Example
from dcgcn_pyg.evaluation.accuracy import Results
from dcgcn_pyg.runs.folder import Run


def report_html(
    run: Run, answerer: Answerer, results: Results, scores: dict[str, Any], photos: Sequence[Path]
) -> str:
    from dcgcn_pyg.explain.report import report_page  # Imports matplotlib.

    # The page chooses the questions that it shows, and calls back for their explanations.
    explain_rows = partial(_explained_rows, run, answerer, photos)
    return report_page(run, answerer.questions.name, results, scores, explain_rows)


def _explained_rows(
    run: Run, answerer: Answerer, photos: Sequence[Path], rows: set[int]
) -> dict[int, Example]:
    model, _ = run.best_model()
    images = answerer.images_for(run)
    records = {row: record for row, record in enumerate(answerer.questions) if row in rows}
    photo_of = _photos_by_id(images, photos, {record.image_id for record in records.values()})
    examples: dict[int, Example] = {}
    for row, record in records.items():
        image = ImageInput(
            regions=images.read([record.image_id]),
            photo=photo_of[record.image_id].photo() if record.image_id in photo_of else None,
            name=record.image_id,
            ground=partial(_stored_grounding, images, record),
        )
        if warning := photo_shape_warning(image):
            answerer.reporter.warn(warning)
        examples[row] = explain_answer(run, model, image, record.text, record.tree, TOP)
    return examples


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
