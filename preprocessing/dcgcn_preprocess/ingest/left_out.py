"""What a command says about the files that it was given and did not read."""

from collections.abc import Sequence
from pathlib import Path

from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.readers.left_out import could_hold_images, counted_by_kind


def tell_left_out(files: Sequence[Path], job: Job) -> None:
    """Questions and notes beside the images are usual, and get no warning."""
    if texts := [file for file in files if not could_hold_images(file)]:
        job.note(f"left out files that are no images: {counted_by_kind(texts)}")
    if unknown := list(filter(could_hold_images, files)):
        remedy = "Save other pictures as PNG or JPEG, and name archives and tables by themselves"
        job.warn(f"left out files that are neither photos nor features: {counted_by_kind(unknown)}. {remedy}")
