"""Where torch runs, and in which precision."""

import torch

from dcgcn_preprocess.errors import InputError


def choose_device(name: str) -> torch.device:
    """`name` is auto, cpu or cuda."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "--device cuda",
            f"torch {torch.__version__} finds no GPU",
            "Use --device cpu, or a CUDA build of torch.",
        )
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
