"""A file of questions, parsed, into a split."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64

from dcgcn_preprocess.cache.encoding import (
    QuestionRecord,
    decode_question,
    encode_question,
    question_key,
)
from dcgcn_preprocess.cache.manifest import SplitEntry, source_name
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.verify import is_intact
from dcgcn_preprocess.cache.writer import CacheWriter, check_name
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.files import file_checksum
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.parsing import Parser, load_parser
from dcgcn_preprocess.parsing.parallel import encoded_trees
from dcgcn_preprocess.readers.questions import VISUAL_GENOME, QuestionFile, read_questions
from dcgcn_preprocess.tree import Tree

_decode_tree = msgspec.json.Decoder(Tree).decode


@dataclass(frozen=True)
class SplitSource:
    name: str
    questions: Path
    annotations: Path | None = None
    image_data: Path | None = None
    genome_photos: bool = False
    parser: str = "spacy"
    allow_missing_images: bool = False

    def __post_init__(self) -> None:
        check_name(self.name, "--split")


class _Row(NamedTuple):
    """A question on its way into a split. Encoded, a million of them fit in a few hundred megabytes."""

    record: bytes
    question_id: int | str
    image_id: str
    place: str
    is_answered: bool
    extra_fields: bytes  # apart from the record, so that the split's fingerprint is the same without them


def add_split(writer: CacheWriter, source: SplitSource, job: Job) -> tuple[SplitEntry, bool]:
    """Returns the split, and whether this call changed it."""
    cache = Cache(writer.folder)
    parser = load_parser(source.parser)
    file = read_questions(
        source.questions,
        annotations=source.annotations,
        image_data=source.image_data,
        genome_photos=source.genome_photos,
    )
    read = _read(file, source.name, job)
    # A row that is skipped later must not claim an id. Without skipping, a duplicate stops us before parsing.
    rows = list(read if job.skip_bad else _unique(read, job))
    for note in file.notes:
        job.note(note)
    # Training keeps only those of Genome's questions that are on its own images.
    rows = _with_images(rows, cache, source.allow_missing_images or file.format == VISUAL_GENOME, job)

    fingerprint, extra = _fingerprint(rows, parser, Path(source.parser)), _extra_fingerprint(rows)
    if old := cache.manifest.splits.get(source.name):
        if old.fingerprint == fingerprint and extra and not (old.extra_fingerprint or job.replace):
            job.note(f"split {source.name!r} was stored without the file's other fields: --replace adds them")
            rows, extra = [row._replace(extra_fields=b"") for row in rows], None
        is_same = (old.fingerprint, old.extra_fingerprint) == (fingerprint, extra)
        if is_same and is_intact(cache.stores[old.store]):
            return old, False
        if not (is_same or job.replace):
            raise InputError(
                source.questions,
                f"differs from split {source.name!r} of {writer.folder}, in its questions, fields or parser",
                "Pass --replace to overwrite it, or choose another --split.",
            )

    count = answered = 0
    with writer.draft() as draft:
        for row in _unique(_parsed(rows, parser, source.parser, job), job):
            draft.put(question_key(count), row.record)
            count += 1
            answered += row.is_answered
        if not count:
            raise InputError(source.questions, "gave no usable question", "Fix the rows listed above.")
        store = draft.finish(writer.stores)
    names = [source_name(path) for path in (source.questions, source.annotations, source.image_data) if path]
    entry = SplitEntry(count, answered, file.format, parser.description, names, fingerprint, store, extra)
    manifest = deepcopy(cache.manifest)
    manifest.splits[source.name] = entry
    writer.publish(manifest)
    return entry, True


def _read(file: QuestionFile, name: str, job: Job) -> Iterator[_Row]:
    advance = job.task(f"reading {name}", None, "questions")
    for question in file.questions:
        if isinstance(question, InputError):
            job.reject(question)
        else:
            record = msgspec.convert(question, QuestionRecord, from_attributes=True)
            try:
                extra = msgspec.json.encode(record.extra_fields) if record.extra_fields else b""
                record.extra_fields, ids = None, (question.question_id, question.image_id)
                yield _Row(encode_question(record), *ids, question.place, bool(question.answers), extra)
            except UnicodeEncodeError:
                job.reject(InputError(question.place, "holds half of a Unicode surrogate pair", "Retype it."))
        advance(1)


def _unique(rows: Iterable[_Row], job: Job) -> Iterator[_Row]:
    places: dict[int | str, str] = {}
    for row in rows:
        if row.question_id in places:
            problem = f"question id {row.question_id} is a duplicate of {places[row.question_id]}"
            job.reject(InputError(row.place, problem, "Ids must be unique in a split."))
        else:
            places[row.question_id] = row.place
            yield row


def _with_images(rows: list[_Row], cache: Cache, allow_missing: bool, job: Job) -> list[_Row]:
    if not cache.manifest.features:
        job.note("the cache has no images yet: add them with `dcgcn-preprocess images` before training")
        return rows
    present = {image_id for name in cache.manifest.features for image_id in cache.features(name).store_of}
    lacking = [row for row in rows if row.image_id not in present]
    if not lacking:
        return rows
    missing = list(dict.fromkeys(row.image_id for row in lacking))
    summary = (
        f"{len(lacking):,} questions are on {len(missing):,} missing images, such as {', '.join(missing[:5])}"
    )
    if allow_missing:
        job.note(summary)
        return rows
    remedy = "Add them with `dcgcn-preprocess images`; --allow-missing-images lets them come later."
    for row in lacking:
        detail = "" if job.skip_bad else f" ({summary})"
        job.reject(InputError(row.place, f"image {row.image_id} is not in {cache.folder}{detail}", remedy))
    return [row for row in rows if row.image_id in present]


def _fingerprint(rows: list[_Row], parser: Parser, parses: Path) -> str:
    digest = xxh3_64(msgspec.json.encode(parser.description, order="sorted"))
    if parser.description["name"] == "conllu":
        digest.update(file_checksum(parses).encode())
    for row in rows:
        digest.update(row.record)
    return digest.hexdigest()


def _extra_fingerprint(rows: list[_Row]) -> str | None:
    if not any(row.extra_fields for row in rows):
        return None
    return xxh3_64(b"\n".join(row.extra_fields for row in rows)).hexdigest()


def _parsed(rows: list[_Row], parser: Parser, spec: str, job: Job) -> Iterator[_Row]:
    """The rows, with trees in their records. Each distinct text is parsed once, and kept while it recurs."""
    uses = Counter(decode_question(row.record).text for row in rows)
    advance = job.task("parsing distinct texts", len(uses), "questions")
    parses = encoded_trees(parser, spec, list(uses))
    trees: dict[str, bytes | InputError] = {}
    for row in rows:
        record = decode_question(row.record)
        if record.text not in trees:
            trees[record.text] = next(parses)
            advance(1)
        uses[record.text] -= 1
        tree = trees[record.text] if uses[record.text] else trees.pop(record.text)
        if isinstance(tree, InputError):
            job.reject(InputError(row.place, tree.problem, tree.remedy))
        else:
            record.words, record.heads, record.relations = _decode_tree(tree)
            record.extra_fields = msgspec.json.decode(row.extra_fields) if row.extra_fields else None
            yield row._replace(record=encode_question(record))
