"""Each model's settings, with its paper's as defaults. They import no torch, so a slip is named at once."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Level = Literal["word", "phrase", "question"]
LEVELS: tuple[Level, ...] = get_args(Level)


class _Settings(Struct, tag_field="name", forbid_unknown_fields=True, kw_only=True):
    pass


class DCGCNSettings(_Settings, tag="dcgcn", kw_only=True):
    hidden: Positive = 512
    word_width: Positive = 300
    image_layers: Count = 4
    question_layers: Count = 4
    image_graph: Literal["pruned", "complete"] = "pruned"
    question_graph: Literal["pruned", "complete"] = "pruned"
    spatial_classes: bool = False
    relatedness: bool = False
    gated_graphs: bool = False
    answer_vectors: bool = False
    alignment: Literal["transformer", "literal"] = "transformer"
    alignment_levels: Count = 4
    heads: Positive = 8
    dropout: Share = 0.1
    question_only: bool = False
    backend: Literal["auto", "fused", "scatter"] = "auto"

    def __post_init__(self) -> None:
        if self.alignment == "transformer" and self.hidden % self.heads:
            raise ValueError(f"model.heads ({self.heads}) must divide model.hidden ({self.hidden})")


class HieCoAttSettings(_Settings, tag="hiecoatt", kw_only=True):
    hidden: Positive = 512
    word_width: Positive = 512
    answer_hidden: Positive = 1024
    dropout: Share = 0.5
    coattention: Literal["alternating", "parallel"] = "alternating"
    rounds: Positive = 1
    attend_to: Literal["both", "image", "question"] = "both"
    convolution: bool = True
    uniform_levels: tuple[Level, ...] = ()

    def __post_init__(self) -> None:
        if self.rounds > 1 and (self.coattention, self.attend_to) != ("alternating", "both"):
            raise ValueError("model.rounds needs alternating co-attention that attends to both sides")


class BUTDSettings(_Settings, tag="butd", kw_only=True):
    hidden: Positive = 1024
    word_width: Positive = 300
    answer_hidden: Positive = 2048
    dropout: Share = 0.2
    answer_dropout: Share = 0.5
    layer_norm: bool = False


ModelSettings = DCGCNSettings | HieCoAttSettings | BUTDSettings
