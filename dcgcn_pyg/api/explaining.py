"""Answering one question while recording what an `Explanation` draws."""

import math
from dataclasses import replace

import numpy as np

from dcgcn_preprocess.records.scene import Scene
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.asking import question_record, replies_about
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.question_reader import tree_as_read, unknown_words
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.remarks import collect_drawings
from dcgcn_pyg.nn.recorder import recording
from dcgcn_pyg.runs.folder import Run

_SHAPE_TOLERANCE = 0.03  # Aspect ratios that differ by at most this share count as the same shape.
_OVERHANG_PIXELS = 1  # A box that reaches this far beyond a photo still fits it.


def explain_answer(
    run: Run, model: VQAModel, image: ImageInput, question: str, tree: Tree, top: int
) -> Explanation:
    words, heads, relations = tree_as_read(run, question, tree)
    boxes, scene = _regions_to_draw(image)
    with recording(len(words), len(boxes)) as attention, collect_drawings() as drawings:
        (reply,) = replies_about(run, model, image, [question_record(0, question, tree)], top)
    explanation = Explanation(
        question=question,
        answers=reply.answers,
        remarks=reply.remarks,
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


def photo_shape_warning(image: ImageInput) -> str | None:
    """The warning for a photo that has another shape than the image that the boxes were found in."""
    photo = image.photo
    if not photo or _has_stated_shape(image, photo.size) or not image.regions.boxes.any():
        return None
    width, height = _stated_size(image)
    if _size_to_draw(image) == photo.size:
        drawn = "in the photo's pixels"
    else:
        drawn = "on the photo stretched to that size"
    return (
        f"{image.name or 'the image'} is {width} x {height} by its features, "
        f"but the photo is {photo.width} x {photo.height}, another shape. "
        f"The boxes are drawn {drawn}. Check that it is the right photo, and the size in the file"
    )


def _regions_to_draw(image: ImageInput) -> tuple[np.ndarray, Scene | None]:
    """The boxes `[n, 4]` and the scene, as the model gets them."""
    if not len(image.regions.boxes):  # The model gets one blank region.
        return np.zeros((1, 4), np.float32), Scene(["no objects"])
    # A copy, since the user may change an explanation's arrays while the image is kept for more questions.
    regions = image.regions.repeated(1)
    return regions.boxes, regions.scenes.unpacked() if regions.scenes else None


def _size_to_draw(image: ImageInput) -> tuple[int, int]:
    """The width and height of the image in whose pixels the boxes are.

    A photo of the stated shape is a scaled copy of that image. If the photo has another shape and the boxes
    fit it, the stated size is taken to be wrong.
    """
    if not image.photo or _has_stated_shape(image, image.photo.size):
        return _stated_size(image)
    far_corners = image.regions.boxes[:, 2:]
    boxes_fit = (far_corners <= np.array(image.photo.size) + _OVERHANG_PIXELS).all()
    return image.photo.size if boxes_fit else _stated_size(image)


def _stated_size(image: ImageInput) -> tuple[int, int]:
    """The width and height that came with the regions."""
    width, height = image.regions.sizes[0].tolist()
    return width, height


def _has_stated_shape(image: ImageInput, photo_size: tuple[int, int]) -> bool:
    width, height = _stated_size(image)
    photo_width, photo_height = photo_size
    return math.isclose(width / height, photo_width / photo_height, rel_tol=_SHAPE_TOLERANCE)
