"""Pretrained networks: photos to regions, and text to vectors. Listing them loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import Part, Registry

if TYPE_CHECKING:
    from dcgcn_preprocess.encoders.base import Extractor
    from dcgcn_preprocess.records.recipe import FeatureRecipe

DISTINCT = "distinct"  # A recipe without this setting keeps duplicate boxes, as the first release did.
DEFAULT_EXTRACTOR, NONE = "owlvit", "none"
PRECISIONS = ("bf16", "fp32")
# Any other name is an image encoder's.
EXTRACTORS = {
    DEFAULT_EXTRACTOR: "composed.ComposedExtractor",
    "siglip": "siglip.SiglipExtractor",
    "tiles": "siglip.TilesExtractor",
    "detr": "detr.DetrExtractor",
    "grid": "grid.GridExtractor",
}
IMAGE_ENCODERS = Registry("image_encoder", *EXTRACTORS, "file")
JOINT_ENCODERS = Registry("joint_encoder", "blip", NONE)
TEXT_ENCODERS = Registry("text_encoder", NONE)


def register_image_encoder(name: str) -> Callable[[Part], Part]:
    """Register a subclass of `ImageEncoder`, so that `--extractor NAME` chooses it."""
    return IMAGE_ENCODERS.register(name)


def register_joint_encoder(name: str) -> Callable[[Part], Part]:
    """Register a subclass of `JointEncoder`, so that `--joint-encoder NAME` chooses it."""
    return JOINT_ENCODERS.register(name)


def register_text_encoder(name: str) -> Callable[[Part], Part]:
    """Register a subclass of `TextEncoder`, so that `--set text_encoder=NAME` chooses it."""
    return TEXT_ENCODERS.register(name)


@dataclass(frozen=True)
class ExtractorOptions:
    """The flags that choose an extractor. None leaves a choice to the feature set, or to the default."""

    extractor: str | None = None
    device: str = "auto"
    size: int | None = None
    regions: int | None = None
    keep_duplicates: bool = False
    detector: str | None = None
    joint_encoder: str | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not (64 <= self.size <= 1344 and self.size % 32 == 0):
            remedy = "Give a multiple of 32 from 64 to 1344."
            raise InputError("--size", f"{self.size} cannot be used", remedy)
        if self.regions is not None and self.regions < 1:
            raise InputError("--regions", f"{self.regions} cannot be used", "Give 1 or more.")
        if self.precision not in (None, *PRECISIONS):
            raise InputError("--precision", f"{self.precision} cannot be used", "Give bf16 or fp32.")

    @property
    def asks_for_photos(self) -> bool:
        return any((self.extractor, self.size, self.regions, self.detector, self.joint_encoder))

    def continuing(self, begun: "FeatureRecipe") -> "ExtractorOptions":
        """With what is left open taken from a set's recipe."""
        settings = begun.settings
        return replace(
            self,
            extractor=begun.extractor,
            size=self.size or settings.get("size"),
            regions=self.regions or settings.get("regions"),
            keep_duplicates=self.keep_duplicates or DISTINCT not in settings,
            detector=self.detector or settings.get("detector", NONE),
            joint_encoder=self.joint_encoder or settings.get("joint_encoder", NONE),
            precision=self.precision or begun.precision,
        )


def load_extractor(options: ExtractorOptions, begun: "FeatureRecipe | None" = None) -> "Extractor":
    """`begun` is the recipe of a set or a run, whose models, revisions and precision are then used again.

    No network is loaded until it is needed.
    """
    from dcgcn_preprocess.encoders.pretrained import Pretrained, model_name

    # --size and --keep-duplicates are DETR's, so alone they choose it.
    default = "siglip" if options.size or options.keep_duplicates else DEFAULT_EXTRACTOR
    name = options.extractor
    if name and name not in EXTRACTORS and name not in IMAGE_ENCODERS:
        name = model_name(name)
    if begun and begun.extractor != "file" and name in (None, begun.extractor):
        options = options.continuing(begun)
    else:
        options, begun = replace(options, extractor=name or default), None
    module, _, kind = EXTRACTORS.get(options.extractor or "", EXTRACTORS[DEFAULT_EXTRACTOR]).partition(".")
    if module != "composed" and {options.detector, options.joint_encoder} - {None, NONE}:
        remedy = f"Leave out --extractor {options.extractor}, or give it an image encoder's id or folder."
        raise InputError("--detector and --joint-encoder", f"do not go with {options.extractor}", remedy)
    pretrained = Pretrained(options.device, options.precision, begun.revisions if begun else {})
    return getattr(import_module(f"{__name__}.{module}"), kind)(pretrained, options)
