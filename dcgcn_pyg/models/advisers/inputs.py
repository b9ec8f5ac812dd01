"""The first vectors of a question's words and its photo's regions, in a model on the advisers."""

from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import Encoders, VQABatch

from .briefs import MATCH_WIDTH, OTHER_PHRASE, Briefing


class Inputs(nn.Module):
    def __init__(
        self, encoders: Encoders, feature_width: int, text_width: int, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.state = nn.Linear(encoders.joint_width, hidden) if encoders.joint_width else None
        self.word = nn.Linear(text_width, hidden)
        self.role = nn.Embedding(OTHER_PHRASE + 1, hidden)
        self.appearance = nn.Linear(feature_width - encoders.key_width, hidden)
        self.box = nn.Linear(4, hidden, bias=False)
        self.match = nn.Linear(MATCH_WIDTH, hidden, bias=False)
        nn.init.normal_(self.role.weight, std=0.3)

    def words(self, batch: VQABatch, briefing: Briefing, vectors: Tensor) -> Tensor:
        """`[W, hidden]`, from the joint encoder's states and the words' own `vectors` `[W, text_width]`."""
        assert batch.grounding is not None
        words = self.word(vectors) + self.role(briefing.roles)
        if self.state:
            words = words + self.dropout(self.state(normed(batch.grounding.states.to(vectors))))
        return normed(words)

    def regions(self, batch: VQABatch, briefing: Briefing, appearance: Tensor) -> Tensor:
        """`[R, hidden]`, from what each region looks like, where it is, and how it matches the question."""
        corners = batch.boxes / batch.image_sizes.repeat(1, 2)[batch.region_batch]
        return normed(self.appearance(appearance) + self.box(4 * corners - 2) + self.match(briefing.matches))


def normed(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])
