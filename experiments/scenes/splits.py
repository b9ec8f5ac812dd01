"""Balanced splits of questions over scenes of their own."""

import json
import re
import tomllib
from contextlib import suppress
from itertools import cycle, islice, product
from pathlib import Path
from random import Random
from typing import Any

from experiments.scenes.questions import Draw, Question, Unfit, kinds
from experiments.scenes.scene import Scene, random_scene
from experiments.scenes.vocabulary import Vocabulary, hold_out

QUESTIONS_PER_SCENE = 5
ATTEMPTS = 50_000
Row = dict[str, Any]


def read_wordings() -> dict[str, dict[str, list[str]]]:
    """By split, then by form."""
    files = (Path(__file__).with_name(name) for name in ("wordings.toml", "wordings_of_test.toml"))
    return {split: forms for file in files for split, forms in tomllib.loads(file.read_text()).items()}


def worded(question: Question, wording: str) -> str:
    chosen = re.sub(r"\[(.*?)]", lambda options: options[1].split("|")[question.option], wording)
    text = chosen.format(**question.slots)
    return text[0].upper() + text[1:]


def make_split(
    split: str, size: int, known: Vocabulary, new: Vocabulary, rng: Random
) -> tuple[list[Row], list[Row]]:
    """Its scenes and its questions."""
    wordings, training = read_wordings(), split == "train"
    sources = {"seen": wordings["train"]} | ({} if training else {"unseen": wordings[split]})
    turns = {
        kind: cycle(product(variants, (True, False), sources)) for kind, variants in kinds(training).items()
    }
    scenes = [random_scene(known, rng) for _ in range(max(100, size // QUESTIONS_PER_SCENE))]
    # Only `new_label` meets new labels. A scene has several, so that being new does not give the answer away.
    mixed = Vocabulary(
        known.names + 2 * new.names, known.attributes + new.attributes, known.relations + new.relations, {}
    )
    mixed_scenes = [] if training else [random_scene(mixed, rng) for _ in range(100)]
    ids: dict[Scene, str] = {}
    rows: dict[tuple[Scene, str], Row] = {}
    for kind in islice(cycle(turns), size):
        (variant, ask), yes, wording = next(turns[kind])
        for _ in range(ATTEMPTS):
            scene = rng.choice(mixed_scenes if kind == "new_label" else scenes)
            with suppress(Unfit):
                question = ask(Draw(scene, known, new, rng, yes))
                text = worded(question, rng.choice(sources[wording][question.form]))
                if (scene, text) not in rows:
                    break
        else:
            raise ValueError(
                f"The scene graphs have too few labels for `{kind}` questions. Give more graphs."
            )
        image_id = ids.setdefault(scene, f"{split}-{len(ids)}")
        fields = {"kind": kind, "variant": f"{kind}/{variant}", "wording": wording}
        rows[scene, text] = {"image_id": image_id, "question": text, "answer": question.answer, **fields}
    return [scene.record(image_id) for scene, image_id in ids.items()], list(rows.values())


def divide(vocabulary: Vocabulary, seed: int) -> tuple[Vocabulary, Vocabulary]:
    wordings = " ".join(text for texts in read_wordings()["train"].values() for text in texts)
    return hold_out(vocabulary, wordings, Random(seed))


def write_splits(vocabulary: Vocabulary, out: Path, seed: int, sizes: dict[str, int]) -> None:
    known, new = divide(vocabulary, seed)
    files: dict[str, list[Row]] = {"scenes": []}
    for split, size in sizes.items():
        # A generator for each split, so that val and test stay the same at any size of train.
        scenes, files[split] = make_split(split, size, known, new, Random(f"{seed} {split}"))
        files["scenes"] += scenes
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (out / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
