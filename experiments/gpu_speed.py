"""The layer and `paper` on a GPU, on generated data, with no download. `make gpu` runs it after the tests."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from experiments import layer_speed
from experiments.boxes import Boxes, add_boxes_flag
from experiments.generated_cache import adaptive_counts, build_cache
from experiments.reporting import RESULTS, markdown_table, publish
from experiments.training_speed import train

IMAGES = 4_000
RUNS = (("auto", 64), ("auto", 256), ("auto", 1024), ("fused", 256), ("fused", 1024))  # back end, batch size
STEPS = 40  # of the largest batch, in an epoch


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
        for backend, size in runs:
            pace = train(
                cache,
                f"--device={device.type}",
                f"--set=backend={backend}",
                f"--set=batch_size={size}",
                *flags,
            )
            rows.append([backend, size, f"{pace.questions_per_second:,.0f}", f"{pace.data_wait_share:.0%}"])
    return [
        f"The layer in float32, forward and backward, on graphs from {boxes.description}:",
        layer,
        "`dcgcn-train --preset paper` in its default precision, on synthetic features, 32 regions an image:",
        markdown_table(["back end", "batch", "questions a second", "waiting for data"], rows),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    boxes = Boxes(parser.parse_args().boxes)
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    publish(RESULTS / "gpu_speed.md", "On a GPU", *report(boxes, torch.device("cuda"), IMAGES, RUNS, STEPS))


if __name__ == "__main__":
    main()
