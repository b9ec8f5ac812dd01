"""Questions. A format is a module with `recognises(source)` and `read(source)`."""

from dataclasses import dataclass
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import archive_members, is_archive, only_file
from dcgcn_preprocess.readers.questions import (
    cocoqa,
    daquar,
    json_lines,
    json_list,
    table,
    visual_genome,
    vqa,
    vqa_cp,
)
from dcgcn_preprocess.readers.questions.annotations import join_annotations
from dcgcn_preprocess.readers.questions.source import Rows, Source

VISUAL_GENOME = "visual-genome"
# The first to recognise a file reads it.
FORMATS = {
    "coco-qa": cocoqa,
    "json-lines": json_lines,
    VISUAL_GENOME: visual_genome,
    "vqa": vqa,
    "vqa-cp": vqa_cp,
    "json": json_list,
    "csv": table,
    "daquar": daquar,
}


@dataclass(frozen=True)
class QuestionFile:
    format: str
    questions: Rows  # a bad row is yielded; a bad file raises
    notes: list[str]  # for the user, complete once `questions` is exhausted


def read_questions(
    path: Path,
    *,
    annotations: Path | None = None,
    image_data: Path | None = None,
    genome_photos: bool = False,
) -> QuestionFile:
    notes: list[str] = []
    source = Source(_choose_file(path, notes), annotations, image_data, genome_photos, notes)
    name = next((name for name, module in FORMATS.items() if module.recognises(source)), None)
    if name is None:
        raise InputError(
            source.path,
            "is in no known format of questions",
            "A CSV file needs a header with the columns image_id and question; JSON must start with [ or { "
            "and have those keys. VQA, VQA-CP, Visual Genome, COCO-QA and DAQUAR are read as published.",
        )
    if name != VISUAL_GENOME and (image_data or genome_photos):
        problem = "is not Visual Genome's question_answers.json"
        raise InputError(source.path, problem, "Leave out --image-data and --genome-photos.")
    questions = FORMATS[name].read(source)
    if annotations:
        questions = join_annotations(questions, annotations, notes)
    return QuestionFile(name, _refuse_none(questions, source.path, notes), notes)


def _choose_file(path: Path, notes: list[str]) -> Path:
    """VQA's archives also hold multiple-choice and test-dev files, whose questions the main file repeats."""
    members = archive_members(path) if is_archive(path) else []
    main = [
        member
        for member in members
        if member.name == "questions.txt" or ("OpenEnded" in member.name and "test-dev" not in member.name)
    ]
    if len(main) != 1:
        return only_file(path)
    if len(members) > 1 and main[0].suffix == ".json":
        notes.append(f"Read {main[0].name}. For another file in the archive, name it as {path}/NAME.")
    return main[0]


def _refuse_none(questions: Rows, path: Path, notes: list[str]) -> Rows:
    first = next(questions, None)
    if first is None:
        raise InputError(path, "holds no questions", " ".join([*notes, "Check that it is the right file."]))
    yield first
    yield from questions
