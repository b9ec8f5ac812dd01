"""What each study trains, and what its paper reports. The other rows are held against the first."""

from typing import NamedTuple


class Row(NamedTuple):
    name: str
    settings: str = ""  # KEY=VALUE pairs
    published: float | None = None
    is_headline: bool = False


class Study(NamedTuple):
    title: str
    published_on: str | None
    shared_settings: str
    rows: tuple[Row, ...]
    by: tuple[str, ...] = ()  # fields of the questions, each value of which gets a column
    plugins: tuple[str, ...] = ()


_ONE_BLOCK = "image_layers=1 question_layers=1 alignment_levels=1 batch_size=32"
_FULL = Row("DC-GCN, one block", published=66.57, is_headline=True)
_MODELS = (
    Row("Question only", "question_only=true", is_headline=True),
    Row("DC-GCN", "", is_headline=True),
    Row("Co-Attention", "model=hiecoatt", is_headline=True),
    Row("Bottom-Up and Top-Down", "model=butd", is_headline=True),
)
_BASELINES = tuple(Row(name, f"model={name.lower()}", is_headline=True) for name in ("MCAN", "ReGAT", "BAN"))
# The controls get `guided_exact`'s width and recipe, so that they differ from it in the model alone.
_GUIDED_RECIPE = (
    "hidden=64 word_width=64 heads=4 dropout=0 optimizer=muon lr=8e-3 weight_decay=0.3 batch_size=128 "
    "max_gradient_norm=1 schedule=plateau curriculum=0.5"
)
_ON_RELATIONS = f"{_GUIDED_RECIPE} image_graph=relations gated_graphs=true question_layers=1"
_DROPPED = {
    "det": 66.50,
    "case": 66.42,
    "cop": 66.01,
    "aux": 66.48,
    "advmod": 66.53,
    "compound": 66.35,
    "det,case": 65.23,
    "det,case,cop": 64.11,
}

STUDIES = {
    "dcgcn-main": Study(
        "DC-GCN and its baselines",
        "accuracy on VQA v2 test-dev (Huang et al., 2020)",
        "",
        (
            Row("DC-GCN", "", 71.21, is_headline=True),
            Row("DC-GCN, literal alignment", "alignment=literal"),
            Row(
                "No graphs: MCAN's architecture", "image_layers=0 question_layers=0", 70.63, is_headline=True
            ),
            Row("Bottom-Up and Top-Down", "model=butd", 65.32, is_headline=True),
            Row("Question only", "question_only=true", is_headline=True),
        ),
    ),
    "dcgcn-channels": Study(
        "DC-GCN's channels",
        "accuracy on VQA v2 val (Huang et al., 2020)",
        _ONE_BLOCK,
        (
            _FULL,
            Row("No I-GCN", "image_layers=0", 65.52),
            Row("No Q-GCN", "question_layers=0", 66.15),
            Row("No alignment", "alignment_levels=0"),
            Row("With spatial classes", "spatial_classes=true"),
            Row("With relatedness", "relatedness=true"),
        ),
    ),
    "dcgcn-relations": Study(
        "Dropping the words of a relation",
        "accuracy on VQA v2 val (Huang et al., 2020)",
        _ONE_BLOCK,
        (
            _FULL,
            *(
                Row(f"No {names.replace(',', ', ')}", f"dropped_relations={names}", score)
                for names, score in _DROPPED.items()
            ),
        ),
    ),
    "dcgcn-pruning": Study(
        "Pruned against complete graphs",
        "accuracy on VQA v2 val (Huang et al., 2020), which has no such control",
        _ONE_BLOCK,
        (
            _FULL,
            Row("Complete image graph", "image_graph=complete"),
            Row("Complete question graph", "question_graph=complete"),
            Row("Both complete", "image_graph=complete question_graph=complete", is_headline=True),
            Row("IoU above 0.3", "iou_threshold=0.3"),
        ),
    ),
    "dcgcn-layers": Study(
        "DC-GCN with other graph layers",
        None,
        "",
        tuple(Row(name, f"conv={name.lower()}", is_headline=True) for name in ("DCGCN", "GATv2", "GINE")),
    ),
    "scene-graphs": Study(
        "What the scene graph is worth",
        None,
        "max_words=48",
        (
            Row("guided_exact", "model=guided_exact"),
            Row("guided_exact, softmax for sums", "model=guided_exact weighting=softmax"),
            Row("guided_exact, relations without labels", "model=guided_exact max_relations=0"),
            Row("guided_exact, no relations", "model=guided_exact image_graph=none"),
            *(
                Row(f"DC-GCN with {name}", f"{_ON_RELATIONS} conv={name}")
                for name in ("dcgcn", "gatv2", "gine")
            ),
            Row("DC-GCN with dcgcn, in its own small preset", "image_graph=relations"),
            Row("LCGN, a plug-in", "model=lcgn"),
            Row("MCAN, which reads no relations", f"{_GUIDED_RECIPE} model=mcan"),
            Row("Question only", f"{_GUIDED_RECIPE} question_only=true image_graph=none question_layers=0"),
        ),
        by=("relational",),
        plugins=("experiments.plugins.lcgn",),
    ),
    "coattention-main": Study(
        "Hierarchical Co-Attention",
        "open-ended accuracy on VQA v1 (Lu et al., 2016)",
        "",
        (
            Row("Alternating", "model=hiecoatt", 62.1, is_headline=True),
            Row("Parallel", "model=hiecoatt coattention=parallel", is_headline=True),
            Row("Alternating, two rounds", "model=hiecoatt rounds=2"),
            Row("Question only", "question_only=true", is_headline=True),
        ),
    ),
    "coattention-ablations": Study(
        "Co-Attention's ablations",
        "change in accuracy on VQA v1 val (Lu et al., 2016)",
        "model=hiecoatt",
        (
            Row("Alternating", "", 0.0, is_headline=True),
            Row("Image attention alone", "attend_to=image", -1.1),
            Row("Question attention alone", "attend_to=question", -2.2),
            Row("No convolution", "convolution=false"),
            Row("Uniform at the word level", "uniform_levels=word", -0.2),
            Row("Uniform at the phrase level", "uniform_levels=phrase", -0.3),
            Row("Uniform at the question level", "uniform_levels=question", -1.7),
        ),
    ),
    "guided": Study(
        "guided against the question alone",
        None,
        "",
        (_MODELS[0], Row("Guided", "model=guided", is_headline=True)),
    ),
    "models": Study("The models against the question alone", None, "", (*_MODELS, *_BASELINES)),
    "models-and-plus": Study(
        "The three models and plus against the question alone",
        None,
        "",
        (*_MODELS, Row("DC-GCN, plus", "preset=plus", is_headline=True)),
    ),
    "plus": Study(
        "The plus preset",
        None,
        "",
        (
            Row("plus", "preset=plus", is_headline=True),
            Row("plus without graphs", "preset=plus image_layers=0 question_layers=0", is_headline=True),
            Row("small", "preset=small", is_headline=True),
        ),
    ),
    "plus-parts": Study(
        "What each part of plus adds",
        None,
        "preset=plus",
        (
            Row("plus", is_headline=True),
            Row("No gated graphs", "gated_graphs=false", is_headline=True),
            Row("No answer vectors", "answer_vectors=false", is_headline=True),
            Row("No text encoder at all", "answer_vectors=false text_encoder=null", is_headline=True),
        ),
    ),
    "debiasing": Study(
        "The learned-mixin loss",
        None,
        "",
        (Row("Plain loss", is_headline=True), Row("Learned mixin", "learned_mixin=true", is_headline=True)),
    ),
}
