"""A cache of generated scene graphs, with an empty scene and one without relations."""

import json

from tests.generated_scenes import write_scene_graphs
from tests.preprocessing.commands import run

ODD = [{"image_id": "empty", "objects": []}, {"image_id": "lone", "objects": [{"name": "coffee cup"}]}]


def build_scene_cache(folder, scenes=10):
    files = write_scene_graphs(folder, {"train": scenes, "val": 3})
    asked = [
        {"image_id": scene["image_id"], "question": "What is the zebu on?", "answer": "desk"} for scene in ODD
    ]
    for path, rows in ((files.scenes, ODD), *((path, asked) for path in files.splits.values())):
        path.write_text(path.read_text() + "".join(json.dumps(row) + "\n" for row in rows))
    run(folder / "cache", "images", files.scenes)
    for split, path in files.splits.items():
        run(folder / "cache", "questions", path, "--split", split)
    return folder / "cache"
