"""From what a user has of an image to the regions that a run was trained to see."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import PackedImages
from dcgcn_preprocess.ingest.joining import joined
from dcgcn_preprocess.readers.images import image_record
from dcgcn_preprocess.readers.photo_files import PhotoFile
from dcgcn_preprocess.readers.photos import upright_rgb
from dcgcn_preprocess.records import Regions, check_regions, odd_boxes
from dcgcn_preprocess.records.boxes import check_box_format
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.image_search import ImageSearch
from dcgcn_pyg.api.photos import PhotoEncoder
from dcgcn_pyg.api.warner import Warner
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.runs.folder import Run

Source = str | PathLike[str] | Image.Image | tuple[Any, ...] | Mapping[str, Any]


class DrawnBoxes(NamedTuple):
    boxes: np.ndarray  # [n, 4]
    size: tuple[int, int]  # the whole photo's width and height, in the unit of these boxes


class ImageInput(NamedTuple):
    """One image, ready for questions."""

    regions: PackedImages  # rounded as in a cache
    photo: Image.Image | None
    name: str  # for messages and figures; empty if the image came from no file
    # From questions' texts and trees to their groundings. None unless the regions come from a photo.
    ground: Callable[[Sequence[str], Sequence[Tree]], list[Grounding]] | None = None
    is_sized: bool = True  # If not, the regions' size is only the extent of their boxes.
    drawn: DrawnBoxes | None = None  # from `on_photo`
    cautions: tuple[str, ...] = ()  # what had to be assumed or left out, which holds for every answer


class ImageLoader:
    """Reads images, and refuses those that do not suit the run.

    It remembers the last photo or file, so that further questions about it cost no extraction.
    """

    def __init__(self, run: Run, device: str, box_format: str | None, warner: Warner) -> None:
        check_box_format(box_format)
        self._warner = warner
        self._run = run
        self._recipe = run.origin.features
        self._box_format = box_format
        self._photo_encoder = PhotoEncoder(run, device)
        self._remembered: dict[Hashable, ImageInput] = {}  # at most one image

    def read(
        self, source: Source, image_id: str | int | None = None, join: Source | None = None
    ) -> ImageInput:
        """With `join`, the source is a scene, and `join` gives the image's features."""
        if isinstance(source, ImageInput):
            return source
        if join is None:
            image = self._read_or_recall(source, image_id)
        else:
            image = self._read_joined(source, join, image_id)
        return self._with_relations_checked(image)

    def read_many(
        self, source: Path, names: Collection[str], questions_file: Path, ignore_folders: bool
    ) -> Iterator[tuple[str, ImageInput]]:
        """Each of the names with its image, from a folder, an archive, a table or one file."""
        search = ImageSearch(source, questions_file, self._recipe, self._box_format, ignore_folders)
        for own_names, found in search.find(names):
            if isinstance(found, PhotoFile):
                image = self._from_photo(found.photo(), Path(found.place))
            elif isinstance(found, Regions):
                image = self._from_regions(found, None, found.image_id)
            else:
                image = self._from_source(found, None)
            image = self._with_relations_checked(image)
            for name in own_names:
                yield name, image

    def forget(self) -> None:
        self._remembered = {}

    def load_networks(self) -> None:
        if self._recipe.extractor != "file":
            self._photo_encoder.load_networks()

    def _read_or_recall(self, source: Source, image_id: str | int | None) -> ImageInput:
        key: Hashable
        if isinstance(source, Image.Image):
            source = upright_rgb(source)
            key = source.size, xxh3_64_intdigest(source.tobytes())
        elif isinstance(source, str | PathLike) and Path(source).is_file():
            status = Path(source).stat()
            key = str(source), image_id, status.st_ino, status.st_ctime_ns, status.st_size
        else:
            key = object()  # It equals no other key, so arrays and dicts are read every time.
        if key not in self._remembered:
            self._remembered = {key: self._from_source(source, image_id)}
        return self._remembered[key]

    def _read_joined(self, scene: Source, features: Source, image_id: str | int | None) -> ImageInput:
        if not self._recipe.width:
            raise InputError("--join", f"{self._run.name} was trained on {self._recipe}", "Leave it out.")
        described = image_record(scene, "the scene", image_id, self._box_format)
        if isinstance(described, PhotoFile) or not described.scene:
            remedy = "Give the scene first, and features after --join."
            raise InputError(described.place, "is not a scene graph", remedy)
        detected = self._read_or_recall(features, image_id)
        regions = joined(detected.regions.unpacked("", detected.name), described)
        regions = replace(regions, is_sized=detected.is_sized, cautions=described.cautions)
        image = self._from_regions(regions, detected.photo, detected.name)
        return image._replace(cautions=detected.cautions + image.cautions)

    def _from_source(self, source: Source, image_id: str | int | None) -> ImageInput:
        found = image_record(source, "the image", image_id, self._box_format)
        path = Path(source) if isinstance(source, str | PathLike) else None
        if isinstance(found, PhotoFile):
            return self._from_photo(found.photo(), path)
        if path and self._recipe.extractor != "file":
            problem = f"is not a photo, and {self._run.name} was trained on regions from {self._recipe}"
            remedy = "Give a photo: other features mean nothing to it. A scene takes its photo after --join."
            raise InputError(path, problem, remedy)
        name = f"{path.name}, image {found.image_id}" if path else ""
        return self._from_regions(found, None, name)

    def _from_photo(self, photo: Image.Image, path: Path | None) -> ImageInput:
        place = str(path or "the photo")
        if not self._recipe.width:
            problem = f"is a photo, but {self._run.name} was trained on {self._recipe}"
            remedy = (
                "Give its scene graph, or a detector's boxes for it as COCO, YOLO, Pascal VOC or VRD. "
                "To draw those on the photo, add it after --photo."
            )
            raise InputError(place, problem, remedy)
        if self._recipe.extractor == "file":
            problem = f"is a photo, but {self._run.name} was trained on features from an outside detector"
            raise InputError(place, problem, "Give a feature file from that same detector.")
        regions, patches = self._photo_encoder.extract(photo, place)
        image = self._from_regions(regions, photo, path.name if path else "")
        return image._replace(ground=partial(self._photo_encoder.ground, image.regions.features, patches))

    def _from_regions(self, regions: Regions, photo: Image.Image | None, name: str) -> ImageInput:
        """Every image passes through here, to be checked and rounded."""
        check_regions(regions, regions.place)
        cautions = tuple(f"{name or 'the image'}: {caution}" for caution in regions.cautions)
        for caution in cautions:
            self._warner.warn(caution)
        self._require_feature_width(regions)
        if not photo and (oddity := odd_boxes(regions)):
            remedy = "To take them as they are, add --boxes xyxy (boxes= in Python)."
            raise InputError(regions.place, oddity, remedy)
        return ImageInput(PackedImages.of(regions), photo, name, is_sized=regions.is_sized, cautions=cautions)

    def _require_feature_width(self, regions: Regions) -> None:
        width = regions.features.shape[1]
        if width == self._recipe.width:
            return
        if not width:
            problem = f"has no features, but {self._run.name} was trained on {self._recipe}"
            raise InputError(regions.place, problem, "Give its photo or feature file after --join.")
        problem = f"the features are {width:,} wide, but {self._run.name} was trained on {self._recipe}"
        raise InputError(regions.place, problem, "Give features that were made in the same way.")

    def _with_relations_checked(self, image: ImageInput) -> ImageInput:
        """A model that was trained on relations needs them, or it would answer from an empty graph."""
        settings = self._run.config.model
        if settings.get("image_graph") != RELATIONS:
            return image
        place = image.name or "the image"
        scene = image.regions.scenes
        # A scene graph may truly have no relations. A photo's scene is only the detector's names.
        if scene is None or (image.photo and not len(scene.relations)):
            problem = f"has no relations, and {self._run.name} was trained on them"
            raise InputError(place, problem, "Give its scene graph, with the photo or features after --join.")
        given_width = scene.edge_attr.shape[1]
        trained_width = settings.get("edge_attr_width", given_width)
        if not len(scene.relations) or given_width == trained_width:
            return image
        if self._run.is_builtin and not trained_width:  # It is for anyone's scenes, which may have scores.
            caution = f"{place}: {self._run.name} does not read the numbers on its relations"
            self._warner.warn(caution)
            return image._replace(cautions=(*image.cautions, caution))
        problem = f"has {given_width} values on an edge, and {self._run.name} takes {trained_width}"
        raise InputError(place, problem, "Give the edge_attr that training had.")
