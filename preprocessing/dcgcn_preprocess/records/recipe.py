"""How the regions of a feature set were made."""

from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

READING_MARK = "+"  # In a revision, it is followed by how the model's own settings changed its use.


def commit_of(revision: str) -> str:
    """What the hub knows a recorded revision by."""
    return revision.partition(READING_MARK)[0]


def _shortened(revision: str) -> str:
    commit, mark, reading = revision.partition(READING_MARK)
    return f"{commit[:7]}{mark}{reading}"


class FeatureRecipe(Struct, frozen=True, omit_defaults=True):
    """How a feature set was made. A run accepts only sets made as its own was."""

    extractor: str
    width: int
    settings: dict[str, Any] = {}
    # Of photos, from format 3.
    revisions: dict[str, str] = {}  # of each pretrained model
    precision: str | None = None

    @property
    def is_grounded(self) -> bool:
        """Whether the questions about its photos meet a detector or a joint encoder."""
        return bool(self.settings.keys() & {"detector", "joint_encoder"})

    @property
    def has_joint_encoder(self) -> bool:
        return "joint_encoder" in self.settings

    def matches(self, other: "FeatureRecipe") -> bool:
        """Whether both give the same features, as far as they record it."""
        is_recorded = self.precision and other.precision
        return self == other if is_recorded else astuple(self)[:3] == astuple(other)[:3]

    def __str__(self) -> str:
        if not self.width:
            return "scene graphs without features"
        origin = "feature files" if self.extractor == "file" else self.extractor
        settings = "".join(f", {key} {value}" for key, value in self.settings.items())
        revisions = "/".join(map(_shortened, self.revisions.values()))
        version = f", revision {revisions}" * bool(revisions) + f", --precision {self.precision}" * bool(
            self.precision
        )
        return f"{origin} (width {self.width}{settings}{version})"
