"""The real `builtin:scenes`, whose text encoder comes from the model hub."""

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
