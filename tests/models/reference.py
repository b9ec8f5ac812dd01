"""DC-GCN for one question, written out densely in float64, sharing no code with the product."""

import torch

from tests.nn.reference import dense_layer


def dense_dcgcn(weights, settings, tokens, word_edges, features, region_edges):
    """Logits `[answers]`."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        centred = x - x.mean(dim=-1, keepdim=True)
        scaled = centred / (centred.square().mean(dim=-1, keepdim=True) + 1e-5).sqrt()
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def channel(name, x, edges, layers):
        for layer in range(layers):
            prefix = f"{name}.{layer}."
            own = {
                key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)
            }
            x, _ = dense_layer(own, x, x, edges)
        return x

    def attention(name, x, context):
        parts = linear(f"{name}.query", x), linear(f"{name}.key", context), linear(f"{name}.value", context)
        heads = zip(*(part.chunk(settings.heads, dim=1) for part in parts), strict=True)
        merged = linear(f"{name}.merge", torch.cat([dot_product(*head) for head in heads], dim=1))
        return norm(f"{name}.norm", x + merged)

    def feed_forward(name, x):
        return norm(f"{name}.norm", x + linear(f"{name}.narrow", linear(f"{name}.widen", x).relu()))

    def pool(name, x):
        shares = linear(f"{name}.score.2", linear(f"{name}.score.0", x).relu()).softmax(dim=0)
        return linear(f"{name}.project", (shares * x).sum(dim=0))

    levels, literal = range(settings.alignment_levels), settings.alignment == "literal"
    q = lstm(weights, weights["embedding.weight"][tokens])
    q = channel("question_gcn", q, word_edges, settings.question_layers)
    for level in levels:
        name = f"alignment.word_levels.{level}"
        if literal:
            q = dot_product(q, q, q)
        else:
            q = feed_forward(f"{name}.feed_forward", attention(f"{name}.among_words", q, q))
    fused = pool("pool_words", q)

    if not settings.question_only:
        v = linear("project_regions", (features - weights["feature_mean"]) * weights["feature_scale"])
        v = channel("image_gcn", v, region_edges, settings.image_layers)
        aligned = q if literal else v
        for level in levels:
            name = f"alignment.region_levels.{level}"
            if literal:
                aligned = dot_product(aligned, v, v)
            else:
                aligned = attention(f"{name}.among_regions", aligned, aligned)
                aligned = feed_forward(f"{name}.feed_forward", attention(f"{name}.to_words", aligned, q))
        fused = fused + pool("pool_regions", aligned)
    return linear("classifier", norm("norm", fused))


def dot_product(query, key, value):
    return (query @ key.T / query.size(1) ** 0.5).softmax(dim=1) @ value


def lstm(weights, inputs):
    hidden = cell = inputs.new_zeros(weights["lstm.weight_hh_l0"].size(1))
    bias, states = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"], []
    for x in inputs:
        gates = weights["lstm.weight_ih_l0"] @ x + weights["lstm.weight_hh_l0"] @ hidden + bias
        enter, forget, candidate, leave = gates.chunk(4)
        cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
        hidden = leave.sigmoid() * cell.tanh()
        states.append(hidden)
    return torch.stack(states)
