"""A new photo through the pretrained networks that made a run's training features."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from dcgcn_preprocess import encoders
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.rounding import RoundedGrounding, RoundedMatrix
from dcgcn_preprocess.encoders.base import Extractor, Seen
from dcgcn_preprocess.encoders.grounder import Grounder, PhotoQuestions
from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.runs.folder import Run


class PhotoEncoder:
    """Loads each network when it is first needed."""

    def __init__(self, run: Run, device: str) -> None:
        self._run = run
        self._device = device

    def load_networks(self) -> None:
        self._extractor.load_networks()

    def extract(self, photo: Image.Image, place: str) -> tuple[Regions, np.ndarray | None]:
        """The photo's regions, and its rounded patches `[P, C]` if there is a joint encoder."""
        (found,) = self._extractor.extract([self._extractor.resized(photo)])
        seen = Seen(*found)
        patches = None if seen.patches is None else RoundedMatrix.of(seen.patches).values()
        return seen.regions("", photo.size, place), patches

    def ground(
        self, features: np.ndarray, patches: np.ndarray | None, texts: Sequence[str], trees: Sequence[Tree]
    ) -> list[Grounding]:
        """Each question's rounded grounding, from the rounded features and patches of their photo."""
        groundings = self._grounder.ground([PhotoQuestions(features, patches, texts, trees)])
        return [RoundedGrounding.of(grounding).values() for grounding in groundings]

    @cached_property
    def _grounder(self) -> Grounder:
        return Grounder(self._extractor)

    @cached_property
    def _extractor(self) -> Extractor:
        recipe = self._run.origin.features
        extractor = encoders.load_extractor(encoders.ExtractorOptions(device=self._device), recipe)
        if not extractor.recipe.matches(recipe):
            problem = f"was trained on regions from {recipe}, which this version cannot extract"
            raise InputError(self._run.name, problem, "Upgrade dcgcn-pyg.")
        return extractor
