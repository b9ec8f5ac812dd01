"""Loading networks from the model hub or a folder: strictly, at a known revision, and without their code."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.base.devices import has_bfloat16
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import file_checksum
from dcgcn_preprocess.base.ranks import current_world
from dcgcn_preprocess.records.recipe import READING_MARK, commit_of

# The commits that our figures were measured with.
REVISIONS = {
    "Salesforce/blip-vqa-base": "787b3d35d57e49572baabd22884b3d5a05acf072",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/all-mpnet-base-v2": "e8c3b32edf5434bc2275fc9bab85f82640a19130",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_USUAL_ROWS = 577  # oneDNN lays a weight out for about this many rows of input.


def model_name(name: str) -> str:
    """A hub id as it is. A folder by its whole path, with `~` so that a shared run names no user."""
    if not (folder := Path(name).expanduser()).is_dir():
        return name
    folder = folder.resolve()
    return str("~" / folder.relative_to(Path.home()) if folder.is_relative_to(Path.home()) else folder)


class Pretrained:
    """Where networks run and in which precision. `revisions` records the version of each that is used."""

    def __init__(
        self, device: str = "cpu", precision: str | None = None, revisions: Mapping[str, str] = {}
    ) -> None:
        self.device = current_world().device(device)
        self.precision = precision or ("bf16" if has_bfloat16(self.device) else "fp32")
        self.revisions, self._required = dict[str, str](), revisions

    def pin(self, name: str) -> str:
        """A hub model's commit, or the checksum of a folder's weights."""
        if name not in self.revisions:
            folder = Path(name).expanduser()
            required = commit_of(self._required[name]) if name in self._required else None
            if not folder.is_dir() and (name.startswith(("~", ".")) or folder.is_absolute()):
                raise InputError(name, "there is no such folder", "Put the model's files there.")
            if folder.is_dir():
                found = xxh3_64_hexdigest(
                    "".join(map(file_checksum, sorted(folder.glob("*.safetensors")))).encode()
                )
                if required not in (None, found):
                    problem = "holds other weights than those that made the features"
                    raise InputError(name, problem, "Put the first ones back, or extract and train anew.")
            self.revisions[name] = found if folder.is_dir() else required or _commit(name)
        return self.revisions[name]

    def follows_settings(self, name: str) -> bool:
        """Whether the model's own settings for pixels or pooling must be read.

        Those of our default models ask for nothing beyond the plain use. A revision that was recorded without
        a reading had the plain use too, and keeps it, so that a run gets the features that it learned from.
        """
        if name in self._required:
            return READING_MARK in self._required[name]
        return name not in REVISIONS

    def record_reading(self, name: str, reading: str) -> None:
        """`reading` stands for what the model's settings change, and is empty if they change nothing."""
        revision = commit_of(self.pin(name)) + (READING_MARK + reading if reading else "")
        if self._required.get(name, revision) != revision:
            problem = "has other settings than those that the run or the features were made with"
            raise InputError(name, problem, "Put all of the model's first files back, or start anew.")
        self.revisions[name] = revision

    def file(self, name: str, path: str) -> Path | None:
        """One of the model's files, if it has it."""
        from transformers.utils import cached_file

        found = self.fetch(
            cached_file,
            name,
            filename=path,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,  # Offline, the files on the disk are all there is.
        )
        return Path(found) if found else None

    def fetch(self, load: Any, name: str, **options: Any) -> Any:
        """Call one of transformers' loaders, such as `AutoTokenizer.from_pretrained`."""
        revision = commit_of(self.pin(name))
        with _fetching(name, revision):
            return load(
                os.fspath(Path(name).expanduser()) if name[0] == "~" else name, revision=revision, **options
            )

    def network(self, kind: Any, name: str, **options: Any) -> Any:
        """In float32 on the CPU. transformers only warns of missing weights, and leaves them random."""
        options |= {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}
        network, report = self.fetch(kind.from_pretrained, name, output_loading_info=True, **options)
        # A classifier's checkpoint has no pooler, and we use none.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise InputError(
                name,
                f"gave no weights for {len(missing)} parts of the network, such as {missing[0]}",
                "Name another kind of model, or install a version of transformers that dcgcn-pyg supports.",
            )
        return network.eval().requires_grad_(False)

    def tokenizer(self, name: str) -> Any:
        from transformers import AutoTokenizer

        return self.fetch(AutoTokenizer.from_pretrained, name, trust_remote_code=False)

    def placed(self, network: nn.Module, *layers: nn.Module) -> Any:
        """On the device. In bf16, the products of `layers` are rounded, and their residual sums are not."""
        network.to(self.device)
        for parent in [each for layer in layers for each in layer.modules()] * (self.precision == "bf16"):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, _RoundedLinear(child.weight, child.bias))
                elif type(child) is nn.Conv2d and _cuts_patches(child):
                    setattr(parent, name, _RoundedPatches(child))
        return network


class _RoundedLinear(nn.Module):
    """Multiplies in bfloat16. A CPU's weights are laid out for oneDNN once, which doubles its speed."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        weight = weight.detach().bfloat16()
        # Without bfloat16 in hardware, the same rounded numbers multiply far faster as float32.
        self.dtype = torch.bfloat16 if has_bfloat16(weight.device) else torch.float32
        self.weight, self.bias = weight.to(self.dtype), None if bias is None else bias.detach().to(self.dtype)
        if weight.is_cpu and self.dtype == torch.bfloat16:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        x = x.bfloat16().to(self.dtype)
        if self.weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return nn.functional.linear(x, self.weight, self.bias)


def _cuts_patches(conv: nn.Conv2d) -> bool:
    return conv.stride == conv.kernel_size and conv.padding in ("valid", (0, 0)) and conv.groups == 1


class _RoundedPatches(nn.Module):
    """A transformer's first convolution as a product, which is several times as fast on a CPU."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.linear, self.size = _RoundedLinear(conv.weight.flatten(1), conv.bias), conv.kernel_size
        self.weight = conv.weight.new_empty(0)  # transformers reads its dtype.

    def forward(self, pixels: Tensor) -> Tensor:
        patches = pixels.unfold(2, self.size[0], self.size[0]).unfold(3, self.size[1], self.size[1])
        return self.linear(patches.permute(0, 2, 3, 1, 4, 5).flatten(3)).permute(0, 3, 1, 2).float()


def _commit(name: str) -> str:
    if name in REVISIONS:
        return REVISIONS[name]
    from huggingface_hub import hf_hub_download

    with _fetching(name, "main"):
        return Path(hf_hub_download(name, "config.json")).parent.name


@contextmanager
def _fetching(name: str, revision: str) -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    is_folder, download = Path(name).expanduser().is_dir(), f"hf download {name} --revision {revision}"
    try:
        yield
    except (OSError, ValueError) as error:
        remedy = (
            "Save the model there with `save_pretrained`, as safetensors."
            if is_folder
            else f"Check the name. Without the hub, run `{download}` on another machine, "
            "and copy ~/.cache/huggingface/hub from there."
        )
        raise InputError(name, f"cannot be loaded ({str(error).strip().splitlines()[0]})", remedy) from error
    except SafetensorError as error:
        remedy = "Save them again." if is_folder else f"Fetch them again with `{download} --force-download`."
        raise InputError(name, f"has damaged weights ({error})", remedy) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
