"""Make the weights of builtin:photos. It takes about a quarter of an hour on two cores."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from dcgcn_preprocess.cache.reader import Cache
from experiments.builtin_photos.lessons import CALIBRATION, build_lessons
from experiments.builtin_photos.parser import parser_weights
from experiments.builtin_photos.saving import new_run_config, save_run, untaught_model
from experiments.builtin_photos.teaching import lessons_of, teach


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.builtin_photos", description=__doc__)
    parser.add_argument("out", type=Path, help="the run's folder, such as dcgcn_pyg/runs/builtin/photos")
    parser.add_argument("--data", type=Path, required=True, help="the folder of vqa_coco and gqa_photos")
    parser.add_argument("--cache", type=Path, required=True, help="where to keep the lessons (0.5 GB)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    torch.set_flush_denormal(True)
    build_lessons(options.data, options.cache, options.seed)
    cache = Cache(options.cache)
    config = new_run_config(cache, options.seed)
    model = untaught_model(config, cache, parser_weights(options.seed))
    teach(model.train(), lessons_of(model, cache, "train", options.seed), options.seed)
    save_run(model, config, cache, lessons_of(model, cache, CALIBRATION, options.seed), options.out)


if __name__ == "__main__":
    main()
