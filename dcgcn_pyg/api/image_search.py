"""Finding the images that a file of questions names, in a folder, an archive, a table or one file."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import plain_name
from dcgcn_preprocess.readers.images import label_sources, labelled_scenes
from dcgcn_preprocess.readers.photo_files import PhotoFile, photo_files
from dcgcn_preprocess.readers.regions import read_regions
from dcgcn_preprocess.readers.sources import find_sources
from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.image_index import ImageIndex
from dcgcn_preprocess.records.recipe import FeatureRecipe

_SINGLE_IMAGE_SUFFIXES = (".npz", ".npy")  # Other feature files hold many images, each with its id.
_MISSING_IMAGES_SHOWN = 5
NamesById = dict[str, list[str]]  # for each image, the names that the questions give it


@dataclass
class ImageSearch:
    source: Path  # where the images are
    questions_file: Path
    recipe: FeatureRecipe  # of the run, which takes either photos or files of features and scenes
    box_format: str | None
    ignore_folders: bool

    def find(self, names: Collection[str]) -> Iterator[tuple[list[str], PhotoFile | Path | Regions]]:
        """Each image once, with those of the names that mean it.

        An image is a photo, the path of its own feature file, or its row in a file of many images.
        """
        if not self.recipe.width and (labels := label_sources(self.source)):  # such as COCO's or YOLO's
            scenes = labelled_scenes(labels, names, self.questions_file, self.ignore_folders, self.box_format)
            return (([name], scene) for name, scene in scenes)
        sources = find_sources([self.source])
        if self.recipe.extractor == "file":
            return self._in_feature_files(sources.feature_files, names)
        return self._in_photos(sources.photos, names)

    def _in_photos(
        self, paths: Sequence[Path], names: Collection[str]
    ) -> Iterator[tuple[list[str], PhotoFile]]:
        index = ImageIndex((photo.name, photo.name) for photo in photo_files(paths))
        present, missing = self._look_up(names, index)
        if missing:
            raise self._missing_error(missing, index, "photos")
        for photo in photo_files(paths):
            if photo.name in present:
                yield present.pop(photo.name), photo

    def _in_feature_files(
        self, paths: Sequence[Path], names: Collection[str]
    ) -> Iterator[tuple[list[str], Path | Regions]]:
        single_files: dict[str, Path] = {}
        files_of_many: list[Path] = []
        for path in paths:
            if plain_name(path).endswith(_SINGLE_IMAGE_SUFFIXES):
                single_files[str(path.absolute()).removesuffix(".gz")] = path
            elif path.resolve() != self.questions_file.resolve():  # The questions may be a TSV too.
                files_of_many.append(path)
        index = ImageIndex((file, file) for file in single_files)
        present, missing = self._look_up(names, index)

        # Images without a file of their own may be rows. Reading stops at the last one that is needed.
        rows = chain.from_iterable(read_regions(path, boxes=self.box_format) for path in files_of_many)
        while missing and (row := next(rows, None)):
            if isinstance(row, InputError):
                raise row
            if row.image_id in missing:
                yield missing.pop(row.image_id), row
        if missing:
            raise self._missing_error(missing, index, "feature files" if self.recipe.width else "scenes")
        for file, path in single_files.items():
            if file in present:
                yield present[file], path

    def _look_up(self, names: Collection[str], index: ImageIndex) -> tuple[NamesById, NamesById]:
        """The images that are in the index, and those that are not."""
        matched = index.join(names, [self.questions_file.parent, Path()])
        if matched.ambiguous:
            raise matched.ambiguity(next(iter(matched.ambiguous)), self.questions_file)
        present: NamesById = defaultdict(list)
        missing: NamesById = defaultdict(list)
        for name, image_id in matched.ids.items():
            if self.ignore_folders and image_id not in index.ids:
                image_id = index.find_anywhere(name) or image_id
            if image_id in index.ids:
                present[image_id].append(name)
            else:
                missing[image_id].append(name)
        return present, missing

    def _missing_error(self, missing: NamesById, index: ImageIndex, kind: str) -> InputError:
        examples = ", ".join(list(missing)[:_MISSING_IMAGES_SHOWN])
        problem = f"lacks {len(missing):,} of the images of {self.questions_file}, such as {examples}"
        remedy = f"Give their {kind} with --images."
        if any(index.find_anywhere(name) for names in missing.values() for name in names):
            remedy += " If the ones in other folders are the same images, add --ignore-folders."
        else:
            remedy += " If another field of the questions names them, add --field image_id=NAME."
        return InputError(self.source, problem, remedy)
