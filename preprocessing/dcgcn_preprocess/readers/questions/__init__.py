"""Questions. A format is a function that recognises a source, and one that reads it."""

from dataclasses import dataclass
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import archive_members, is_archive, only_file
from dcgcn_preprocess.readers.questions import (
    clevr,
    cocoqa,
    csv_rows,
    daquar,
    gqa,
    json_records,
    visual_genome,
)
from dcgcn_preprocess.readers.questions.annotations import join_annotations
from dcgcn_preprocess.readers.questions.source import Rows, Source

VISUAL_GENOME, GQA = "visual-genome", "gqa"
# The first to recognise a file reads it.
FORMATS = {
    "coco-qa": (cocoqa.recognises, cocoqa.read),
    "clevr": (clevr.recognises, clevr.read),
    GQA: (gqa.recognises, gqa.read),
    "json-lines": (json_records.is_json_lines, json_records.read_json_lines),
    VISUAL_GENOME: (visual_genome.recognises, visual_genome.read),
    "vqa": (json_records.is_vqa, json_records.read_vqa),
    "vqa-cp": (json_records.is_vqa_cp, json_records.read_list),
    "json": (json_records.is_list, json_records.read_list),
    "csv": (csv_rows.recognises, csv_rows.read),
    "daquar": (daquar.recognises, daquar.read),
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
    name = next((name for name, (recognises, _) in FORMATS.items() if recognises(source)), None)
    if name is None:
        raise InputError(
            source.path,
            "is in no known format of questions",
            "A CSV file needs a header with the columns image_id and question; JSON must start with [ or { "
            "and have those keys. The files of VQA, GQA, CLEVR and others are read as published.",
        )
    if name != VISUAL_GENOME and (image_data or genome_photos):
        problem = "is not Visual Genome's question_answers.json"
        raise InputError(source.path, problem, "Leave out --image-data and --genome-photos.")
    questions = FORMATS[name][1](source)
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
