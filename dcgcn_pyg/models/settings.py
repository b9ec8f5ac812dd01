"""Each model's settings. They import no torch, so that a mistyped one is reported at once."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]


class DCGCNSettings(Struct, tag="dcgcn", tag_field="name", forbid_unknown_fields=True, kw_only=True):
    """The defaults are the paper's."""

    hidden: Positive = 512
    word_width: Positive = 300
    image_layers: Count = 4
    question_layers: Count = 4
    alignment: Literal["transformer", "literal"] = "transformer"
    alignment_levels: Positive = 4
    heads: Positive = 8
    dropout: Share = 0.1
    question_only: bool = False
    backend: Literal["auto", "fused", "scatter"] = "auto"

    def __post_init__(self) -> None:
        if self.alignment == "transformer" and self.hidden % self.heads:
            raise ValueError(f"model.heads ({self.heads}) must divide model.hidden ({self.hidden})")


ModelSettings = DCGCNSettings
