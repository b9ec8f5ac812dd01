"""Time and memory of `guided` on a batch with one large scene, padded whole and in groups by size."""

import argparse
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from dcgcn_preprocess.cache.encoding import PackedImages, QuestionRecord
from dcgcn_preprocess.cache.scenes import encode_scene, pack_scenes
from dcgcn_preprocess.limits import MAX_REGIONS
from dcgcn_preprocess.records.scene import Scene
from dcgcn_pyg import Guided, Vocabulary, VQABatch
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.size_groups import scene_sizes
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import UNKNOWN
from dcgcn_pyg.models.base import build_model
from experiments.builtin_scenes.lexicon import read_lexicon
from experiments.builtin_scenes.saving import VOCABULARY, new_run_config, untaught_model
from experiments.measuring import in_turns, peak_tensor_bytes, threads
from experiments.reporting import RESULTS, markdown_table, publish

QUESTION = "what colour is the cup that is on the red table"
IMAGE_SIDE, BOX_SIDE = 1000, 50
RELATIONS_PER_OBJECT = 2
FEW_LABELS = 10
MOST_PADDED_BYTES = 2**32  # A batch that would need more is only run in groups.
QUESTIONS = {"false": 64, "true": 16}  # by `contextual`, which needs much more memory for a whole batch
CPU = torch.device("cpu")


class Shape(NamedTuple):
    objects: int
    kinds: int  # of names. There are as many kinds of attributes, and a tenth as many of relations.


SMALL = Shape(10, FEW_LABELS)
LARGE = [Shape(objects, kinds) for objects in (1000, MAX_REGIONS) for kinds in (FEW_LABELS, objects)]


def random_batch(shapes: list[Shape]) -> VQABatch:
    """One question about a scene of each shape."""
    random = np.random.default_rng(0)
    parts = []
    for objects, kinds in shapes:
        names = [f"cup{at % kinds}" for at in range(objects)]
        attributes = [[f"red{at % kinds}"] for at in range(objects)]
        ends = random.integers(objects, size=(2, RELATIONS_PER_OBJECT * objects))
        relations = [f"on{at % (kinds // 10)}" for at in range(ends.shape[1])]
        parts.append(memoryview(encode_scene(Scene(names, attributes, None, ends, relations))))
    counts = np.array([shape.objects for shape in shapes])
    corners = random.uniform(0, IMAGE_SIDE - BOX_SIDE, (counts.sum(), 2)).astype(np.float32)
    images = PackedImages(
        features=np.zeros((counts.sum(), 0), np.float32),
        boxes=np.hstack([corners, corners + BOX_SIDE]),
        counts=counts,
        sizes=np.full((len(shapes), 2), IMAGE_SIDE),
        edge_index=np.zeros((2, 0), np.int64),
        iou=np.zeros(0, np.float32),
        scenes=pack_scenes(parts, counts),
    )
    words = QUESTION.split()
    tree: dict[str, Any] = {"words": words, "heads": [-1] * len(words), "relations": ["dep"] * len(words)}
    records = [QuestionRecord(at, str(at), QUESTION, **tree) for at in range(len(shapes))]
    batcher = Batcher(
        QuestionTable.read(records, len(words)), VOCABULARY, image_graph="relations", pairs=True
    )
    return batcher.assemble(np.arange(len(shapes)), images)


def models() -> dict[str, Guided]:
    config = new_run_config(seed=0)
    vocabulary = Vocabulary([UNKNOWN, *QUESTION.split()], VOCABULARY.answers)
    plain = build_model(
        {**config.model, "contextual": False}, len(vocabulary.words), len(vocabulary.answers), 0
    )
    assert isinstance(plain, Guided)
    plain.use_vocabulary(vocabulary)
    return {"false": plain, "true": untaught_model(config, read_lexicon())}


def run(model: Guided, batch: VQABatch, trains: bool, is_whole: bool = False) -> None:
    model.train(trains)
    with torch.set_grad_enabled(trains):
        logits = model.forward(model.prepare_batch(batch)) if is_whole else model(batch)
    if trains:
        logits[:, 0].sum().backward()
        model.zero_grad()


def side_by_side(model: Guided, shapes: list[Shape], trains: bool, rounds: int) -> list[str]:
    batch = random_batch(shapes)
    works = {
        "small": partial(run, model, random_batch([SMALL] * len(shapes)), trains),
        "grouped": partial(run, model, batch, trains),
    }
    largest = (each.max() for each in scene_sizes(batch))
    if len(shapes) * model.scene_bytes(*largest) <= MOST_PADDED_BYTES:
        works["whole"] = partial(run, model, batch, trains, is_whole=True)
    for name in ("small", "grouped"):  # The model encodes new labels once, and then remembers them.
        works[name]()
    megabytes = {name: peak_tensor_bytes(work, CPU) / 2**20 for name, work in works.items()}
    seconds = in_turns(works, rounds, warm_ups=0, cpu_time=True)
    times = {name: f"{np.median(each / seconds['small']):,.1f}" for name, each in seconds.items()}
    return [
        times.get("whole", "not run"),
        times["grouped"],
        f"{megabytes['whole']:,.0f}" if "whole" in works else "not run",
        f"{megabytes['grouped']:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rows = []
    with threads(1):
        for contextual, model in models().items():
            for large in LARGE:
                shapes = [large, *[SMALL] * (QUESTIONS[contextual] - 1)]
                for work, trains in (("training", True), ("answering", False)):
                    measured = side_by_side(model, shapes, trains, args.rounds)
                    rows.append([contextual, f"{large.objects:,}", f"{large.kinds:,}", work, *measured])
    header = [
        "contextual",
        "objects",
        "names",
        "work",
        "time, whole",
        "time, grouped",
        "MB, whole",
        "MB, grouped",
    ]
    publish(
        RESULTS / "scene_sizes.md",
        "One large scene in a batch",
        f"Untrained `guided` takes {QUESTIONS['false']} questions, or {QUESTIONS['true']} if contextual. One "
        f"is about a large synthetic scene, and the others about scenes of {SMALL.objects} objects. A scene "
        f"has {RELATIONS_PER_OBJECT} relations for each object. It has as many distinct attributes as names, "
        "and a tenth as many distinct relations. Training is a forward and a backward pass. A time is a "
        f"multiple of that for a batch of small scenes alone: the median of {args.rounds} rounds, taken in "
        "turns on one thread, in CPU time. Memory is the peak of torch's tensors. A batch is not run whole "
        f"if the model's `scene_bytes` puts it over {MOST_PADDED_BYTES // 2**30} GB.",
        markdown_table(header, rows),
    )


if __name__ == "__main__":
    main()
