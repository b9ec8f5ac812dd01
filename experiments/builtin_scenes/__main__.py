"""Make the weights of builtin:scenes. It takes about half an hour on two cores."""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from experiments.builtin_scenes.lexicon import read_lexicon
from experiments.builtin_scenes.saving import new_run_config, save_run, untaught_model
from experiments.builtin_scenes.teaching import taught_weights


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.builtin_scenes", description=__doc__)
    parser.add_argument("out", type=Path, help="the run's folder, such as dcgcn_pyg/runs/builtin/scenes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1, help="of the lessons, for a quick trial")
    options = parser.parse_args(arguments)

    config = new_run_config(options.seed)
    model = untaught_model(config, read_lexicon())
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        halves = [pool.submit(taught_weights, each, options.seed, options.share) for each in (True, False)]
        model.load_state_dict(halves[0].result() | halves[1].result())
    save_run(model, config, options.out)


if __name__ == "__main__":
    main()
