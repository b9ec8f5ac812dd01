"""What the page does for a visitor: it reads their upload once, and answers their questions about it."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.photos import read_photo
from dcgcn_preprocess.records.scene import Scene
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.predictor import Predictor
from dcgcn_pyg.cli.serve_uploads import FEATURES, PHOTO, SCENE, files_by_kind
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.explain.explanation import Explanation

KEPT_SIDE = 1280  # of a photo that has been encoded, and is only drawn from then on
_EXAMPLES = {
    PHOTO: "JPEG, PNG, WebP, TIFF or BMP",
    SCENE: ".json, or boxes as COCO, YOLO, Pascal VOC or VRD",
    FEATURES: ".npz or .tsv",
}
_SEVERAL_IMAGES = "holds several images"  # the problem that the readers name
_ABOUT_COMMANDS = re.compile(r"--\w|[Cc]heck the path|not another field")


class Upload(NamedTuple):
    image: ImageInput
    name: str
    regions: int
    scene: Scene | None
    is_unfamiliar: bool | None
    cautions: Sequence[str] = ()  # what the terminal would have warned of as it was read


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
            files = files_by_kind(paths, f"Upload a {self.wanted}.")
            if missing := [kind for kind in self.needs if kind not in files]:
                raise InputError("the upload", f"has no {missing[0]}", f"Upload a {self.wanted}.")
            # A scene is also joined to features for a run that does not need its relations.
            source, *join = (files[kind] for kind in (SCENE, self._sensed) if kind in files)
            with self._predictor._warner.collecting() as cautions:
                image = self._read_one(source, join[0] if join else None, files.get(PHOTO))
            photo = image.photo or (read_photo(files[PHOTO]) if PHOTO in files else None)
        finally:
            self._predictor._images.forget()
            for path in paths:
                shutil.rmtree(path.parent, ignore_errors=True)
        names = ", ".join(path.name for path in paths)
        upload = self._kept(image._replace(photo=photo, name=source.name), names, has_scene=SCENE in files)
        return upload._replace(cautions=list(map(self._without_paths, cautions)))

    def read_own(self, path: Path, image_id: str | None) -> Upload:
        """A file that was named on the command line. It is trusted, and stays where it is."""
        image = self._predictor._images.read(path, image_id)
        self._predictor._images.forget()
        return self._kept(image, image.name, has_scene=SCENE in self.needs)

    def _read_one(self, source: Path, join: Path | None, photo: Path | None) -> ImageInput:
        """Among the images of a file, the photo's name chooses."""
        try:
            return self._predictor._images.read(source, None, join)
        except InputError as error:
            if error.problem != _SEVERAL_IMAGES or photo == source:
                raise
            if not photo:
                remedy = "Upload it together with the photo to ask about, or upload a file with one image."
                raise InputError(error.place, error.problem, remedy) from error
        return self._predictor._images.read(source, photo.name, join)

    def _kept(self, image: ImageInput, name: str, has_scene: bool) -> Upload:
        if image.photo:
            image.photo.thumbnail((KEPT_SIDE, KEPT_SIDE))
        scenes = image.regions.scenes
        scene = scenes.unpacked() if scenes and has_scene else None
        return Upload(image, name, len(image.regions.boxes), scene, self._predictor._is_unfamiliar(image))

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
        return re.sub(rf"(?<=\s){re.escape(self.run.name)}(?= (was|knows|takes|looks))", "this run", text)
