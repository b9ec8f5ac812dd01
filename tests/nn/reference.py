"""The paper's layer written out densely in float64, sharing no code with the product."""

import torch


def dense_layer(
    weights,
    x_source,
    x_target,
    edge_index,
    edge_attr=None,
    *,
    edge_type=None,
    heads=1,
    slope=0.0,
    residual=True,
    relu=True,
):
    """One target at a time, on the concatenation `[h_i, h_j]` as in the paper. Returns output and alpha."""
    w_a = torch.cat([weights["lin_target.weight"], weights["lin_source.weight"]], dim=1)
    w = weights["att"].reshape(heads, -1)
    values = x_source @ weights["lin_value.weight"].T + weights.get("lin_value.bias", 0)
    rows, alpha = [], x_source.new_zeros(edge_index.size(1), heads)
    for i in range(len(x_target)):
        edges = (edge_index[1] == i).nonzero()[:, 0]
        j = edge_index[0, edges]
        z = torch.cat([x_target[i].expand(len(j), -1), x_source[j]], dim=1) @ w_a.T
        z = z + weights.get("lin_target.bias", 0)
        if edge_attr is not None:
            z = z + edge_attr[edges] @ weights["lin_edge.weight"].T
        sent = values[j]
        if edge_type is not None:
            to_score, to_message = weights["relations"][:, edge_type[edges]].flatten(2)
            z, sent = z + to_score, sent + to_message
        z = torch.where(z > 0, z, slope * z).unflatten(1, w.shape)
        share = (z * w).sum(dim=2).softmax(dim=0)
        alpha = alpha.index_put((edges,), share)
        rows.append((share[..., None] * sent.unflatten(1, w.shape)).sum(dim=0).flatten())
    out = torch.stack(rows)
    if residual:
        out = out + (x_target @ weights["lin_root.weight"].T if "lin_root.weight" in weights else x_target)
    return out.relu() if relu else out, alpha


def assert_matches_paper(conv, x, edge_index, edge_attr=None, tolerance=1e-4, edge_type=None):
    """Output, alpha, and the gradient of every input and weight, under a loss that uses both results."""
    pair = x if isinstance(x, tuple) else (x, x)
    inputs = [tensor.detach().requires_grad_() for tensor in (*pair, edge_attr) if tensor is not None]
    out, (_, alpha) = conv(
        (inputs[0], inputs[1]), edge_index, *inputs[2:], edge_type=edge_type, return_attention_weights=True
    )

    exact = [tensor.detach().cpu().double().requires_grad_() for tensor in inputs]
    weights = {
        name: value.detach().cpu().double().requires_grad_() for name, value in conv.named_parameters()
    }
    settings = {
        "heads": conv.heads,
        "slope": getattr(conv.act, "negative_slope", 0),
        "residual": conv.residual,
        "edge_type": None if edge_type is None else edge_type.cpu(),
    }
    plain_edges = torch.tensor(edge_index.tolist(), dtype=torch.long)
    true_out, true_alpha = dense_layer(weights, exact[0], exact[1], plain_edges, *exact[2:], **settings)

    generator = torch.Generator().manual_seed(1)
    d_out, d_alpha = (torch.randn(t.shape, generator=generator).double() for t in (true_out, true_alpha))
    loss = (out * d_out.to(out)).sum() + (alpha * d_alpha.to(alpha)).sum()
    true_loss = (true_out * d_out).sum() + (true_alpha * d_alpha).sum()
    gradients = torch.autograd.grad(loss, [*inputs, *conv.parameters()], materialize_grads=True)
    true_gradients = torch.autograd.grad(true_loss, [*exact, *weights.values()], materialize_grads=True)
    for found, true in zip((out, alpha, *gradients), (true_out, true_alpha, *true_gradients), strict=True):
        scale = max(1.0, true.abs().max().item()) if true.numel() else 1.0
        torch.testing.assert_close(found.cpu().double(), true, rtol=0, atol=tolerance * scale)


def random_edges(sources, targets, count):
    """Unsorted, with duplicates and self-loops."""
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def randomised(conv):
    """Biases start at zero, where a kernel that ignored them would pass."""
    with torch.no_grad():
        for name, value in conv.named_parameters():
            if name.endswith("bias"):
                value.normal_()
    return conv


def dense_guided_layer(
    weights,
    x,
    edge_index,
    instruction,
    batch,
    *,
    weighting,
    traits=None,
    edge_type=None,
    edge_attr=None,
    label_edge=None,
):
    """Each edge as a whole vector, and one-hot matrices to gather and sum. Returns output and alpha."""

    def linear(name, rows):
        return rows @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def one_hot(index, size):
        return (index[:, None] == torch.arange(size)).double()

    edges, steer = edge_index.size(1), linear("lin_steer", instruction)
    sources, targets = (one_hot(ends, len(x)) for ends in edge_index)
    labelled = one_hot(torch.arange(edges) if label_edge is None else label_edge, edges).T
    before, after = [torch.ones(edges, 1)], [] if edge_attr is None else [labelled @ edge_attr]
    if traits is not None:
        keys = linear("lin_key", traits)
        before.append(sum((sources @ part) * (targets @ part) for part in keys.chunk(4, dim=1)) / 4)
    if edge_type is not None:
        before.append(
            labelled @ one_hot(edge_type, steer.size(2) - sum(each.size(1) for each in before + after))
        )
    score = torch.einsum("ek,esk->es", torch.cat(before + after, dim=1).double(), steer[batch[edge_index[1]]])
    odds = torch.where(score > 0, 1 + score, score.exp()) if weighting == "sigmoid" else score.exp()
    alpha = odds / (1 + odds if weighting == "sigmoid" else targets @ targets.T @ odds)
    return torch.einsum("ei,es,ej,js...->is...", targets, alpha, sources, x), alpha
