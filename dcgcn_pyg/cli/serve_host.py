"""What the page does for a visitor: it reads their upload once, and answers their questions about it."""

import gc
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import BinaryIO, NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.photos import read_photo
from dcgcn_preprocess.records.scene import Scene
from dcgcn_pyg.api.explaining import without_run_folder
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.photo_fit import on_photo
from dcgcn_pyg.api.predictor import Predictor
from dcgcn_pyg.api.question_reader import unknown_words
from dcgcn_pyg.cli import serve_example
from dcgcn_pyg.cli.serve_remedies import for_a_visitor
from dcgcn_pyg.cli.serve_uploads import FEATURES, PHOTO, SCENE, files_by_kind
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.explain.fonts import width_of

MOST_SUGGESTED = 3
LONGEST_NAME = 60  # characters of an uploaded file's name
KEPT_SIDE = 1280  # of a photo that has been encoded, and is only drawn from then on
_EXAMPLES = {
    PHOTO: "JPEG, PNG, WebP, HEIC, DICOM and more",
    SCENE: ".json, or boxes as COCO, YOLO, Pascal VOC or VRD",
    FEATURES: ".npz or .tsv",
}
_SEVERAL_IMAGES = "holds several images"  # the problem that the readers name


class Upload(NamedTuple):
    image: ImageInput
    name: str
    regions: int
    scene: Scene | None
    is_unfamiliar: bool | None
    cautions: Sequence[str] = ()  # what the terminal would have warned of as it was read
    questions: Sequence[str] = ()  # that were written for this image


class Host:
    """Holds the predictor, and nothing of any visitor. Call one method at a time."""

    def __init__(self, predictor: Predictor, folder: Path) -> None:
        self._predictor, self._folder, self.run = predictor, folder, predictor._run
        recipe = self.run.origin.features
        self._sensed = FEATURES if recipe.extractor == "file" else PHOTO
        takes_scene = not recipe.width or self.run.config.model.get("image_graph") == RELATIONS
        self.needs = [SCENE] * takes_scene + [self._sensed] * bool(recipe.width)
        self._example: Upload | None = None
        predictor._load_everything()

    @property
    def wanted(self) -> str:
        return " together with its ".join(f"{kind} ({_EXAMPLES[kind]})" for kind in self.needs)

    @property
    def has_example(self) -> bool:
        """Another detector's features cannot be made up, and neither can the numbers on relations."""
        return FEATURES not in self.needs and not self.run.config.model.get("edge_attr_width")

    def example(self) -> Upload:
        """It is read as an upload is, the first time that someone asks for it."""
        if not self._example:
            paths = [self._new_path("example.png")]
            serve_example.write_picture(paths[0])
            if SCENE in self.needs:
                paths.append(self._new_path("example.json"))
                serve_example.write_scene(paths[1])
            upload = self.read(paths)
            self._example = upload._replace(name="A made-up example", questions=serve_example.QUESTIONS)
        return self._example

    def questions_for(self, upload: Upload) -> list[str]:
        """Questions to try: those whose words the run knows, or failing that, the one that comes closest."""
        reader = self._predictor._questions
        unknown_counts = {}
        for question in (*upload.questions, *serve_example.general_questions(upload.scene)):
            with suppress(InputError), self._predictor._warner.collecting():
                (tree,) = reader.parse_or_refuse({"the question": question})
                unknown_counts[question] = len(unknown_words(self.run, question, tree))
        known = [question for question, count in unknown_counts.items() if not count]
        return known[:MOST_SUGGESTED] or sorted(unknown_counts, key=unknown_counts.__getitem__)[:1]

    def receive(self, files: Sequence[tuple[str, BinaryIO]]) -> Upload:
        """From each file's name and content."""
        paths = [self._new_path(name) for name, _ in files]
        try:
            for path, (_, content) in zip(paths, files, strict=True):
                with path.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
            return self.read(paths)
        finally:
            _delete(paths)

    def read(self, paths: Sequence[Path]) -> Upload:
        """The files are deleted, whatever becomes of them."""
        try:
            files = files_by_kind(paths, f"Upload a {self.wanted}.")
            if missing := [kind for kind in self.needs if kind not in files]:
                raise InputError("the upload", f"has no {missing[0]}", f"Upload a {self.wanted}.")
            # A scene is also joined to features for a run that does not need its relations.
            source, *join = (files[kind] for kind in (SCENE, self._sensed) if kind in files)
            with self._predictor._warner.collecting():
                image = self._read_one(source, join[0] if join else None, files.get(PHOTO))
            image = image._replace(name=source.name, cautions=tuple(map(self._without_paths, image.cautions)))
            if PHOTO in files and not image.photo:
                image = on_photo(image, read_photo(files[PHOTO]))
        finally:
            self._predictor._images.forget()
            _delete(paths)
        return self._kept(image, ", ".join(path.name for path in paths), has_scene=SCENE in files)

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
            if error.problem != _SEVERAL_IMAGES or photo in (None, source):
                raise
        assert photo is not None
        return self._predictor._images.read(source, photo.name, join)

    def _kept(self, image: ImageInput, name: str, has_scene: bool) -> Upload:
        if image.photo:
            image.photo.thumbnail((KEPT_SIDE, KEPT_SIDE))
        scenes = image.regions.scenes
        scene = scenes.unpacked() if scenes and has_scene else None
        is_unfamiliar = self._predictor._is_unfamiliar(image)
        cautions = list(map(self._without_paths, self._predictor._image_cautions(image)))
        return Upload(image, name, len(image.regions.boxes), scene, is_unfamiliar, cautions)

    def answer(self, upload: Upload, question: str) -> Explanation:
        """The explanation holds what the terminal would have warned of, so nothing is logged."""
        with self._predictor._warner.collecting():
            return self._predictor.explain(upload.image, question)

    def forget_leftovers(self) -> None:
        """Drawing leaves texts in a cache, and photos in figures that only the garbage collector frees."""
        width_of.cache_clear()
        gc.collect()

    def message_of(self, error: InputError) -> str:
        return self._without_paths(f"{error.place}: {error.problem}. {for_a_visitor(error.remedy)}".rstrip())

    def _new_path(self, name: str) -> Path:
        """Each file gets a folder of its own."""
        safe_name = re.sub(r"[^\w .,()+-]", "_", name[-LONGEST_NAME:]).strip(". ") or "upload"
        return Path(mkdtemp(dir=self._folder), safe_name)

    def _without_paths(self, text: str) -> str:
        text = re.sub(rf"{re.escape(str(self._folder))}[/\\]\w+[/\\]", "", text)
        return without_run_folder(self.run, text)


def _delete(paths: Sequence[Path]) -> None:
    for path in paths:
        shutil.rmtree(path.parent, ignore_errors=True)
