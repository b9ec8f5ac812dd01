"""The models for one question, written out densely in float64, sharing no code with the product."""

import math
from functools import partial
from itertools import permutations

import torch

from dcgcn_pyg.data.batch import DEPENDS, DESCRIBES, MATCHES, OVERLAPS, RELATES
from tests.nn.reference import dense_layer


def affine(weights, name, x):
    if (matrix := weights.get(f"{name}.weight")) is None:
        length, direction = (weights[f"{name}.parametrizations.weight.original{part}"] for part in "01")
        matrix = length * direction / direction.square().sum(dim=1, keepdim=True).sqrt()
    return x @ matrix.T + weights.get(f"{name}.bias", 0)


def normalized(weights, name, x):
    centred = x - x.mean(dim=-1, keepdim=True)
    scaled = centred / (centred.square().mean(dim=-1, keepdim=True) + 1e-5).sqrt()
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def standardized(weights, data):
    return (data["region"].x - weights["feature_mean"]) * weights["feature_scale"]


def dense_dcgcn(weights, settings, data):
    """Logits `[answers]`."""
    linear, norm = partial(affine, weights), partial(normalized, weights)

    def edges(kind, graph):
        if graph == "pruned":
            return data[kind].edge_index
        if graph == "relations":
            return torch.cat([data[RELATES].edge_index, data[RELATES].edge_index.flip(0)], dim=1)
        if graph == "none":
            return torch.empty(2, 0, dtype=torch.long)
        return (
            torch.tensor(list(permutations(range(data[kind[0]].num_nodes), 2)), dtype=torch.long)
            .view(-1, 2)
            .T
        )

    def channel(name, x, edges, layers, edge_attr=None, edge_type=None):
        for layer in range(layers):
            prefix = f"{name}.{layer}."
            own = {
                key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)
            }
            inner = {key.removeprefix("conv."): value for key, value in own.items()}
            if settings.conv != "dcgcn":
                summed = {"gatv2": dense_gatv2, "gine": dense_gine}[settings.conv](inner, x, edges, edge_attr)
            elif settings.gated_graphs:
                summed, _ = dense_layer(inner, x, x, edges, edge_attr, residual=False, relu=False)
            else:
                x, _ = dense_layer(own, x, x, edges, edge_attr, edge_type=edge_type)
                continue
            x = (
                norm(f"{prefix}norm", x + own["gate"] * summed)
                if settings.gated_graphs
                else (x + summed).relu()
            )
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
    q = lstm(weights, weights["embedding.weight"][data["word"].token])
    q = channel("question_gcn", q, edges(DEPENDS, settings.question_graph), settings.question_layers)
    for level in levels:
        name = f"alignment.word_levels.{level}"
        if literal:
            q = dot_product(q, q, q)
        else:
            q = feed_forward(f"{name}.feed_forward", attention(f"{name}.among_words", q, q))
    fused = pool("pool_words", q)

    if not settings.question_only:
        v = linear("project_regions", standardized(weights, data))
        (i, j), boxes, columns = edges(OVERLAPS, settings.image_graph), data["region"].box.tolist(), []
        if settings.spatial_classes:
            columns.append(
                torch.eye(11).double()[
                    [spatial_class(boxes[a], boxes[b]) - 1 for a, b in zip(i, j, strict=True)]
                ]
            )
        if settings.relatedness:
            mapped = linear("relatedness.mlp.2", linear("relatedness.mlp.0", v).relu())
            columns.append((mapped @ mapped.T)[i, j, None] / 8)
        edge_attr = torch.cat(columns, dim=1) if columns else None
        types = None
        if settings.image_graph == "relations":
            types = torch.cat([data[RELATES].edge_type, data[RELATES].edge_type + settings.num_relations])
            edge_attr = data[RELATES].edge_attr.repeat(2, 1)
        v = channel("image_gcn", v, torch.stack([i, j]), settings.image_layers, edge_attr, types)
        aligned = q if literal and levels else v
        for level in levels:
            name = f"alignment.region_levels.{level}"
            if literal:
                aligned = dot_product(aligned, v, v)
            else:
                aligned = attention(f"{name}.among_regions", aligned, aligned)
                aligned = feed_forward(f"{name}.feed_forward", attention(f"{name}.to_words", aligned, q))
        fused = fused + pool("pool_regions", aligned)
    joint = norm("norm", fused)
    if not settings.answer_vectors:
        return linear("classifier", joint)
    meant = weights["meanings.answer_vectors"] @ linear("meanings.to_vector", joint)
    return linear("classifier", joint) + meant / math.sqrt(settings.word_width)


