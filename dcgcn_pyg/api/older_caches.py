"""Adds to an older cache what a run's model needs. All that the cache had stays as it is."""

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_preprocess.cache.writer import writing
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.grounding import ground_questions
from dcgcn_pyg.runs.folder import Run


def add_missing_answers(run: Run, images: FeatureSet, device: str, reporter: Reporter) -> None:
    """Under `torchrun`, call it within `World.on_main`."""
    if not run.lacks_answers(images):
        return
    reporter.note(f"adding the joint encoder's own answers to {images.folder}, which an earlier version made")
    try:
        with (
            writing(images.folder) as writer,
            Job(replace=False, skip_bad=False, verbose=reporter.verbose) as job,
        ):
            ground_questions(writer, device, job)
    except InputError as error:
        problem = f"lacks the joint encoder's own answers, and they cannot be added: {error.problem}"
        remedy = (
            f"{error.remedy} Or use a copy of the cache, or train with --model grounded, which needs none."
        )
        raise InputError(images.folder, problem, remedy) from error
