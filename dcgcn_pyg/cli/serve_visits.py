"""What the page does for a visitor: it reads their upload once, and answers their questions about it."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.photos import read_photo
from dcgcn_preprocess.readers.sources import find_sources, is_photo
from dcgcn_preprocess.records.scene import Scene
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.predictor import Predictor
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.explain.explanation import Explanation

MAX_FILES, MAX_UPLOAD_MB, MAX_MEGAPIXELS = 3, 32, 64
KEPT_SIDE = 1280  # of a photo that has been encoded, and is only drawn from then on
PHOTO, SCENE, FEATURES = "photo", "scene graph", "feature file"
_KINDS = {".json": SCENE, ".jsonl": SCENE, ".npz": FEATURES, ".tsv": FEATURES}
_EXAMPLES = {PHOTO: "JPEG, PNG, WebP, TIFF or BMP", SCENE: ".json", FEATURES: ".npz or .tsv"}
_PHOTO_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP")
# Readers go by content. gzip can grow a thousand times, and HDF5 can link to other files.
_REFUSED_STARTS = (b"\x1f\x8b", b"\x89HDF")
_ABOUT_COMMANDS = re.compile(r"--\w|[Cc]heck the path|not another field")


class Upload(NamedTuple):
    image: ImageInput
    name: str
    regions: int
    scene: Scene | None
    is_unfamiliar: bool | None


class Host:
    """Holds the predictor, and nothing of any visitor. Call one method at a time."""

    def __init__(self, predictor: Predictor, folder: Path) -> None:
        self._predictor, self._folder, self.run = predictor, folder, predictor._run
        recipe = self.run.origin.features
        self._sensed = FEATURES if recipe.extractor == "file" else PHOTO
        takes_scene = not recipe.width or self.run.config.model.get("image_graph") == RELATIONS
        self.needs = [SCENE] * takes_scene + [self._sensed] * bool(recipe.width)
        predictor._load_everything()

    @property
    def wanted(self) -> str:
        return " together with its ".join(f"{kind} ({_EXAMPLES[kind]})" for kind in self.needs)

    def read(self, paths: Sequence[Path]) -> Upload:
        """The files are deleted, whatever becomes of them."""
        try:
            files = {self._kind_of(path): path for path in paths}
            if len(files) < len(paths):
                raise InputError("the upload", "has two files of one kind", "Upload one image at a time.")
            if missing := [kind for kind in self.needs if kind not in files]:
                raise InputError("the upload", f"has no {missing[0]}", f"Upload a {self.wanted}.")
            # A scene is also joined to features for a run that does not need its relations.
            source, *join = (files[kind] for kind in (SCENE, self._sensed) if kind in files)
            image = self._predictor._images.read(source, None, *join)
            photo = image.photo or (read_photo(files[PHOTO]) if PHOTO in files else None)
        finally:
            self._predictor._images.forget()
            for path in paths:
                shutil.rmtree(path.parent, ignore_errors=True)
        if photo:
            photo.thumbnail((KEPT_SIDE, KEPT_SIDE))
        regions = image.regions
        return Upload(
            image._replace(photo=photo, name=source.name),
            ", ".join(path.name for path in paths),
            len(regions.boxes),
            regions.scenes.unpacked() if regions.scenes and SCENE in files else None,
            self._predictor._is_unfamiliar(image),
        )

    def answer(self, upload: Upload, question: str) -> tuple[Explanation, list[str]]:
        """With what the terminal would have warned of."""
        with self._predictor._warner.collecting() as cautions:
            shown = self._predictor.explain(upload.image, question)
        if shown.unknown_words:
            cautions.append(f"training never had these words: {', '.join(shown.unknown_words)}")
        return shown, [self._without_paths(caution) for caution in cautions]

    def page_of(self, shown: Explanation) -> bytes:
        try:
            shown.save(path := self._folder / "explanation.html")
            return path.read_bytes()
        finally:
            path.unlink(missing_ok=True)

    def message_of(self, error: InputError, remedy: str) -> str:
        """`remedy` stands in for advice that only someone at the terminal could follow."""
        own = error.remedy if error.remedy and not _ABOUT_COMMANDS.search(error.remedy) else remedy
        return self._without_paths(f"{error.place}: {error.problem}. {own}")

    def _without_paths(self, text: str) -> str:
        text = re.sub(rf"{re.escape(str(self._folder))}[/\\]\w+[/\\]", "", text)
        return re.sub(
            rf"(?<=\s){re.escape(str(self.run.folder))}(?= (was|knows|takes|looks))", "this run", text
        )

    def _kind_of(self, path: Path) -> str:
        """A table or an archive could name other files on this machine, so neither is taken."""
        with path.open("rb") as file:
            start = file.read(8)
        kind = PHOTO if is_photo(path) else _KINDS.get(path.suffix.lower())
        if not start:
            raise InputError(path.name, "is empty", f"Upload a {self.wanted}.")
        if not kind or start.startswith(_REFUSED_STARTS) or (kind != PHOTO and find_sources([path]).photos):
            raise InputError(path.name, "is not a file that this page takes", f"Upload a {self.wanted}.")
        if kind == PHOTO and _pixels(path) > MAX_MEGAPIXELS * 10**6:
            raise InputError(path.name, f"has more than {MAX_MEGAPIXELS} million pixels", "Scale it down.")
        return kind


def _pixels(path: Path) -> int:
    """By the header. Whatever else is wrong with the file, `read_photo` names it."""
    with suppress(Exception), Image.open(path, formats=_PHOTO_FORMATS) as photo:
        return photo.width * photo.height
    return 0
