"""The page's example: a picture that is drawn here, its scene graph, and questions to try."""

import json
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from dcgcn_preprocess.records.scene import Scene

Box = tuple[int, int, int, int]

SIZE = 640, 480
QUESTIONS = ("What color is the house?", "How many houses are there?", "Is the ball left of the house?")
# For any image. The page offers those whose words the run knows.
_GENERAL_QUESTIONS = (
    "What is in the picture?",
    "How many objects are there?",
    "Is there a person?",
    "What modality is used to take this image?",
    "What is this?",
    "What is it?",
)
_SMOOTHING = 3  # Pillow draws jagged edges, so the picture is drawn this many times as large, and reduced.


class _Thing(NamedTuple):
    name: str
    colour: str
    box: Box


_THINGS = (
    _Thing("grass", "green", (0, 330, 640, 480)),
    _Thing("sun", "yellow", (40, 30, 130, 120)),
    _Thing("house", "red", (150, 130, 380, 390)),
    _Thing("tree", "green", (395, 160, 505, 380)),
    _Thing("tree", "green", (525, 190, 625, 390)),
    _Thing("ball", "blue", (50, 380, 115, 445)),
)
_RELATIONS = [[2, "on", 0], [3, "on", 0], [4, "on", 0], [5, "on", 0]]


def write_scene(path: Path) -> None:
    objects = [{"name": name, "attributes": [colour], "box": box} for name, colour, box in _THINGS]
    width, height = SIZE
    scene = {"width": width, "height": height, "objects": objects, "relations": _RELATIONS}
    path.write_text(json.dumps({"image_id": path.stem, **scene}), encoding="utf-8")


def write_picture(path: Path) -> None:
    picture = Image.new("RGB", (SIZE[0] * _SMOOTHING, SIZE[1] * _SMOOTHING), "#bfe3fa")
    for thing in _THINGS:
        _draw(ImageDraw.Draw(picture), thing)
    picture.reduce(_SMOOTHING).save(path)


def general_questions(scene: Scene | None) -> list[str]:
    """A scene's own names make better questions than any that fit every image."""
    names = list(dict.fromkeys(filter(None, scene.names))) if scene else []
    if len(names) < 2:
        return list(_GENERAL_QUESTIONS)
    first, last = names[0], names[-1]
    return [f"What is left of the {last}?", f"Is the {last} above the {first}?", *_GENERAL_QUESTIONS[1:]]


def _draw(canvas: ImageDraw.ImageDraw, thing: _Thing) -> None:
    left, top, right, bottom = (side * _SMOOTHING for side in thing.box)

    def at(*points: tuple[float, float]) -> list[tuple[float, float]]:
        """From fractions of the thing's box to pixels."""
        return [(left + x * (right - left), top + y * (bottom - top)) for x, y in points]

    whole = at((0, 0), (1, 1))
    if thing.name == "grass":
        canvas.rectangle(whole, "#7cc55b")
    elif thing.name == "sun":
        canvas.ellipse(whole, "#ffd92e")
    elif thing.name == "ball":
        canvas.ellipse(whole, "#1f5fd6")
        canvas.ellipse(at((0.2, 0.18), (0.42, 0.38)), "#9dbdf5")
    elif thing.name == "tree":
        canvas.rectangle(at((0.41, 0.5), (0.59, 1)), "#7a4e28")
        canvas.ellipse(at((0.15, 0), (0.85, 0.4)), "#26803a")
        canvas.ellipse(at((0, 0.2), (1, 0.66)), "#26803a")
    else:
        canvas.rectangle(at((0.08, 0.38), (0.92, 1)), "#d3342b")
        canvas.polygon(at((0, 0.38), (0.5, 0), (1, 0.38)), "#57403a")
        canvas.rectangle(at((0.41, 0.68), (0.59, 1)), "#57403a")
        for start in (0.16, 0.66):
            canvas.rectangle(at((start, 0.5), (start + 0.18, 0.68)), "#dff1fc", "white", 3 * _SMOOTHING)
