"""Where torch runs, and in which precision."""

import platform
import re
from contextlib import AbstractContextManager, nullcontext

import torch

from dcgcn_preprocess.base.errors import InputError

# On mps, 2.6 lacks `index_copy` and `cummax`, and 2.8 `index_add` for int64. We test with this version.
LOWEST_TORCH_FOR_MPS = "2.13"


def choose_device(name: str) -> torch.device:
    """`name` is auto, cpu, cuda, cuda:N or mps."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch("cpu|mps|cuda(:(0|[1-9][0-9]?))?", name):
        raise InputError(f"--device {name}", "is no device", "Choose auto, cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    if device.type != "cpu" and not getattr(torch, device.type).is_available():
        remedy = f"Use --device cpu, or a build of torch with {device.type.upper()}."
        raise InputError(f"--device {name}", f"torch {torch.__version__} finds no GPU", remedy)
    if device.type == "mps" and torch.__version__ < LOWEST_TORCH_FOR_MPS:
        problem = f"needs torch {LOWEST_TORCH_FOR_MPS} or newer, and this is {torch.__version__}"
        raise InputError("--device mps", problem, "Run `pip install --upgrade torch`, or use --device cpu.")
    if device.index and device.index >= (count := torch.cuda.device_count()):
        raise InputError(f"--device {name}", f"torch finds {count} GPUs", "They are counted from cuda:0.")
    return device


def using(device: torch.device) -> AbstractContextManager[object]:
    """Streams, graphs, seeds and pinned memory belong to the current GPU, whichever the tensors are on."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def device_name(device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{device.type}, {platform.machine()}"
    )


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        with using(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = getattr(torch.cpu, "get_capabilities", dict[str, bool])()  # torch 2.6 does not tell them.
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16"))