def dense_gatv2(weights, x, edges, edge_attr):
    source, target = affine(weights, "lin_l", x)[edges[0]], affine(weights, "lin_r", x)[edges[1]]
    z = source + target + (0 if edge_attr is None else affine(weights, "lin_edge", edge_attr))
    receives = torch.arange(len(x))[:, None] == edges[1]
    shares = receives * (z.maximum(0.2 * z) @ weights["att"][0, 0]).exp()
    return shares / shares.sum(dim=1, keepdim=True).clamp(min=1e-300) @ source + weights["bias"]


def dense_gine(weights, x, edges, edge_attr):
    sent = x[edges[0]] if edge_attr is None else (x[edges[0]] + affine(weights, "lin", edge_attr)).relu()
    summed = (1 + weights["eps"]) * x + (torch.arange(len(x))[:, None] == edges[1]).double() @ sent
    return affine(weights, "nn.3", normalized(weights, "nn.1", affine(weights, "nn.0", summed)).relu())


def spatial_class(i, j):
    """From 1 to 11."""
    for number, outer, inner in ((1, i, j), (2, j, i)):
        if outer[0] <= inner[0] and outer[1] <= inner[1] and inner[2] <= outer[2] and inner[3] <= outer[3]:
            return number
    shared = math.prod(max(0, min(i[k + 2], j[k + 2]) - max(i[k], j[k])) for k in (0, 1))
    if shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (i, j)) - shared) >= 0.5:
        return 3
    right, down = ((j[k] + j[k + 2]) / 2 - (i[k] + i[k + 2]) / 2 for k in (0, 1))
    return 4 + int(math.degrees(math.atan2(down, right)) % 360 // 45)


def dense_hiecoatt(weights, settings, data):
    linear, tokens = partial(affine, weights), data["word"].token

    def summary(x, name, hidden, attended):
        return linear(f"{name}.2", hidden().tanh())[:, 0].softmax(dim=0) @ x if attended else x.mean(dim=0)

    def guided(x, name, guide, attended):
        def hidden():
            return linear(f"{name}.project", x) + (0 if guide is None else linear(f"{name}.guide", guide))

        return summary(x, f"{name}.score", hidden, attended)

    def coattention(level, q):
        name, is_uniform = f"coattention.{level}", level in settings.uniform_levels
        on_q, on_v = (
            not is_uniform and settings.attend_to != "image",
            not is_uniform and settings.attend_to != "question",
        )
        if settings.coattention == "parallel" and not is_uniform:
            c = (linear(f"{name}.affinity", q) @ v.T).tanh()
            wq, wv = linear(f"{name}.project_words", q), linear(f"{name}.project_regions", v)
            q_hat = summary(q, f"{name}.score_words", lambda: wq + c @ wv, on_q)
            return q_hat + summary(v, f"{name}.score_regions", lambda: wv + c.T @ wq, on_v)
        q_hat = guided(q, f"{name}.summarise", None, on_q and on_v)
        for turn in range(settings.rounds):
            v_hat = guided(v, f"{name}.to_regions.{turn}", q_hat, on_v)
            q_hat = guided(q, f"{name}.to_words.{turn}", v_hat, on_q)
        return q_hat + v_hat

    def convolved(name, width, padding):
        kernel = weights[f"phrases.{name}.weight"].unflatten(1, (width, -1)).mT
        return torch.conv1d(
            torch.nn.functional.pad(words.T, padding), kernel, weights[f"phrases.{name}.bias"]
        ).T.tanh()

    v, words = (
        linear("project_regions", standardized(weights, data)).tanh(),
        weights["embedding.weight"][tokens],
    )
    if settings.word_width != settings.hidden:
        words = linear("project_words", words)
    if settings.convolution:
        grams = (
            convolved("unigram", 1, (0, 0)),
            convolved("bigram", 2, (1, 0)),
            convolved("trigram", 3, (1, 1)),
        )
        phrases = torch.stack(grams).amax(dim=0)
    else:
        phrases = weights["phrases.weight"][tokens]
    states = lstm(weights, lstm(weights, phrases), layer=1)
    h_w = linear("head.word", coattention("word", words)).tanh()
    h_p = linear("head.phrase", torch.cat([coattention("phrase", phrases), h_w])).tanh()
    return linear(
        "classifier", linear("head.question", torch.cat([coattention("question", states), h_p])).tanh()
    )


def dense_butd(weights, settings, data):
    linear, v = partial(affine, weights), standardized(weights, data)
    q = lstm(weights, weights["embedding.weight"][data["word"].token])[-1]
    joined = torch.cat([weights["look_at_region.weight"], weights["look_for.weight"]], dim=1)
    hidden = torch.cat([v, q.expand(len(v), -1)], dim=1) @ joined.T + weights["look_at_region.bias"]
    v_hat = linear("score.1", hidden.relu())[:, 0].softmax(dim=0) @ v
    joint = linear("project_question", q).relu() * linear("project_image", v_hat).relu()
    joint = linear("head.0", joint).relu()
    return linear("classifier", normalized(weights, "head.2", joint) if settings.layer_norm else joint)


def dense_glimpse(weights, settings, data):
    def gelu(x):
        return x * (1 + (x / math.sqrt(2)).erf()) / 2

    def member(name):
        def linear(part, x):
            return affine(weights, f"{name}.{part}", x)

        def norm(part, x):
            return normalized(weights, f"{name}.{part}", x)

        words = linear("word", weights["embedding.weight"][data["word"].token])
        beside = torch.cat([0 * words[:1], words, 0 * words[:1]]).unfold(0, 3, 1)
        phrases = (
            torch.einsum("wik,oik->wo", beside, weights[f"{name}.phrase.weight"])
            + weights[f"{name}.phrase.bias"]
        )
        q = (words + 2 * gelu(phrases)).mean(dim=0)
        q = q + linear("think.3", gelu(linear("think.1", norm("think.0", q))))
        q = (q - q.mean()) / (q.var(correction=0) + 1e-5).sqrt()
        places = (4 * (data["region"].box / torch.tensor(data.image_size * 2)) - 2).double()
        v = gelu(norm("norm", linear("feature", standardized(weights, data)) + linear("place", places)))
        seen = dot_product(linear("look", q).view(settings.glimpses, -1), v, v).flatten()
        gate, shift = linear("steer", q).chunk(2)
        joint = gelu(linear("head.1", norm("head.0", linear("merge", seen) * gate + shift)))
        by_meaning = weights["answer_vectors"] @ linear("meaning", joint) / math.sqrt(settings.word_width)
        return (linear("answer", joint) + by_meaning).log_softmax(dim=0)

    return sum(member(f"members.{number}") for number in range(settings.members)) / settings.members


def dense_mcan(weights, settings, data):
    linear, norm = partial(affine, weights), partial(normalized, weights)

    def attention(name, x, context):
        parts = linear(f"{name}.query", x), linear(f"{name}.key", context), linear(f"{name}.value", context)
        heads = zip(*(part.chunk(settings.heads, dim=1) for part in parts), strict=True)
        return x + linear(f"{name}.merge", torch.cat([dot_product(*head) for head in heads], dim=1))

    def mlp(name, x):
        return linear(f"{name}.3", linear(f"{name}.0", x).relu())

    def reduced(side, x):
        return linear(f"fuse.{side}", mlp(f"score.{side}", x)[:, 0].softmax(dim=0) @ x)

    y = lstm(weights, weights["embedding.weight"][data["word"].token])
    x = linear("project_regions", standardized(weights, data))
    for name in (f"encoder.{layer}" for layer in range(settings.layers)):
        y = norm(f"{name}.norms.0", attention(f"{name}.attention.self", y, y))
        y = norm(f"{name}.norms.1", y + mlp(f"{name}.feed_forward", y))
    for name in (f"decoder.{layer}" for layer in range(settings.layers)):
        x = norm(f"{name}.norms.0", attention(f"{name}.attention.self", x, x))
        x = norm(f"{name}.norms.1", attention(f"{name}.attention.guided", x, y))
        x = norm(f"{name}.norms.2", x + mlp(f"{name}.feed_forward", x))
    return linear("classifier", norm("norm", reduced("words", y) + reduced("regions", x)))


def dense_ban(weights, settings, data):
    linear, y = partial(affine, weights), standardized(weights, data)

    def pairs(name, x):
        """`[words, regions, rank]`: the product of each word's and each region's factors."""
        return linear(f"{name}.words.1", x).relu()[:, None] * linear(f"{name}.regions.1", y).relu()

    f = x = gru(weights, weights["embedding.weight"][data["word"].token])
    for glimpse, vector in enumerate(weights["glimpse_vectors"]):
        shares = (pairs("attention", x) @ vector).flatten().softmax(dim=0)
        f = f + linear(f"project.{glimpse}.1", shares @ pairs(f"joint.{glimpse}", f).flatten(0, 1))
    return two_layers(weights, settings, f.sum(dim=0))


def dense_regat(weights, settings, data):
    linear, inputs = partial(affine, weights), weights["embedding.weight"][data["word"].token]
    words = torch.cat([gru(weights, inputs), gru(weights, inputs.flip(0), "_reverse").flip(0)], dim=1)
    q = linear("score_words.2", linear("score_words.0", words).tanh())[:, 0].softmax(dim=0) @ words
    v, boxes = linear("project_regions", standardized(weights, data)).relu(), data["region"].box.tolist()
    nodes, heads = linear("add_region", v) + linear("add_question", q), settings.heads
    query = linear("relations.query", nodes).view(len(v), heads, -1)
    key, value = (
        linear(f"relations.{part}", nodes).view(len(v), -1, *query.shape[1:]) for part in ("key", "value")
    )

    def implicit(i):
        """For each edge into i: its source, its direction, and what is added to its score and message."""
        for j in range(len(v)):
            (x, y, w, h), (x_j, y_j, w_j, h_j) = centre_and_sides(boxes[i]), centre_and_sides(boxes[j])
            ratios = max(abs(x - x_j) / w, 1e-3), max(abs(y - y_j) / h, 1e-3), w_j / w, h_j / h
            angles = q.new_tensor(
                [100 * math.log(ratio) / 1000 ** (k / 8) for ratio in ratios for k in range(8)]
            )
            yield (
                j,
                0,
                linear("relations.geometry", torch.cat([angles.sin(), angles.cos()])).clamp(min=1e-6).log(),
                0,
            )

    def spatial(i):
        edges = [(i, 2, 11)]
        for j in set(range(len(v))) - {i}:
            out, back = spatial_class(boxes[i], boxes[j]) - 1, spatial_class(boxes[j], boxes[i]) - 1
            apart = math.dist(centre_and_sides(boxes[i])[:2], centre_and_sides(boxes[j])[:2])
            edges += [(j, 0, out), (j, 1, back)] * (out < 3 or apart <= math.hypot(*data.image_size) / 2)
        for j, direction, label in edges:
            yield (
                j,
                direction,
                weights["relations.label_scores"][label],
                weights["relations.label_messages"][:, label],
            )

    related = []
    for i in range(len(v)):
        edges = list((implicit if settings.relations == "implicit" else spatial)(i))
        scores = [
            (query[i] * key[j, way]).sum(dim=1) / query.size(2) ** 0.5 + bias for j, way, bias, _ in edges
        ]
        messages = torch.stack([value[j, way] + added for j, way, _, added in edges])
        related.append((torch.stack(scores).softmax(dim=0)[..., None] * messages).sum(dim=0).flatten())
    v = v + torch.stack(related).relu()
    scores = linear("score_regions", linear("look_at.0", v).relu() * linear("look_for.0", q).relu())
    image = linear("project_image.0", scores[:, 0].softmax(dim=0) @ v).relu()
    return two_layers(weights, settings, linear("project_question.0", q).relu() * image)


def centre_and_sides(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, max(box[2] - box[0], 1), max(box[3] - box[1], 1)


def two_layers(weights, settings, joint):
    joint = affine(weights, "head.0", joint).relu()
    return affine(
        weights, "classifier", normalized(weights, "head.3", joint) if settings.layer_norm else joint
    )


def gru(weights, inputs, suffix=""):
    w_in, w_hidden, b_in, b_hidden = (
        weights[f"gru.{kind}_{side}h_l0{suffix}"] for kind in ("weight", "bias") for side in "ih"
    )
    states = [inputs.new_zeros(w_hidden.size(1))]
    for x in inputs:
        (reset, keep, new), past = (w_in @ x + b_in).chunk(3), (w_hidden @ states[-1] + b_hidden).chunk(3)
        keep, new = (keep + past[1]).sigmoid(), (new + (reset + past[0]).sigmoid() * past[2]).tanh()
        states.append(keep * states[-1] + (1 - keep) * new)
    return torch.stack(states[1:])


def dot_product(query, key, value):
    return (query @ key.T / query.size(1) ** 0.5).softmax(dim=1) @ value


def lstm(weights, inputs, layer=0, name="lstm"):
    w_in, w_hidden, *biases = (
        weights[f"{name}.{kind}_{side}h_l{layer}"] for kind in ("weight", "bias") for side in "ih"
    )
    hidden = cell = inputs.new_zeros(w_hidden.size(1))
    states = []
    for x in inputs:
        gates = w_in @ x + w_hidden @ hidden + sum(biases)
        enter, forget, candidate, leave = gates.chunk(4)
        cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
        hidden = leave.sigmoid() * cell.tanh()
        states.append(hidden)
    return torch.stack(states)


def dense_guided_exact(weights, settings, data):
    """Logits `[answers]`, with a matrix of all pairs of regions for each word."""
    linear, tokens, features = partial(affine, weights), data["word"].token, standardized(weights, data)
    table, count = weights["embedding.weight"], len(features)
    ahead = lstm(weights, table[tokens], name="ahead")
    states = torch.cat([ahead, lstm(weights, table[tokens].flip(0), name="back").flip(0)], dim=1)
    states, places = normalized(weights, "norm", states), torch.arange(len(tokens))

    def links(name):
        query, key, bias = linear(f"{name}.project", states).split([16, 16, 1], dim=1)
        return (
            key @ query.T / 4 + bias + 4 * weights[f"{name}.by_distance"][places[:, None] - places + 32]
        ).sigmoid()

    box, unit = (
        data["region"].box.double() / torch.tensor([64, 48, 64, 48]),
        table / table.norm(dim=1, keepdim=True).clamp(min=1e-12),
    )
    area = ((box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1]))[:, None]
    objects = linear("project_looks", torch.cat([features, 2 * box - 1, area], dim=1)) / math.sqrt(
        settings.word_width
    )
    objects = (
        objects
        + (torch.arange(count)[:, None] == data[DESCRIBES].edge_index[1]).double() @ unit[data["label"].token]
    )
    match = objects @ unit[tokens].T
    for word, region in data[MATCHES].edge_index.T:
        match[region, word] += 1
    bears = (weights["match_slope"] * match + weights["match_bias"]).sigmoid().log()
    fit = own = bears @ links("describes")

    related = data[RELATES]
    types, attr = (
        torch.zeros(count, count, size).double()
        for size in (settings.num_relations, settings.edge_attr_width)
    )
    for edge, (source, target) in enumerate(related.edge_index.T):
        types[target, source, related.edge_type[edge]] += 1
        attr[target, source] += related.edge_attr[edge, : settings.edge_attr_width]
    keys = linear("conv.lin_key", 4 * objects).view(count, 4, 8)
    alike, is_joined = (
        torch.einsum("ick,jck->ijk", keys, keys) / 4,
        (types + types.transpose(0, 1)).any(dim=2, keepdim=True),
    )
    pairs = torch.cat([is_joined, alike, types, types.transpose(0, 1), attr, attr.transpose(0, 1)], dim=2)
    score = pairs @ linear("conv.lin_steer", states).T
    odds = is_joined * torch.where((score > 0) & (settings.weighting == "sigmoid"), 1 + score, score.exp())
    alpha = odds / (
        1 + odds if settings.weighting == "sigmoid" else odds.sum(dim=1, keepdim=True).clamp(min=1e-100)
    )
    for _ in range(settings.steps):
        fit = own + ((alpha * (fit + bears).softmax(dim=0)).sum(dim=1) + 1e-3).log() @ links("relates")

    scores = linear("readout.attend", states)
    gate, question = linear("readout.project_question", scores[:, 0].softmax(dim=0) @ states).chunk(2)
    values = linear("readout.project_objects", torch.cat([4 * objects, features], dim=1)) * (1 + gate)
    lean = 2 * ((2 * places.double() + 1) / len(tokens) - 1)
    asked = [
        (4.5 * (scores[:, k] / 3).tanh() + (k > 1) * (-1) ** (k + 1) * lean).softmax(dim=0)
        for k in range(1, 8)
    ]
    subject, first, second = (fit.softmax(dim=0) @ words @ values for words in asked[:3])
    picks = weights["readout.pick_slope"] * fit + weights["readout.pick_bias"]
    picks = picks.sigmoid() if settings.weighting == "sigmoid" else picks.softmax(dim=0)
    a, b, c, d = (picks @ words for words in asked[3:])
    counts = torch.stack([(1 - (1 - a) * (1 - b)).sum(), (c - d).sum(), (c - d).sum().abs()])
    parts = subject, (first - second).abs(), linear("readout.project_counts.0", counts).relu(), question
    return linear("classifier", linear("readout.mlp.0", torch.cat(parts)).relu())
