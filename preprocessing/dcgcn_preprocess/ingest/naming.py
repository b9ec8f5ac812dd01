"""Which id a new image gets: the one that the cache already has for it, or else one of its own."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.revision import Revision
from dcgcn_preprocess.ingest import Job
from dcgcn_preprocess.records.image_ids import canonical_image_id, has_folders, is_alias, name_parts
from dcgcn_preprocess.records.image_index import ImageIndex, ids_apart, is_embedded


def _without_aliases(files: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(image_id, file) for image_id, file in files if not is_alias(file)]


class Names:
    def __init__(self, cache: Cache, name: str, own: Revision, job: Job) -> None:
        self._cache, self._name, self._own, self._job = cache, name, own, job
        self.files = defaultdict[str, dict[str, None]](dict)  # by id, the names that this command gave it

    @cached_property
    def _in_other_sets(self) -> list[tuple[str, str]]:
        pairs: list[tuple[str, str]] = []
        for other in self._cache.manifest.features.keys() - {self._name}:
            with suppress(InputError):  # A damaged set must not keep this one from being repaired.
                pairs += self._cache.features(other).files()
        return _without_aliases(pairs)

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex([*self._own.files(), *self._in_other_sets, *self._cache.awaited()])

    def of_record(self, name: str) -> str:
        """For an image that is named inside a file or in Python. Another folder is another image."""
        if not has_folders(name):
            return canonical_image_id(name)
        image_id = self._index.claim(name)
        self.files[image_id][name] = None
        return image_id

    def add_alias(self, image_id: str, alias: str) -> None:
        if not self.files[image_id]:
            # The image needs a file too. The cache would ignore a bare id once the alias is there.
            self.files[image_id][f"./{image_id}"] = None
        self.files[image_id][alias] = None

    def of_files(
        self, contents: Mapping[str, Hashable], *, are_photos: bool, copies: Mapping[str, str] = {}
    ) -> dict[str, str]:
        """An id for each file of one image, given by its whole path and what stands for its content.

        A photo that differs from its namesake in another folder is a new image. A feature file is more likely
        a new version, as is anything under --replace. `copies` maps further names to those of `contents`.
        """
        stored, awaited = _without_aliases(self._own.files()), list(self._cache.awaited())
        index, offered = ImageIndex(stored), ImageIndex((name, name) for name in contents if awaited)
        expected = [(image_id, file) for image_id, asked in awaited if (file := offered.find(asked))]
        by_path = {
            name_parts(file): image_id for image_id, file in (*expected, *self._in_other_sets, *stored)
        }
        stems = {name_parts(name)[0] for name in contents} if are_photos else set()
        by_content: dict[tuple[str, Hashable], str] = {
            (stem, self._own.stored(image_id).fingerprint): image_id
            for image_id, file in stored
            if (stem := name_parts(file)[0]) in stems
        }
        alone, ids = ids_apart(contents), {}
        for name, content in contents.items():
            parts, fitting = name_parts(name), index.fitting(name)
            has_file = all(file != image_id for image_id, file in fitting.items())
            is_new = (are_photos and has_file and not self._job.replace) or is_embedded(name)
            if known := by_path.get(parts) or by_content.get((parts[0], content)):
                ids[name] = known
            elif len(fitting) == 1 and not is_new and (alone[name] in fitting or "/" not in alone[name]):
                (ids[name],) = fitting
        new = {name: content for name, content in contents.items() if name not in ids}
        ids |= ids_apart(new, [*ids, *(file for _, file in stored + awaited)])
        if longer := [name for name in new if "/" in ids[name] and not is_embedded(name)]:
            message = f"{len(longer):,} files share their names with others, so their ids keep a folder"
            self._job.note(f"{message}, as in {ids[longer[0]]}")
        if awaited and (unmet := [name for name in longer if ids[name] != alone[name]]):
            remedy = "add the questions again with --replace --ignore-folders"
            self._job.warn(f"{unmet[0]} is not in the folder that questions give. If they mean it, {remedy}")
        for name, image_id in (ids | {copy: ids[name] for copy, name in copies.items()}).items():
            self.files[image_id][name] = None
        return ids
