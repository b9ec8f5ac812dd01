"""One command's additions to a feature set."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.draft import Draft
from dcgcn_preprocess.cache.encoding import ImageSummary, image_summary
from dcgcn_preprocess.cache.manifest import FeatureSetEntry, read_manifest, source_name
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.revision import Revision
from dcgcn_preprocess.cache.writer import CacheWriter
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.ingest.naming import Names
from dcgcn_preprocess.records.recipe import FeatureRecipe

MOST_SOURCES = 100


class ImageCounts(NamedTuple):
    added: int
    replaced: int
    unchanged: int


class FeatureSetUpdate:
    """Decides which images a command must write, and publishes them together."""

    def __init__(self, writer: CacheWriter, name: str, job: Job) -> None:
        self.writer, self.name, self.cache, self._job = writer, name, Cache(writer.folder), job
        self._old = Revision(self.cache, name, job.replace, job)
        self.names, entry = Names(self.cache, name, self._old, job), self._old.entry
        self.recipe = entry.recipe if entry else None
        self._edge_attr_width = entry.edge_attr_width if entry and entry.relations else None
        self._seen: dict[str, tuple[tuple[int, int], str]] = {}
        self._written: dict[str, ImageSummary] = {}
        self._unchanged = 0

    def require(self, recipe: FeatureRecipe, place: str) -> FeatureRecipe:
        """Returns the set's recipe, which for a new set is this one."""
        self.recipe = self.recipe or recipe
        if not self.recipe.matches(recipe):
            raise InputError(
                place,
                f"comes from {recipe}, but feature set {self.name!r} is made from {self.recipe}",
                "One set cannot mix the two. Use another --cache, or start a new set with --features NAME."
                + f" Add --join {self.name} to join the graphs to its features." * (not recipe.width),
            )
        return self.recipe

    def summary(self, record: bytes | memoryview) -> ImageSummary:
        assert self.recipe is not None
        return image_summary(record, self.recipe.width)

    def add(self, draft: Draft, image_id: str, record: bytes, place: str) -> None:
        summary = self.summary(record)
        if summary.relations and self._edge_attr_width not in (None, summary.edge_attr_width):
            problem = f"has {summary.edge_attr_width} values on an edge, and the set {self._edge_attr_width}"
            self._job.reject(InputError(place, problem, "Give all images the same edge_attr."))
        elif self.needs(image_id, summary.fingerprint, place, summary.scene_fingerprint):
            draft.put(image_id.encode(), record)
            self.wrote(image_id, record)

    def needs(self, image_id: str, fingerprint: int, place: str, scene_fingerprint: int = 0) -> bool:
        """Whether the image has to be written: it is new, or differs and may be replaced."""
        if image_id in self._seen:
            first_fingerprints, first_place = self._seen[image_id]
            if (fingerprint, scene_fingerprint) == first_fingerprints:
                self._job.note(f"{place}: a duplicate of {first_place}, with the same content; stored once")
            else:
                problem = f"is a duplicate id: {first_place} has it too, with other content"
                self._job.reject(InputError(place, problem, "Remove or rename one of them."))
            return False
        self._seen[image_id] = (fingerprint, scene_fingerprint), place
        stored = self._old.stored(image_id) if image_id in self._old else None
        if (
            stored
            and stored.fingerprint == fingerprint
            and scene_fingerprint in (0, stored.scene_fingerprint)
        ):
            self._unchanged += 1
            return False
        if stored and not self._job.replace:
            raise InputError(
                place,
                f"differs from the image of that id in feature set {self.name!r}",
                "Pass --replace to overwrite it, or name another set with --features. "
                "If they are two images, name both folders in one command.",
            )
        return True

    def wrote(self, image_id: str, record: bytes | memoryview) -> None:
        summary = self._written[image_id] = self.summary(record)
        if summary.relations:
            self._edge_attr_width = summary.edge_attr_width

    def publish(self, draft: Draft, sources: Sequence[Path]) -> ImageCounts:
        if not (self.recipe and (self._written or self._unchanged)):
            raise InputError(
                sources[0], "gave no usable image", "Check that it is the right file, and whole."
            )
        if self._written or self._old.is_repairing:
            names = [*(self._old.entry.sources if self._old.entry else ()), *map(source_name, sources)]
            entry = FeatureSetEntry(self.recipe, sources=list(dict.fromkeys(names))[:MOST_SOURCES])
            entry.edge_attr_width = self._edge_attr_width or 0
            origins = self._old.complete(entry, draft, self._written, self.names.files)
            entry.stores.append(draft.finish(self.writer.stores, origins))
            manifest = read_manifest(self.writer.folder)
            manifest.features[self.name] = entry
            self.writer.publish(manifest)
        replaced = sum(image_id in self._old for image_id in self._written)
        return ImageCounts(len(self._written) - replaced, replaced, self._unchanged)
