"""Following a page of the manual as a reader would, on tiny data and with tiny networks.

`bash` and `python` blocks are run, in order. A block with `title="NAME"`, or a first line `# NAME.py`,
is saved as that file. `sh` and `py` blocks need what a test lacks, such as a download, and are only parsed.
"""

import json
import re
import shlex
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dcgcn_preprocess.encoders.pretrained import REVISIONS, Pretrained
from dcgcn_pyg import add_questions
from dcgcn_pyg.data import encoders
from tests.commands import call
from tests.generated_scenes import write_scene_graphs
from tests.tiny_corpus import IMAGES, questions

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = {
    "dcgcn-preprocess": "preprocess",
    "dcgcn-train": "train",
    "dcgcn-eval": "evaluate",
    "dcgcn-ask": "ask",
    "dcgcn-serve": "serve",
}
PHOTOS = ["kitchen.jpg", "garden.jpg", *(f"{number}.jpg" for number in range(8))]


class Block(NamedTuple):
    language: str
    file: str | None
    text: str


def blocks_of(page):
    found = re.findall(r"^```(\w*)(.*?)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.M)
    for language, options, text in found:
        file = re.search(r'title="(.*?)"', options) or re.match(r"# (\w+\.py)\n", text)
        yield Block(language, file and file[1], text)


def commands_in(text):
    """Our commands, each as its module and its arguments. Other programs are passed over."""
    for line in text.replace("\\\n", " ").splitlines():
        line = re.sub(r".*-m dcgcn_pyg\.cli\.(preprocess|train)\b", r"dcgcn-\1", line)
        if line.lstrip().startswith(tuple(COMMANDS)):
            name, *arguments = shlex.split(re.sub(r" > \S+", "", line), comments=True)
            yield import_module(f"dcgcn_pyg.cli.{COMMANDS[name]}"), arguments


def follow(page):
    """In the working folder."""
    names = {}
    for block in blocks_of(page):
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            exec(block.text, names)
        for module, arguments in commands_in(block.text) if block.language == "bash" else ():
            if module.NAME != "dcgcn-serve":  # It never ends.
                outcome = call(module.main, arguments)
                assert outcome.status == 0, f"{module.NAME} {shlex.join(arguments)}\n{outcome.messages}"


def stand_in_for_the_hub(monkeypatch, tiny_encoders, keep=None):
    """Tiny encoders take the place of all but the one that is named by `keep`."""
    kinds = {"siglip": "vit", "owlvit": "owlvit", "blip": "blip", "MiniLM": "bert", "mpnet": "bert"}
    folders = {name: str(tiny_encoders / kinds[key]) for name in REVISIONS for key in kinds if key in name}
    folders.pop(keep, None)
    fetch = Pretrained.fetch

    def fetch_tiny(self, load, name, **options):
        self.pin(name)
        return fetch(Pretrained(), load, folders.get(name, name), **options)

    monkeypatch.setattr(Pretrained, "fetch", fetch_tiny)
    monkeypatch.setattr(encoders, "_detector", cache(encoders._detector.__wrapped__))  # It is kept by name.


def write_inputs(folder):
    """Photos, scenes, and questions about each."""
    (folder / "photos").mkdir(parents=True)
    for number, name in enumerate(PHOTOS):
        Image.new("RGB", (64, 48), (25 * number, 0, 200 * (number % 2))).save(folder / "photos" / name)
    Image.new("RGB", (64, 48), "red").save(folder / "kitchen.jpg")
    asked = ["What is on the table?", "What color is the shirt?", "Is the lamp left of the sofa?"]
    rows = [
        f"{name},{text},{('yes', 'red')[at % 2]},{at // 2}"
        for at, name in enumerate(PHOTOS)
        for text in asked
    ]
    for name in ("questions.csv", "new.csv"):
        (folder / name).write_text("\n".join(["image,question,answer,patient", *rows]))
    write_scene_graphs(folder, {"train": 6, "val": 2, "test": 2})


def add_splits(cache):
    """`all` and `test`, with a field `patient`, beside the tiny corpus's `train` and `val`."""
    rows = [
        {"image_id": asked.image_id, "question": asked.text, "answer": asked.answers[0]}
        | {"patient": asked.image_id // 2, "answer_type": asked.answer_type}
        for name in IMAGES
        for asked in questions(name)
    ]
    add_questions(cache, rows, "all")
    add_questions(cache, [row for row in rows if row["image_id"] in IMAGES["val"]], "test")


def write_features(run):
    width = json.loads((run / "run.json").read_text())["features"]["width"]
    np.savez("kitchen.npz", features=np.eye(2, width), boxes=[[0, 0, 6, 6], [7, 4, 9, 9]], width=9, height=9)
