"""A run's settings: those that it was started with, its sibling's, or new ones."""

from pathlib import Path

import msgspec

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.encoders.text import ENGLISH_MODEL, ENGLISH_WORD_MODEL, MULTILINGUAL_MODEL
from dcgcn_preprocess.ingest.dividing import remembered_group
from dcgcn_pyg.api.run_folders import require_room
from dcgcn_pyg.data.batch import DEFAULT_GRAPH
from dcgcn_pyg.data.graphs import RELATIONS, SPATIAL
from dcgcn_pyg.runs.config import NO_SPLIT, Config
from dcgcn_pyg.runs.folder import CONFIG, Run, has_progress, read_config
from dcgcn_pyg.training.auto import advised_fine_tuning, advised_source, is_english, with_auto_settled
from dcgcn_pyg.training.fine_tuning import inherited_settings
from dcgcn_pyg.training.settings import (
    AUTO,
    Override,
    for_model_of,
    last_value,
    new_config,
    resolved,
    resumed_config,
)


def settle(
    cache: Cache, out: Path, overrides: list[Override], resume: bool, sibling: Run | None, reporter: Reporter
) -> tuple[Config, Run | None]:
    """Returns the settings of the run in `out`, and that run if it is being resumed."""
    require_room(out, [out], resume)  # Again, now that the folder is locked.
    if has_progress(out):
        earlier = Run.open(out)
        return resumed_config(earlier.config, overrides, out), earlier
    if sibling:
        reporter.note(f"{out} takes the settings of {sibling.folder}")
        reseeded = msgspec.structs.replace(sibling.config, seed=last_value(overrides, "seed"))
        return resumed_config(
            reseeded, [each for each in overrides if each.key != "seed"], sibling.folder
        ), None
    if resume and (out / CONFIG).exists():
        return resumed_config(read_config(out), overrides, out), None
    is_auto = last_value(overrides, "preset") in (None, AUTO)
    if is_auto:
        overrides = [*advised_source(cache, overrides, reporter), *overrides]
    names_graph = any(each.key in ("model.image_graph", "image_graph") for each in overrides)
    source = Run.open(init) if (init := last_value(overrides, "init")) else None
    if source:
        inherited = inherited_settings(source, overrides)
        own = for_model_of(source.config, overrides)
        overrides = [*inherited, *advised_fine_tuning(cache, [*inherited, *own]), *own]
    if is_auto:
        overrides, sentence = with_auto_settled(cache, overrides, source.config.preset if source else None)
        reporter.note(sentence)
    config = new_config(overrides)
    if config.data.val is None:
        val = "val" if "val" in cache.manifest.splits and not config.data.holdout else NO_SPLIT
        config = new_config([*overrides, Override("data.val", val, "--val")])
    if config.data.group is None and (config.data.holdout or config.data.folds):
        config.data.group = remembered_group(cache, config.data.train_splits)
    chosen = resolved(overrides)
    is_for_english = config.data.text_encoder in (ENGLISH_MODEL, ENGLISH_WORD_MODEL)
    if (
        is_for_english
        and "data.text_encoder" not in chosen
        and not is_english(cache, config.data.train_splits)
    ):
        config.data.text_encoder = MULTILINGUAL_MODEL
    if names_graph or not source:  # A source's weights were made for its own graph.
        _settle_graph(config, cache, "model.image_graph" in chosen, reporter)
    return config, None


def _settle_graph(config: Config, cache: Cache, is_chosen: bool, reporter: Reporter) -> None:
    """A model that reads relations by default takes them from the boxes where a set has none."""
    images = cache.manifest.features.get(config.data.features)
    graph = config.model.get("image_graph")
    if images and graph == RELATIONS and not images.relations:
        if is_chosen:
            problem = f"feature set {config.data.features!r} has no relations"
            remedy = f"Add scene graphs, or choose image_graph={SPATIAL}."
            raise InputError(f"image_graph={RELATIONS}", problem, remedy)
        config.model["image_graph"] = SPATIAL
        reporter.note("the set has no relations, so the image graph has spatial ones, from the boxes")
    elif images and images.relations and graph == DEFAULT_GRAPH and not is_chosen:
        reporter.warn(f"the set's relations are not used: --set image_graph={RELATIONS} uses them")
