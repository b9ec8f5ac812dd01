"""From what a user has of an image to the regions that a run was trained to see."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from dcgcn_preprocess import encoders
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.encoding import decode_image, encode_image, image_summary
from dcgcn_preprocess.cache.grounded import decode_grounding, decode_patches, encode_grounding, encode_patches
from dcgcn_preprocess.encoders.base import Extractor, Seen
from dcgcn_preprocess.encoders.grounder import Asked, Grounder
from dcgcn_preprocess.ingest.joining import joined
from dcgcn_preprocess.readers.files import plain_name
from dcgcn_preprocess.readers.images import image_record
from dcgcn_preprocess.readers.photo_files import PhotoFile, photo_files
from dcgcn_preprocess.readers.photos import upright_rgb
from dcgcn_preprocess.readers.regions import read_regions
from dcgcn_preprocess.readers.sources import find_sources
from dcgcn_preprocess.records import Regions, check_regions, odd_boxes
from dcgcn_preprocess.records.boxes import check_box_format
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.image_index import ImageIndex
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.runs.folder import Run

Source = str | PathLike[str] | Image.Image | tuple[Any, ...] | Mapping[str, Any]


class ImageInput(NamedTuple):
    record: memoryview  # as a cache would hold it
    photo: Image.Image | None
    name: str
    ground: Callable[[Sequence[str], Sequence[Tree]], list[Grounding]] | None = None  # for questions about it


class ImageLoader:
    """Remembers the last photo or file, so that further questions about it cost no extraction."""

    def __init__(self, run: Run, device: str, boxes: str | None) -> None:
        check_box_format(boxes)
        self._run, self._recipe, self._device, self._boxes = run, run.origin.features, device, boxes
        self._warned: set[str] = set()
        self._collected: list[str] | None = None
        self._last: dict[Hashable, ImageInput] = {}

    def read(
        self, source: Source, image_id: str | int | None = None, join: Source | None = None
    ) -> ImageInput:
        """With `join`, the source is a scene, and `join` gives the image's features."""
        if isinstance(source, ImageInput):
            return source
        if join is None:
            return self._with_its_graph(self._read(source, image_id))
        if not self._recipe.width:
            raise InputError("--join", f"{self._run.folder} was trained on {self._recipe}", "Leave it out.")
        described = image_record(source, "the scene", image_id, self._boxes)
        if isinstance(described, PhotoFile) or not described.scene:
            raise InputError(
                described.place, "is not a scene graph", "Give the scene first, and features after --join."
            )
        record, photo, name, _ = self._read(join, image_id)
        regions = joined(decode_image(record, self._recipe.width, "", name), described)
        return self._with_its_graph(self._checked(regions, photo, name))

    def _with_its_graph(self, image: ImageInput) -> ImageInput:
        """Without its relations, a model that was trained on them would answer from an empty graph."""
        settings, summary = self._run.config.model, image_summary(image.record, self._recipe.width)
        if settings.get("image_graph") != RELATIONS:
            return image
        place, width = image.name or "the image", settings.get("edge_attr_width", summary.edge_attr_width)
        if not summary.scene_fingerprint or (image.photo and not summary.relations):
            problem = f"has no relations, and {self._run.folder} was trained on them"
            raise InputError(place, problem, "Give its scene graph, with the photo or features after --join.")
        if summary.relations and summary.edge_attr_width != width:
            problem = f"has {summary.edge_attr_width} values on an edge, and {self._run.folder} takes {width}"
            raise InputError(place, problem, "Give the edge_attr that training had.")
        return image

    def _read(self, source: Source, image_id: str | int | None) -> ImageInput:
        key: Hashable = object()
        if isinstance(source, Image.Image):
            source = upright_rgb(source)
            key = source.size, xxh3_64_intdigest(source.tobytes())
        elif isinstance(source, str | PathLike) and Path(source).is_file():
            status = Path(source).stat()
            key = str(source), image_id, status.st_ino, status.st_ctime_ns, status.st_size
        if key not in self._last:
            self._last = {key: self._made_from(source, image_id)}
        return self._last[key]

    def read_many(
        self, source: Path, wanted: Collection[str], asked_in: Path, ignore_folders: bool
    ) -> Iterator[tuple[str, ImageInput]]:
        """Each of the `wanted` names with its image, from a folder, an archive, a table or one file."""
        found, takes_features = find_sources([source]), self._recipe.extractor == "file"
        paths = [path for path in found.feature_files if takes_features]
        own_files = {
            str(path.absolute()).removesuffix(".gz"): path
            for path in paths
            if plain_name(path).endswith((".npz", ".npy"))
        }
        # The questions may be a TSV too.
        shared_files = [
            path
            for path in paths
            if not plain_name(path).endswith((".npz", ".npy")) and path.resolve() != asked_in.resolve()
        ]
        files = list(own_files) if takes_features else [file.name for file in photo_files(found.photos)]
        index = ImageIndex((file, file) for file in files)
        matched = index.join(wanted, [asked_in.parent, Path()])
        for name in matched.ambiguous:
            raise matched.ambiguity(name, asked_in)
        names_of = defaultdict[str, list[str]](list)
        for name, image_id in matched.ids.items():
            elsewhere = ignore_folders and image_id not in index.ids and index.find_anywhere(name)
            names_of[elsewhere or image_id].append(name)

        missing = {image_id: names for image_id, names in names_of.items() if image_id not in index.ids}
        rows = chain.from_iterable(read_regions(path, boxes=self._boxes) for path in shared_files)
        while missing and (row := next(rows, None)):
            if isinstance(row, InputError):
                raise row
            for name in missing.pop(row.image_id, ()):
                yield name, self._with_its_graph(self._checked(row, None, row.image_id))
        if missing:
            problem = (
                f"lacks {len(missing):,} of the images of {asked_in}, such as {', '.join([*missing][:5])}"
            )
            kind = ("feature files" if self._recipe.width else "scenes") if takes_features else "photos"
            is_elsewhere = any(index.find_anywhere(name) for names in missing.values() for name in names)
            remedy = " If the ones in other folders are the same images, add --ignore-folders." * is_elsewhere
            raise InputError(source, problem, f"Give their {kind} with --images.{remedy}")
        for file, path in own_files.items():
            for name in names_of.get(file, ()):
                yield name, self._with_its_graph(self._made_from(path, None))
        for photo in photo_files([] if takes_features else found.photos):
            if names := names_of.pop(photo.name, []):
                image = self._with_its_graph(self._from_photo(photo.photo(), Path(photo.place)))
                yield from ((name, image) for name in names)

    def warn(self, message: str) -> None:
        """Once, however many questions give cause."""
        if self._collected is not None:
            self._collected.append(message)
        elif message not in self._warned:
            self._warned.add(message)
            Reporter().warn(message)

    @contextmanager
    def collecting_warnings(self) -> Iterator[list[str]]:
        """In place of logging them."""
        self._collected = []
        try:
            yield self._collected
        finally:
            self._collected = None

    def forget(self) -> None:
        self._last = {}

    def load_networks(self) -> None:
        if self._recipe.extractor != "file":
            self._extractor.load_networks()

    def _made_from(self, source: Source, image_id: str | int | None) -> ImageInput:
        found = image_record(source, "the image", image_id, self._boxes)
        path = Path(source) if isinstance(source, str | PathLike) else None
        if isinstance(found, PhotoFile):
            return self._from_photo(found.photo(), path)
        if path and self._recipe.extractor != "file":
            problem = f"is not a photo, and {self._run.folder} was trained on regions from {self._recipe}"
            remedy = "Give a photo: other features mean nothing to it. A scene takes its photo after --join."
            raise InputError(path, problem, remedy)
        return self._checked(found, None, f"{path.name}, image {found.image_id}" if path else "")

    def _from_photo(self, photo: Image.Image, path: Path | None = None) -> ImageInput:
        place = str(path or "the photo")
        if not self._recipe.width:
            remedy = "Give the scene graph, and the photo after --photo."
            raise InputError(
                place, f"is a photo, but {self._run.folder} was trained on {self._recipe}", remedy
            )
        if self._recipe.extractor == "file":
            problem = f"is a photo, but {self._run.folder} was trained on features from an outside detector"
            raise InputError(place, problem, "Give a feature file from that same detector.")
        features, boxes, scene, patches = Seen(*self._extractor.extract([self._extractor.resized(photo)])[0])
        regions = Regions("", features, boxes * (photo.size * 2), photo.size, place, scene)
        # Everything is rounded as a cache rounds it, so that the answers are those of `dcgcn-eval`.
        rounded = (
            features.astype(np.float16),
            None if patches is None else decode_patches(encode_patches(patches)),
        )

        def ground(texts: Sequence[str], trees: Sequence[Tree]) -> list[Grounding]:
            found = self._grounder.ground([Asked(*rounded, texts, trees)])
            return [decode_grounding(encode_grounding(each)) for each in found]

        return self._checked(regions, photo, path.name if path else "")._replace(ground=ground)

    @cached_property
    def _grounder(self) -> Grounder:
        return Grounder(self._extractor)

    @cached_property
    def _extractor(self) -> Extractor:
        extractor = encoders.load_extractor(encoders.ExtractorOptions(device=self._device), self._recipe)
        if extractor.recipe.matches(self._recipe):
            return extractor
        problem = f"was trained on regions from {self._recipe}, which this version cannot extract"
        raise InputError(self._run.folder, problem, "Upgrade dcgcn-pyg.")

    def _checked(self, regions: Regions, photo: Image.Image | None, name: str) -> ImageInput:
        check_regions(regions, regions.place)
        if (width := regions.features.shape[1]) != self._recipe.width:
            if not width:
                problem = f"has no features, but {self._run.folder} was trained on {self._recipe}"
                raise InputError(regions.place, problem, "Give its photo or feature file after --join.")
            problem = f"the features are {width:,} wide, but {self._run.folder} was trained on {self._recipe}"
            raise InputError(regions.place, problem, "Give features that were made in the same way.")
        if not photo and (oddity := odd_boxes(regions)):
            raise InputError(
                regions.place, oddity, "To take them as they are, add --boxes xyxy (boxes= in Python)."
            )
        return ImageInput(memoryview(encode_image(regions)), photo, name)
