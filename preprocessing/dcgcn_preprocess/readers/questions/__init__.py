"""Questions. A format recognises a file and yields its plain records. `rows` makes them questions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_QUESTIONS
from dcgcn_preprocess.readers.files import archive_members, only_file
from dcgcn_preprocess.readers.json_files import refuse_text_before_json
from dcgcn_preprocess.readers.questions import derived, json_records, line_files, tables
from dcgcn_preprocess.readers.questions.annotations import join_annotations
from dcgcn_preprocess.readers.questions.rows import questions_from, with_images_named
from dcgcn_preprocess.readers.questions.source import Finder, ReadOptions, Records, Rows, Source, Where
from dcgcn_preprocess.records import GQA, VQA, Question, metric_of_format
from dcgcn_preprocess.records.metrics import RANGED_UNITS, as_range

VISUAL_GENOME, PYTHON = "visual-genome", "python"
# The first to recognise a file reads it.
FORMATS: dict[str, tuple[Callable[[Source], object], Callable[[Source], Records]]] = {
    "coco-qa": (line_files.is_cocoqa, line_files.cocoqa_records),
    "parquet": (tables.is_parquet, tables.parquet_records),
    "xlsx": (tables.is_workbook, tables.workbook_records),
    "clevr": (derived.is_clevr, derived.clevr_records),
    "json-lines": (json_records.is_json_lines, json_records.line_records),
    GQA: (derived.is_gqa, derived.gqa_records),
    VISUAL_GENOME: (derived.is_genome, derived.genome_records),
    "vqa": (json_records.is_vqa, json_records.document_records),
    "vqa-cp": (json_records.is_vqa_cp, json_records.document_records),
    "json": (json_records.is_json, json_records.document_records),
    "daquar": (line_files.is_daquar, line_files.daquar_records),
    "csv": (tables.is_csv, tables.csv_records),
}


@dataclass
class QuestionFile:
    format: str
    paths: list[Path]  # the first holds questions
    questions: Rows  # a bad row is yielded; a bad file raises
    # For the user, complete once `questions` is exhausted:
    notes: list[str]
    warnings: list[str] = field(default_factory=list)  # about the answers
    left_out: list[str] = field(default_factory=list)  # warnings about questions that are not read


def read_questions(
    path: Path | Iterable[Any],
    *more: Path,
    annotations: Path | None = None,
    image_data: Path | None = None,
    genome_photos: bool = False,
    options: ReadOptions | None = None,
    finds_image: Finder | None = None,
) -> QuestionFile:
    """Several files are read as one, such as the shards of a table. Python's records may stand for a file."""
    options, notes, warnings = options or ReadOptions(), list[str](), list[str]()
    paths = [path, *more] if isinstance(path, Path) else [Path("the questions")]
    left_out: list[str] = []
    sources = [
        Source(_choose_file(each, notes), options, notes, image_data, genome_photos, left_out)
        for each in paths
    ]
    if isinstance(path, Path):
        names, records = zip(*map(file_records, sources), strict=True)
    else:
        names, records = (PYTHON,), (json_records.python_records(path, sources[0]),)
    kinds = [metric_of_format(name) or name == VISUAL_GENOME for name in names]
    for source, kind in zip(sources, kinds, strict=True):
        if kind != kinds[0]:
            problem = f"is of another data set than {source.path}"
            raise InputError(paths[0], problem, "Give each a --split of its own.")
    if names[0] != VISUAL_GENOME and (image_data or genome_photos):
        problem = "is not Visual Genome's question_answers.json"
        raise InputError(paths[0], problem, "Leave out --image-data and --genome-photos.")

    questions = _converted(list(zip(sources, names, records, strict=True)), finds_image or (lambda _: False))
    if annotations:
        questions = join_annotations(questions, annotations, notes, is_whole=not options.where)
    metric = metric_of_format(names[0])
    paths += filter(None, (annotations, image_data))
    questions = _finished(questions, sources[0], metric, warnings)
    return QuestionFile(names[0], paths, questions, notes, warnings, left_out)


def file_records(source: Source) -> tuple[str, Records]:
    """The file's format, and its plain records."""
    for name, (recognises, records) in FORMATS.items():
        if recognises(source):
            return name, records(source)
    refuse_text_before_json(source.path)
    remedy = "Give JSON, JSON Lines, Parquet, xlsx, or a table with commas, semicolons, tabs or bars."
    raise InputError(source.path, "is in no known format of questions", remedy)


def _converted(files: list[tuple[Source, str, Records]], finds_image: Finder) -> Rows:
    first = files[0][0]
    where, positions, kept = Where(first.options.where), count(1), 0

    def wanted(records: Records) -> Iterator[tuple[int, str, Any]]:
        """Positions count the rows that --where leaves out, so that a question keeps its id."""
        for (place, record), position in zip(with_images_named(records), positions, strict=False):
            if not first.options.where or isinstance(record, InputError) or where.keeps(record):
                yield position, place, record

    for source, name, records in files:
        for row in questions_from(wanted(records), source, finds_image, are_cells=name in ("csv", "xlsx")):
            if (kept := kept + 1) > MAX_QUESTIONS:
                raise InputError(source.path, f"has over {MAX_QUESTIONS:,} questions", "Split them.")
            yield row
    if where.left_out and not kept:
        raise where.nothing_passes(first.path)
    if not kept:
        remedy = " ".join([*first.notes, "Check that it is the right file."])
        raise InputError(first.path, "holds no questions", remedy)
    if first.options.where:
        first.notes.append(f"--where keeps {kept:,} of {kept + where.left_out:,} rows")


def _finished(questions: Rows, source: Source, metric: str | None, warnings: list[str]) -> Rows:
    """With their metric. Nothing is said of answers until all are read."""
    example = None
    for row in questions:
        if isinstance(row, Question):
            if (own := source.options.metric or row.metric or metric) != row.metric:
                row = replace(row, metric=own)
            if own in RANGED_UNITS:  # The ranges are also the classes to train on.
                row = replace(row, answers=tuple(as_range(each, RANGED_UNITS[own]) for each in row.answers))
            example = row if example is None or (row.answers and not example.answers) else example
        yield row
    if example is None:
        return
    answers = ", ".join(map(repr, dict.fromkeys(example.answers))) or "no answer"
    source.notes.append(
        f"example: question {example.question_id}, about image {example.image_name or example.image_id}: "
        f"{example.text!r:.200} -> {answers:.200}"
    )
    if not example.answers:
        others = ", ".join(example.extra_fields or ())
        remedy = "run `questions` with --annotations FILE --replace" if metric == VQA else "add them"
        remedy += f", or name their field ({others:.300}) with --field answer=NAME --replace" * bool(others)
        warnings.append(f"{source.path} gave no answers. Unless it is a test split, {remedy}")


def _choose_file(path: Path, notes: list[str]) -> Path:
    """VQA's archives also hold multiple-choice and test-dev files, whose questions the main file repeats."""
    main = only_file(path, r"^questions\.txt$|^(?!.*test-dev).*OpenEnded")
    if main.suffix == ".json" and main != path and archive_members(path)[1:]:
        notes.append(f"Read {main.name}. For another file in the archive, name it as {path}/NAME.")
    return main
