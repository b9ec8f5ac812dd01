"""One command's additions to a feature set."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from dcgcn_preprocess.cache.draft import Draft
from dcgcn_preprocess.cache.image_records import ImageHeader, image_header
from dcgcn_preprocess.cache.manifest import FeatureRecipe, FeatureSetEntry, StoreEntry
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.writer import CacheWriter
from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.ingest.job import Job

# A reader keeps every store open, so a set that grows by many small commands folds its smallest back in.
MAX_STORES = 16


class ImageCounts(NamedTuple):
    added: int
    replaced: int
    unchanged: int


class FeatureSetUpdate:
    """Decides which images a command must write, and publishes them together."""

    def __init__(self, writer: CacheWriter, name: str, job: Job) -> None:
        self._writer, self._name, self._job = writer, name, job
        self._cache = Cache(writer.folder)
        entry = self._cache.manifest.features.get(name)
        self.recipe = entry.recipe if entry else None
        self._entry = entry
        self._store_of = {}
        for store in (self._cache.stores[stored] for stored in (entry.stores if entry else [])):
            try:
                store.check_size()
                self._store_of.update(dict.fromkeys(store.keys(), store))
            except InputError as error:
                if not job.replace:
                    raise
                job.note(f"dropping {error.place}, which {error.problem}")
        self._seen: dict[str, tuple[int, str]] = {}
        self._written: dict[bytes, ImageHeader] = {}
        self._unchanged = 0

    def require(self, recipe: FeatureRecipe, place: str) -> None:
        if self.recipe not in (None, recipe):
            raise InputError(
                place,
                f"comes from {recipe}, but feature set {self._name!r} holds {self.recipe}",
                "A set has one extractor and one width: name another with --features.",
            )

    def needs(self, image_id: str, fingerprint: int, place: str) -> bool:
        """Whether the image has to be written: it is new, or differs and may be replaced."""
        if image_id in self._seen:
            first_fingerprint, first_place = self._seen[image_id]
            if fingerprint == first_fingerprint:
                self._job.note(f"{place}: a duplicate of {first_place}, with the same content; stored once")
            else:
                problem = f"is a duplicate id: {first_place} has it too, with other content"
                self._job.reject(InputError(place, problem, "Remove or rename one of them."))
            return False
        self._seen[image_id] = fingerprint, place
        stored = self._stored(image_id.encode())
        if stored and stored.fingerprint == fingerprint:
            self._unchanged += 1
            return False
        if stored and not self._job.replace:
            raise InputError(
                place,
                f"differs from the image of that id in feature set {self._name!r}",
                "Pass --replace to overwrite it, or name another set with --features.",
            )
        return True

    def wrote(self, image_id: str, record: bytes | memoryview) -> None:
        self._written[image_id.encode()] = image_header(record)

    def publish(self, draft: Draft, sources: Sequence[Path]) -> ImageCounts:
        if not self._written and not self._unchanged:
            raise InputError(sources[0], "gave no usable image", "Check that it is the right file, and whole.")
        replaced = len(self._written.keys() & self._store_of.keys())
        counts = ImageCounts(len(self._written) - replaced, replaced, self._unchanged)
        if not self._written:
            return counts
        assert self.recipe is not None
        old = self._entry or FeatureSetEntry(self.recipe)
        kept = {key: store.entry for key, store in self._store_of.items() if key not in self._written}
        headers = list(self._written.values())
        if len(kept) == old.images:
            totals = _totals(headers, old)
        else:
            totals = _totals(headers + [header for key in kept if (header := self._stored(key))], None)

        draft.keep_only(set(self._written))
        stores = self._stores_to_keep(old.stores, kept, draft)
        manifest = deepcopy(self._cache.manifest)
        manifest.features[self._name] = FeatureSetEntry(
            self.recipe,
            len(kept) + len(headers),
            *totals,
            sources=list(dict.fromkeys([*old.sources, *(path.resolve().name for path in sources)]))[:100],
            stores=[*stores, draft.finish(self._writer.stores)],
        )
        self._writer.publish(manifest)
        return counts

    def _stores_to_keep(
        self, stores: list[StoreEntry], kept: dict[bytes, StoreEntry], draft: Draft
    ) -> list[StoreEntry]:
        live = Counter(kept.values())
        if len(live) >= MAX_STORES:
            smallest = min(live, key=live.__getitem__)
            for key in (key for key, store in kept.items() if store == smallest):
                draft.put(key, self._store_of[key].get(key))
            del live[smallest]
        return [store for store in stores if store in live]

    def _stored(self, key: bytes) -> ImageHeader | None:
        """With --replace, a damaged record counts as absent: that is how a cache is repaired."""
        try:
            return image_header(self._store_of[key].get(key)) if key in self._store_of else None
        except InputError:
            if self._job.replace:
                return None
            raise


def _totals(headers: list[ImageHeader], before: FeatureSetEntry | None) -> tuple[int, int, int]:
    """Regions, edges and pairs."""
    regions, edges, pairs = (before.regions, before.edges, before.pairs) if before else (0, 0, 0)
    return (
        regions + sum(header.regions for header in headers),
        edges + sum(header.edges for header in headers),
        pairs + sum(header.regions * (header.regions - 1) for header in headers),
    )
