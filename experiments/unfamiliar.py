"""How many images a run calls unfamiliar: of its own test split, and of other data sets.

python -m experiments.unfamiliar CACHE[:VAL_SPLIT]:TEST_SPLIT ...

It needs only the caches: what a run keeps for this does not depend on its weights. Test questions that have a
field `modality`, as SLAKE's do, are counted for each of its values.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.runs.inputs import Inputs
from experiments.reporting import RESULTS, markdown_table, publish

FEW_IMAGES = 30


class DataSet:
    def __init__(self, spec: str) -> None:
        folder, *val, test = spec.split(":")
        cache = Cache(folder)
        self.name, self.images = Path(folder).name, cache.features("default")
        self.train, self.val = list(cache.split("train")), list(cache.split(val[0])) if val else []
        self.test_ids: dict[str, set[str]] = defaultdict(set)  # by the column's name
        for question in cache.split(test):
            modality = (question.extra_fields or {}).get("modality")
            self.test_ids[f"{self.name}, {modality}" if modality else self.name].add(question.image_id)

    def inputs(self, images: int | None) -> tuple[int, Inputs]:
        """As a run would keep them, of every training image or of a few without validation."""
        ids = list(dict.fromkeys(question.image_id for question in self.train))
        kept = set(ids[:: len(ids) // images][:images] if images else ids)
        train = QuestionTable.read([q for q in self.train if q.image_id in kept], MAX_QUESTION_WORDS, ())
        val = QuestionTable.read(self.val, MAX_QUESTION_WORDS, ()) if self.val and not images else None
        return len(kept), Inputs.of(self.images, train, val)

    def titles(self) -> list[str]:
        return [f"{name} ({len(ids)})" for name, ids in self.test_ids.items()]

    def flagged_by(self, inputs: Inputs) -> list[str]:
        shares = []
        for ids in self.test_ids.values():
            count = sum(bool(inputs.is_unfamiliar(self.images.read([id]).features)) for id in ids)
            shares.append(f"{count / len(ids):.1%}")
        return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=DataSet, metavar="CACHE[:VAL_SPLIT]:TEST_SPLIT")
    sets = parser.parse_args().sets
    rows = [
        (own.name, count, *(share for each in sets for share in each.flagged_by(inputs)))
        for images in (None, FEW_IMAGES)
        for own in sets
        for count, inputs in [own.inputs(images)]
    ]
    header = "Trained on", "Training images", *(title for each in sets for title in each.titles())
    publish(
        RESULTS / "unfamiliar.md",
        "Unfamiliar images",
        "The share of each set's test images that `is_unfamiliar` flags, with the default extractor. "
        "The number of test images is in brackets. The method was chosen on other images than these.",
        markdown_table(header, rows),
        "Command: `python -m experiments.unfamiliar "
        "caches/slake:validate:test caches/daquar:test caches/gqa:val`.",
    )


if __name__ == "__main__":
    main()
