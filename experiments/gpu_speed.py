"""The GPU's tests, the doctor's checks and the benchmarks, on generated data. `make gpu` runs it."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import torch

from dcgcn_preprocess.base.progress import Reporter
from dcgcn_pyg import doctor
from dcgcn_pyg.runs.folder import METRICS
from experiments import layer_speed
from experiments.boxes import Boxes, add_boxes_flag
from experiments.generated_cache import adaptive_counts, build_cache
from experiments.reporting import RESULTS, markdown_table, publish
from experiments.training_speed import answers_beside

IMAGES = 4_000
PLAIN, EAGER = "backend=scatter static_shapes=false", "static_shapes=false"
# Settings, and the batch size.
RUNS = (
    (PLAIN, 64),
    (EAGER, 64),
    ("", 64),
    ("", 256),
    ("", 1024),
    (f"model=guided_exact {EAGER}", 128),
    ("model=guided_exact", 128),
)
STEPS = 40  # of the largest batch, in an epoch


def second_epoch(cache: Path, *flags: str) -> dict[str, float]:
    """The metrics of the real command, whose first epoch pays for warming up."""
    run = Path(mkdtemp(dir=cache.parent)) / "run"
    arguments = "--cache", cache, "--out", run, "--preset", "paper", "--answers", answers_beside(cache)
    program = "from dcgcn_pyg.cli.train import main; main()"
    subprocess.run([sys.executable, "-c", program, *map(str, arguments), "--epochs=2", *flags], check=True)
    for checkpoint in run.glob("*.safetensors"):
        checkpoint.unlink()
    return json.loads((run / METRICS).read_text().splitlines()[-1])


def report(
    boxes: Boxes,
    device: torch.device,
    images: int,
    runs: tuple[tuple[str, int], ...],
    steps: int,
    *flags: str,
) -> list[str]:
    layer, rows = layer_speed.table(boxes, device, rounds=steps), []
    with TemporaryDirectory() as folder:
        cache = build_cache(
            Path(folder), boxes, adaptive_counts(images), steps * max(size for _, size in runs)
        )
        for settings, size in runs:
            pace = second_epoch(
                cache,
                f"--device={device.type}",
                *(f"--set={pair}" for pair in settings.split()),
                f"--set=batch_size={size}",
                *flags,
            )
            rows.append(
                [
                    settings or "the defaults",
                    size,
                    f"{pace['questions_per_second']:,.0f}",
                    f"{pace['data_wait_share']:.0%}",
                ]
            )
    return [
        f"The layer in float32, forward and backward, on graphs from {boxes.description}:",
        layer,
        "`dcgcn-train --preset paper` in its default precision, on synthetic features, 32 regions an image:",
        markdown_table(["settings", "batch", "questions a second", "waiting for data"], rows),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    boxes = Boxes(parser.parse_args().boxes)
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=line"], capture_output=True, text=True
    )
    with Reporter(True) as reporter:
        sections = [f"The tests:\n\n```\n{tests.stdout.strip()}\n```", doctor.report("cuda", reporter)]
    try:
        sections += report(boxes, torch.device("cuda"), IMAGES, RUNS, STEPS)
    finally:
        publish(RESULTS / "gpu_speed.md", "On a GPU", *sections)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
