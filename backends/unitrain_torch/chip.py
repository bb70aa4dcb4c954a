"""Which device PyTorch runs on, as far as kernels and precision depend on that."""

import os
from typing import Any, NamedTuple

import torch


class Chip(NamedTuple):
    kind: str
    has_bfloat16: bool = True
    """Of cards, NVIDIA's have it from Ampere on, and Ascend's from Atlas A2 on."""
    saturates: bool = False

    @classmethod
    def detect(cls, kind: str, device: Any) -> "Chip":
        if kind == "gpu":
            return cls(kind, torch.cuda.get_device_capability(device) >= (8, 0))
        if kind == "ascend":
            from torch_npu import npu

            return cls(kind, npu.is_bf16_supported(), not npu.utils.is_support_inf_nan())
        return cls(kind)

    @property
    def half_precisions(self) -> tuple[str, ...]:
        if self.kind == "cpu":
            return ("bfloat16",)
        return ("float16", "bfloat16") if self.has_bfloat16 else ("float16",)

    @property
    def rounding(self) -> tuple[str, str]:
        """Return what float32 convolutions are computed in by default, and the remedy."""
        if self.kind == "ascend" and not self.has_bfloat16:
            return "float16", "This chip has no float32 matrix unit, so loss scaling is on."
        if self.kind == "ascend":
            return "HF32", "torch_npu.npu.conv.allow_hf32 = False turns that off."
        has_tf32 = self.kind == "gpu" and self.has_bfloat16
        if has_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            return "TF32", "NVIDIA_TF32_OVERRIDE=0 turns that off."
        return "float32", ""
