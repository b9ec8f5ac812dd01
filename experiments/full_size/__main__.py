"""Time, memory and disk on generated data of the size of VQA v2, and of a tenth of it. Linux only.

python -m experiments.full_size SCRATCH
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rich.filesize import decimal

from experiments.full_size.generated import REGIONS, VQA_V2, WIDTH, Shape, encoded_rows
from experiments.full_size.processes import SAMPLE_SECONDS, Cost
from experiments.full_size.stages import (
    BATCH_SIZE,
    DECODERS,
    NARROW_WIDTH,
    SHARD_IMAGES,
    Footprint,
    Ingestion,
    Training,
    Workbench,
)
from experiments.reporting import RESULTS, markdown_table, publish

REGION_COUNTS = {"10": [10], "36": [36], "100": [100], "10 to 100": list(range(10, 101))}
FOOTPRINT_IMAGES = 500
CACHE_BYTES_AN_IMAGE = 160_000
TSV_BYTES_AN_IMAGE = 400_000
SPARE_BYTES = 10**9


class Outcome(NamedTuple):
    shape: Shape
    ingestion: Ingestion
    narrow: Cost
    questions: Cost
    annotation_bytes: int
    footprint: Footprint
    training: Training


def run_stages(folder: Path, shape: Shape, steps: int) -> Outcome:
    def announce(stage: str) -> None:
        print(f"{shape.images:,} images, {shape.questions:,} questions: {stage}", file=sys.stderr)

    with Workbench(folder) as bench:
        announce("narrow features")
        narrow = bench.add_images(range(shape.images), encoded_rows([REGIONS], NARROW_WIDTH))
    with Workbench(folder) as bench:
        announce("features")
        ingestion = bench.add_images_beside_baselines(shape.images)
        announce("questions")
        questions, annotation_bytes = bench.add_questions(shape)
        announce("training")
        training = bench.train(max(1, min(steps, shape.questions // BATCH_SIZE // 2)))
        return Outcome(shape, ingestion, narrow, questions, annotation_bytes, bench.footprint(), training)


def footprint_rows(folder: Path) -> Iterator[list[str]]:
    for name, counts in REGION_COUNTS.items():
        with Workbench(folder) as bench:
            bench.add_images(range(FOOTPRINT_IMAGES), encoded_rows(counts))
            footprint = bench.footprint()
        yield [name, f"{footprint.overlapping:.0%}", f"{footprint.over_features:.3f}x"]


def report(folder: Path, fraction: float, steps: int) -> Iterator[str]:
    small, large = outcomes = [run_stages(folder, VQA_V2.scaled(fraction / part), steps) for part in (10, 1)]
    sizes = [f"{100 * fraction / part:g}%" for part in (10, 1)]

    def table(first_column: str, rows: dict[str, Callable[[Outcome], object]]) -> str:
        lines = ([name, *map(cell, outcomes)] for name, cell in rows.items())
        return markdown_table([first_column, *sizes], lines)

    yield (
        f"Written by `python -m experiments.full_size SCRATCH --fraction {fraction:g}`. The data is random, "
        "with the counts and file layouts of VQA v2 and its bottom-up features; its questions are made-up "
        "words in English templates."
    )
    yield table(
        "Share of VQA v2",
        {
            f"Images of {REGIONS} x {WIDTH:,}": lambda run: f"{run.shape.images:,}",
            "TSV": lambda run: decimal(run.ingestion.tsv_bytes),
            "Shards": lambda run: run.ingestion.shards,
            "Questions": lambda run: f"{run.shape.questions:,}",
            "Distinct texts": lambda run: f"{run.shape.distinct_texts:,}",
            "File of annotations": lambda run: decimal(run.annotation_bytes),
            "Cache, questions included": lambda run: decimal(run.footprint.bytes),
            "Cache over its float16 features": lambda run: f"{run.footprint.over_features:.3f}x",
        },
    )

    yield "## Time"
    yield (
        "Seconds on the clock, start-up included, with CPU seconds in brackets. Linear growth is 10x. "
        "Each shard is one file with new ids. Both baselines read it, and then a command of its own adds "
        "it to the one cache, all from the page cache where memory allows. What one command spends on "
        f"keeping track of every image shows in a single file of features {NARROW_WIDTH} wide."
    )
    commands: dict[str, Callable[[Outcome], Cost]] = {
        "`images`, shard by shard": lambda run: run.ingestion.cost,
        "`images`, one narrow file": lambda run: run.narrow,
        "`questions` with annotations": lambda run: run.questions,
    }
    timed = {name: (cost(small), cost(large)) for name, cost in commands.items()} | {
        f"Only reading, and `{name}`": (small.ingestion.baselines[name], large.ingestion.baselines[name])
        for name in DECODERS
    }
    yield markdown_table(
        ["Command", *sizes, "Growth"],
        ([name, *map(_seconds, costs), _ratio(costs[1], costs[0])] for name, costs in timed.items()),
    )
    yield "`base64` is Python's own decoder. `pybase64` is the vectorised one that ingestion uses."
    yield markdown_table(
        ["Ingestion over", *sizes],
        (
            [
                f"Reading and `{name}`",
                *(_ratio(run.ingestion.cost, run.ingestion.baselines[name]) for run in outcomes),
            ]
            for name in DECODERS
        ),
    )

    yield "## Memory"
    yield (
        f"Peak anonymous and shared memory over a command's processes, sampled every {SAMPLE_SECONDS} s. "
        "Pages mapped from files, such as the cache's, are left out: the system takes them back at will."
    )
    commands["`dcgcn-train --preset small`, one loader worker"] = lambda run: run.training.cost
    yield markdown_table(
        ["Command", *sizes],
        ([name, *(decimal(cost(run).peak_bytes) for run in outcomes)] for name, cost in commands.items()),
    )

    yield "## Starting to train"
    yield "The cache is first dropped from the page cache. The steps are read off the progress bar."
    yield table(
        "`dcgcn-train --preset small`",
        {
            "Seconds from launch to the end of the first step": lambda run: (
                f"{run.training.seconds_to_first_step:.1f}"
            ),
            "Steps before SIGTERM": lambda run: run.training.steps,
        },
    )

    yield "## Size by regions an image"
    yield f"Over {FOOTPRINT_IMAGES} images each."
    yield markdown_table(
        ["Regions", "Pairs that overlap", "Cache over its float16 features"], footprint_rows(folder)
    )


def _seconds(cost: Cost) -> str:
    return f"{cost.seconds:.1f} ({cost.cpu_seconds:.1f})"


def _ratio(cost: Cost, other: Cost) -> str:
    return f"{cost.seconds / other.seconds:.2f}x ({cost.cpu_seconds / other.cpu_seconds:.2f}x)"


def main() -> None:
    command = argparse.ArgumentParser("python -m experiments.full_size", description=__doc__)
    command.add_argument("scratch", type=Path, help="a folder to work in, which is left as it was")
    command.add_argument("--fraction", type=float, default=1.0, help="of VQA v2, for the larger size")
    command.add_argument("--steps", type=int, default=200, help="of training, at each size")
    command.add_argument("--out", type=Path, default=RESULTS / "full_size.md")
    arguments = command.parse_args()
    if not 0.01 <= arguments.fraction <= 1:
        command.error("--fraction must be from 0.01 to 1")

    arguments.scratch.mkdir(parents=True, exist_ok=True)
    images, free = VQA_V2.scaled(arguments.fraction).images, shutil.disk_usage(arguments.scratch).free
    needed = images * CACHE_BYTES_AN_IMAGE + min(images, SHARD_IMAGES) * TSV_BYTES_AN_IMAGE + SPARE_BYTES
    if free < needed:
        command.error(f"{arguments.scratch} has {decimal(free)} free, of {decimal(needed)}: lower --fraction")
    with TemporaryDirectory(dir=arguments.scratch) as folder:
        sections = list(report(Path(folder) / "bench", arguments.fraction, arguments.steps))
    publish(arguments.out, "At the size of VQA v2", *sections)


if __name__ == "__main__":
    main()
