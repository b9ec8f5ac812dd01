"""Write synthetic scenes and questions in GQA's style, with the labels of real scene graphs.

Each question has the fields `kind`, `variant` and `wording`. Half of val and half of test are in wordings
that no other split has. The answers of the kind `new_label` are nowhere in train.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments.scenes.splits import write_splits
from experiments.scenes.vocabulary import read_vocabulary

HELD_OUT_QUESTIONS = 3_060  # 180 of each kind


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.scenes", description=__doc__)
    parser.add_argument("graphs", type=Path, help="a folder with GQA's *_sceneGraphs.json")
    parser.add_argument("out", type=Path, help="the folder for scenes.jsonl and {train,val,test}.jsonl")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--questions", type=int, default=40_000, help="in train (default: %(default)s)")
    options = parser.parse_args(arguments)
    if options.questions < 1:
        parser.error("--questions must be at least 1.")
    sizes = {"train": options.questions, "val": HELD_OUT_QUESTIONS, "test": HELD_OUT_QUESTIONS}
    try:
        write_splits(read_vocabulary(options.graphs), options.out, options.seed, sizes)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
