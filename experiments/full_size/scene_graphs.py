"""Time and memory of preprocessing generated scene graphs and questions at the size of GQA."""

import argparse
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rich.filesize import decimal

from experiments.full_size.generated import made_up_words
from experiments.full_size.processes import in_sequence, measure
from experiments.reporting import RESULTS, markdown_table, publish

GRAPHS, QUESTIONS = 75_000, 1_000_000
OBJECTS, RELATIONS_AN_OBJECT = 17, 3
# Of 5 to 13 words. GQA's have 8.8 on average.
TEMPLATES = (
    "What color is the {}?",
    "Is the {} to the left of the {}?",
    "What kind of {} is on the {} {}?",
    "Are there any {} or {} in the picture?",
    "Do you see a {} to the right of the {} that is {}?",
)
Records = Iterator[tuple[str, dict[str, Any]]]


def graphs(count: int, words: list[str]) -> Records:
    random = np.random.default_rng(0)
    for image in range(count):
        ids = [str(100 * image + number) for number in range(random.integers(2 * OBJECTS + 1))]
        objects = {}
        for id, (name, attribute, relation, *box) in zip(
            ids, random.integers(1, 300, (len(ids), 7)).tolist(), strict=True
        ):
            others = random.integers(len(ids), size=RELATIONS_AN_OBJECT)
            relations = [{"object": ids[other], "name": f"to the {words[relation]} of"} for other in others]
            labels = {"name": words[name], "attributes": [words[attribute]], "relations": relations}
            objects[id] = labels | dict(zip("xywh", box, strict=True))
        yield str(image), {"width": 640, "height": 480, "objects": objects}


def questions(count: int, images: int, words: list[str]) -> Records:
    """Every field of GQA's records, at about its real size."""
    for number, ranks in enumerate(np.random.default_rng(0).integers(1_700, size=(count, 3))):
        names, id = [words[rank] for rank in ranks], f"{number:08d}"
        steps = [
            {"operation": "relate", "dependencies": [0], "argument": f"{name},to the left of,s (1234567)"}
            for name in names
        ]
        record = {
            "question": TEMPLATES[number % len(TEMPLATES)].format(*names),
            "imageId": str(number * images // count),
            "answer": names[0],
            "fullAnswer": "The {} is to the left of the {}.".format(*names),
            "isBalanced": True,
            "entailed": [f"{number + offset:08d}" for offset in range(1, 6)],
            "equivalent": [id],
            "groups": {"global": "furniture", "local": "15-{}_{}".format(*names)},
            "annotations": {
                "answer": {"0": "1234567"},
                "question": {"3": "1234567"},
                "fullAnswer": {"1": "1234567"},
            },
            "types": {"detailed": "categoryRelS", "semantic": "rel", "structural": "query"},
            "semantic": steps,
            "semanticStr": "->".join(f"relate: {first},{second} [0]" for first, second in pairwise(names)),
        }
        yield id, record


def write_keyed(path: Path, records: Records) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(
            f'{"," if at else "{"}"{key}": {json.dumps(value)}' for at, (key, value) in enumerate(records)
        )
        file.write("}")
    return path


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1.0, help="of GQA's size (default: 1)")
    parser.add_argument("--out", type=Path, default=RESULTS / "gqa_size.md")
    args = parser.parse_args(argv)
    images, asked = (max(1, round(count * args.fraction)) for count in (GRAPHS, QUESTIONS))
    words, rows, costs = made_up_words(), [], []
    distinct = len({record["question"] for _, record in questions(asked, images, words)})
    with TemporaryDirectory() as name:
        folder = Path(name)
        for count, command, file, records, flags in (
            (images, "images", "train_sceneGraphs.json", graphs(images, words), []),
            (
                asked,
                "questions",
                "train_balanced_questions.json",
                questions(asked, images, words),
                ["--split=train"],
            ),
        ):
            path, program = (
                write_keyed(folder / file, records),
                [sys.executable, "-m", "dcgcn_pyg.cli.preprocess"],
            )
            costs.append(
                measure([*program, command, path, *flags, "--cache", folder / "cache"], folder / "log")
            )
            rows.append([f"`{command}`", f"{count:,}", decimal(path.stat().st_size)])
    table = [
        [*row, f"{cost.seconds:.0f}", f"{cost.cpu_seconds:.0f}", decimal(cost.peak_bytes)]
        for row, cost in zip([*rows, ["both", "", ""]], [*costs, in_sequence(costs)], strict=True)
    ]
    publish(
        args.out,
        "At the size of GQA",
        "Written by `python -m experiments.full_size.scene_graphs`. The data is random, in GQA's layouts, "
        f"with {OBJECTS} objects and {OBJECTS * RELATIONS_AN_OBJECT} relations a graph on average, and "
        f"{distinct:,} distinct question texts. Memory is the peak of anonymous and shared memory over a "
        "command's processes.",
        markdown_table(["command", "records", "file", "seconds", "CPU seconds", "memory"], table),
    )


if __name__ == "__main__":
    main()
