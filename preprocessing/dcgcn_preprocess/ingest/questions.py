"""A file of questions, parsed, into a split."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import file_checksum
from dcgcn_preprocess.cache.encoding import (
    QuestionRecord,
    decode_question,
    encode_question,
    question_key,
)
from dcgcn_preprocess.cache.manifest import WHOLE, Manifest, SplitEntry, source_name
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.store import ImageOrigin
from dcgcn_preprocess.cache.verify import is_intact
from dcgcn_preprocess.cache.writer import CacheWriter, check_name
from dcgcn_preprocess.graphs.parsing import Parser, load_parser
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, FOREIGN_SHARE, looks_foreign
from dcgcn_preprocess.graphs.parsing.parallel import encoded_trees
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.readers.questions import VISUAL_GENOME, QuestionFile
from dcgcn_preprocess.readers.questions.source import Finder
from dcgcn_preprocess.records import MATCH, Question, metric_of_format
from dcgcn_preprocess.records.image_ids import has_folders
from dcgcn_preprocess.records.image_index import ImageIndex, is_embedded
from dcgcn_preprocess.records.tree import Tree

_decode_tree = msgspec.json.Decoder(Tree).decode


@dataclass(frozen=True)
class SplitOptions:
    name: str
    parser: str
    language: str | None  # None is English, after a check that it is.
    allow_missing_images: bool
    ignore_folders: bool

    def __post_init__(self) -> None:
        check_name(self.name, "--split")


class _Row(NamedTuple):
    """A question on its way into a split. Encoded, a million of them fit in a few hundred megabytes."""

    record: bytes
    question_id: int | str
    image_name: str
    place: str
    is_answered: bool
    extra_fields: bytes  # apart from the record, so that the split's fingerprint is the same without them
    metric: str | None


class WrittenSplit(NamedTuple):
    name: str
    entry: SplitEntry
    is_unchanged: bool
    removed: list[str]  # the parts of the split that it replaces

    def announce(self, job: Job) -> None:
        """Call it once the cache has the change."""
        for part in self.removed:
            job.warn(
                f"removed {part!r}, which came from the old {self.name!r}. Divide the new one with `split`"
            )
        state = "unchanged" if self.is_unchanged else "stored"
        counts = f"{self.entry.questions:,} questions {state}, {self.entry.answered:,} with answers"
        job.note(f"split {self.name!r}: {counts}")


def write_split(
    writer: CacheWriter, read: Callable[[Finder], QuestionFile], options: SplitOptions, job: Job
) -> WrittenSplit:
    """`read` is told which names find an image."""
    cache, name = Cache(writer.folder), options.name
    parser = load_parser(options.parser, options.language or ENGLISH)
    if parser.description["name"] == "chain" != options.parser:
        job.note(
            f"no spaCy pipeline is installed for --language {options.language}, so each word is joined to "
            "the next. https://spacy.io/models lists the languages that have one"
        )
    images = _Images(cache, options, job)
    file = read(images.finds)
    # A row that is skipped later must not claim an id. Without skipping, a duplicate stops us before parsing.
    rows = list(_read(file, options, job) if job.skip_bad else _unique(_read(file, options, job), job))
    for note in file.notes:
        job.note(note)
    for warning in (*file.left_out, *file.warnings):
        job.warn(warning)
    rows = images.joined(rows, file)
    metric = _metric(rows, file.format, file.paths[0])

    fingerprint, extra = _fingerprint(rows, parser, Path(options.parser)), _extra_fingerprint(rows)
    manifest, old = deepcopy(cache.manifest), cache.manifest.splits.get(name)
    is_same = old is not None and (old.fingerprint, old.extra_fingerprint) == (fingerprint, extra)
    if old and not is_same:
        _make_room(manifest, name, file.paths[0], job)
    if not (is_unchanged := old and is_same and is_intact(cache.stores[old.store])):
        count = answered = 0
        with writer.draft() as draft:
            for row in _unique(_parsed(rows, parser, options, job), job):
                draft.put(question_key(count), row.record)
                count += 1
                answered += row.is_answered
            if not count:
                raise InputError(file.paths[0], "gave no usable question", "Fix the rows listed above.")
            store = draft.finish(writer.stores, images.awaited or None)
        sources = list(map(source_name, file.paths))
        manifest.splits[name] = SplitEntry(
            count, answered, file.format, parser.description, sources, fingerprint, store, extra
        )
        manifest.splits[name].skipped = job.skipped
    for each in (name, *manifest.parts_of(name)):
        manifest.splits[each].metric = metric
    if manifest != cache.manifest:
        writer.publish(manifest)
    removed = sorted(cache.manifest.splits.keys() - manifest.splits.keys())
    return WrittenSplit(name, manifest.splits[name], bool(is_unchanged), removed)


def _make_room(manifest: Manifest, name: str, place: object, job: Job) -> None:
    """Parts of the old questions would pass for parts of the new, so they go too."""
    if not job.replace:
        problem = f"the cache already has a split {name!r}, with other questions, fields or another parser"
        raise InputError(place, problem, "Pass --replace to overwrite it, or choose another --split.")
    if manifest.splits[name].cut_from == (whole := WHOLE.format(name)):
        del manifest.splits[whole]
        name = whole
    manifest.remove_stale(name)


def _read(file: QuestionFile, options: SplitOptions, job: Job) -> Iterator[_Row]:
    advance, count, foreign = job.task(f"reading {options.name}", None, "questions"), 0, list[Question]()
    for count, question in enumerate(job.accepted(file.questions), 1):  # noqa: B007
        if looks_foreign(question.text):
            foreign.append(foreign[0] if foreign else question)
        record = msgspec.convert(question, QuestionRecord, from_attributes=True)
        try:
            extra = msgspec.json.encode(record.extra_fields) if record.extra_fields else b""
            record.extra_fields = record.metric = None
            origin = question.question_id, question.image_name or question.image_id, question.place
            yield _Row(encode_question(record), *origin, bool(question.answers), extra, question.metric)
        except UnicodeEncodeError:
            job.reject(InputError(question.place, "holds half of a Unicode surrogate pair", "Retype it."))
        advance(1)
    if len(foreign) > FOREIGN_SHARE * count and not (options.language or options.parser.endswith(".conllu")):
        first = foreign[0]
        column = next((key for key in first.extra_fields or () if "lang" in key.lower()), None)
        problem = (
            f"{len(foreign):,} of {count:,} questions do not look like English, such as {first.text!r:.80}"
        )
        remedy = "Give their language, such as --language zh. If they are English, add --language en."
        remedy += f" To keep one language of several, add --where {column}=en." * bool(column)
        raise InputError(first.place, problem, remedy)


def _metric(rows: Sequence[_Row], file_format: str, place: Path) -> str | None:
    """As the manifest has it: None for the format's own."""
    metrics = {row.metric or MATCH for row in rows}
    if len(metrics) > 1:
        problem = f"its questions are scored in different ways ({', '.join(sorted(metrics))})"
        raise InputError(place, problem, "Give each file a --split of its own, or choose one with --metric.")
    return next(iter(metrics - {metric_of_format(file_format) or MATCH}), None)


