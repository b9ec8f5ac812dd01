"""Operations on packed rows give what they would for each sample alone."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from dcgcn_pyg.nn.layout import SAMPLES_PER_CPU_GROUP, Layout

HEAD_WIDTH = 4


@given(seed=st.integers(0, 999), heads=st.integers(1, 3), longest=st.sampled_from([1, 5, 20]))
def test_attention_on_packed_rows_follows_its_equation(seed, heads, longest):
    torch.manual_seed(seed)
    counts = torch.randint(1, longest + 1, (2, 2 * SAMPLES_PER_CPU_GROUP))  # Enough for two groups.
    words = Layout(counts[0].numpy(), torch.device("cpu"), "words")
    regions = Layout(counts[1].numpy(), torch.device("cpu"), "regions")
    leaves = [
        torch.randn(len(layout.batch), heads * HEAD_WIDTH, dtype=torch.float64, requires_grad=True)
        for layout in (words, regions, regions)
    ]
    query, key, value = (rows.unflatten(1, (heads, HEAD_WIDTH)).transpose(0, 1) for rows in leaves)
    scores = (query @ key.mT / HEAD_WIDTH**0.5).masked_fill(words.batch[:, None] != regions.batch, -torch.inf)
    true = (scores.softmax(dim=2) @ value).transpose(0, 1).flatten(1)

    found = words.attend(*leaves, regions, heads)
    torch.testing.assert_close(found, true)
    direction = torch.randn_like(true)
    torch.testing.assert_close(
        torch.autograd.grad(found, leaves, direction), torch.autograd.grad(true, leaves, direction)
    )
