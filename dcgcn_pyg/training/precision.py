"""Mixed precision. Weights, softmax, the loss and a CPU's LSTM stay in float32."""

import torch

from dcgcn_preprocess.devices import has_bfloat16
from dcgcn_preprocess.errors import InputError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Precision:
    def __init__(self, name: str, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        if name == "auto":
            name = ("bf16" if has_bfloat16(device) else "fp16") if on_gpu else "fp32"
        if name == "fp16" and not on_gpu:
            raise InputError("--precision fp16", "needs a GPU", "On a CPU, use fp32 or bf16.")
        self.name, self._device = name, device
        self.is_emulated = name == "bf16" and not has_bfloat16(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=name == "fp16")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, _DTYPES[self.name], enabled=self.name != "fp32")