def _unique(rows: Iterable[_Row], job: Job) -> Iterator[_Row]:
    places: dict[int | str, str] = {}
    for row in rows:
        if row.question_id in places:
            problem = f"question id {row.question_id} is a duplicate of {places[row.question_id]}"
            remedy = "Ids must be unique in a split. To number the rows instead, add `--field question_id=`."
            job.reject(InputError(row.place, problem, remedy))
        else:
            places[row.question_id] = row.place
            yield row


class _Images:
    """Joins questions to the cache's images, and to those that its other questions wait for."""

    def __init__(self, cache: Cache, options: SplitOptions, job: Job) -> None:
        self._folder, self._options, self._job = cache.folder, options, job
        files = list(cache.files())
        self._present = {image_id for image_id, _ in files}
        awaited = cache.awaited(but_for=options.name if job.replace else None)
        self._index = ImageIndex([*files, *(pair for pair in awaited if pair[0] not in self._present)])
        self.awaited: dict[bytes, ImageOrigin] = {}

    def finds(self, name: object) -> bool:
        return self._index.find_anywhere(str(name)) in self._present

    def joined(self, rows: list[_Row], file: QuestionFile) -> list[_Row]:
        """Each with the id of the image that it names."""
        names, job = dict.fromkeys(row.image_name for row in rows), self._job
        joined = self._index.join(names, [file.paths[0].parent, Path()])
        lacking = {
            name: None for name in names if name in joined.ids and joined.ids[name] not in self._present
        }
        for name in filter(self.finds, list(lacking) if self._options.ignore_folders else []):
            joined.ids[name] = str(self._index.find_anywhere(name))
            del lacking[name]
        count, examples = sum(row.image_name in lacking for row in rows), ", ".join(islice(lacking, 5))
        summary = f"missing images: {len(lacking):,}, such as {examples}; questions about them: {count:,}"
        # Training keeps only those of Genome's questions that are on its own images.
        may_lack = self._options.allow_missing_images or file.format == VISUAL_GENOME or not self._present
        if not self._present:
            job.note("the cache has no images yet: add them with `dcgcn-preprocess images` before training")
        elif may_lack and lacking:
            job.note(summary)
        for name in filter(has_folders, lacking if may_lack else ()):
            self.awaited[joined.ids[name].encode()] = ImageOrigin(0, (name,))
        kept = []
        for row in rows:
            if (image_id := joined.ids.get(row.image_name)) is None:
                job.reject(joined.ambiguity(row.image_name, row.place))
            elif row.image_name in lacking and not may_lack:
                job.reject(self._missing(row, "" if job.skip_bad else f" ({summary})"))
            elif image_id != row.image_name or "/" in image_id:
                record = msgspec.structs.replace(decode_question(row.record), image_id=image_id)
                kept.append(row._replace(record=encode_question(record)))
            else:
                kept.append(row)
        return kept

    def _missing(self, row: _Row, summary: str) -> InputError:
        problem = f"image {row.image_name} is not in {self._folder}"
        remedy = "Add it with `dcgcn-preprocess images`, or pass --allow-missing-images to add it later."
        if self.finds(row.image_name) and not is_embedded(row.image_name):
            other = self._index.find_anywhere(row.image_name)
            problem += f", which has only {self._index.fitting(other).get(str(other), other)} of that name"
            remedy = f"If those are the same images, add --ignore-folders. If not: {remedy}"
        return InputError(row.place, problem + summary, remedy)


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


def _parsed(rows: list[_Row], parser: Parser, options: SplitOptions, job: Job) -> Iterator[_Row]:
    """The rows, with trees in their records. Each distinct text is parsed once, and kept while it recurs."""
    uses = Counter(decode_question(row.record).text for row in rows)
    advance = job.task("parsing distinct texts", len(uses), "questions")
    parses = encoded_trees(parser, options.parser, list(uses))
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
