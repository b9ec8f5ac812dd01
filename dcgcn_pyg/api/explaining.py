"""Answering one question while recording what an `Explanation` draws."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dcgcn_preprocess.records.scene import Scene
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.asking import question_record, replies_about
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.photo_fit import stated_size
from dcgcn_pyg.api.question_reader import tree_as_read, unknown_words
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.remarks import collect_drawings
from dcgcn_pyg.nn.recorder import recording
from dcgcn_pyg.runs.folder import Run


def explain_answer(
    run: Run,
    model: VQAModel,
    image: ImageInput,
    question: str,
    tree: Tree,
    top: int,
    cautions: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Explanation:
    words, heads, relations = tree_as_read(run, question, tree)
    boxes, scene = _regions_to_draw(image)
    with recording(len(words), len(boxes)) as attention, collect_drawings() as drawings:
        (reply,) = replies_about(run, model, image, [question_record(0, question, tree)], top)
    explanation = Explanation(
        question=question,
        answers=reply.answers,
        remarks=reply.remarks,
        cautions=[without_run_folder(run, caution) for caution in cautions],
        notes=[without_run_folder(run, note) for note in notes],
        words=list(words),
        heads=list(heads),
        relations=list(relations),
        unknown_words=unknown_words(run, question, tree),
        boxes=boxes,
        scene=scene,
        image_size=_size_to_draw(image),
        image_name=image.name,
        photo=image.photo,
        attention=attention,
    )
    return replace(explanation, drawings=[*drawings, *model.own_figures(explanation)])


def before_any_question(image: ImageInput) -> Explanation:
    """An explanation of nothing, whose only use is its figure of the scene."""
    boxes, scene = _regions_to_draw(image)
    return Explanation(
        question="",
        answers=[],
        words=[],
        heads=[],
        relations=[],
        unknown_words=[],
        boxes=boxes,
        scene=scene,
        image_size=_size_to_draw(image),
        image_name=image.name,
        photo=image.photo,
        attention=[],
    )


def without_run_folder(run: Run, text: str) -> str:
    """For what others will read. A run's folder can name its owner, and means nothing to them."""
    if run.is_builtin:
        return text
    # A folder may be named like any word, so only the places where messages name a run are changed.
    name = re.escape(run.name)
    return re.sub(rf"(?<!\S){name}(?= (was|knows|takes|looks at|cannot)\b|: use one)", "this run", text)


def _regions_to_draw(image: ImageInput) -> tuple[np.ndarray, Scene | None]:
    """The boxes `[n, 4]` and the scene, as the model gets them."""
    if not len(image.regions.boxes):  # The model gets one blank region.
        return np.zeros((1, 4), np.float32), Scene(["no objects"])
    # A copy, since the user may change an explanation's arrays while the image is kept for more questions.
    regions = image.regions.repeated(1)
    boxes = image.drawn.boxes.copy() if image.drawn else regions.boxes
    return boxes, regions.scenes.unpacked() if regions.scenes else None


def _size_to_draw(image: ImageInput) -> tuple[int, int]:
    """The width and height of the image in whose pixels the boxes are."""
    return image.drawn.size if image.drawn else stated_size(image)
