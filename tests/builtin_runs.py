"""The real built-in runs, whose encoders come from the model hub."""

import json

import pytest

from dcgcn_pyg.runs.builtin import builtin_folder


def require_its_encoder():
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    model = json.loads((builtin_folder("builtin:scenes") / "config.json").read_text())["model"]
    file = model["encoder"], "model.safetensors"
    try:
        if not try_to_load_from_cache(*file, revision=model["encoder_revision"]):
            hf_hub_download(*file, revision=model["encoder_revision"])
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached ({type(error).__name__})")


def require_downloaded(name):
    """A test does not download 3 GB of image encoders."""
    from huggingface_hub import try_to_load_from_cache

    require_its_encoder()
    revisions = json.loads((builtin_folder(name) / "run.json").read_text())["features"]["revisions"]
    for model, revision in revisions.items():
        if not try_to_load_from_cache(model, "model.safetensors", revision=revision):
            pytest.skip(f"needs {model}, which the first use of {name} downloads")
