"""Which card MindSpore runs on, as far as kernels and precision depend on that."""

import os
from typing import NamedTuple


class Chip(NamedTuple):
    kind: str
    soc: str = ""
    """An Ascend card's name for its generation, such as ascend910b."""

    @classmethod
    def detect(cls, kind: str) -> "Chip":
        if kind != "ascend":
            return cls(kind)
        try:
            from mindspore._c_expression import MSContext

            return cls(kind, MSContext.get_instance().get_ascend_soc_version())
        except (ImportError, AttributeError):
            from mindspore import hal

            # The public name has a variant too. The first generation has 910A, 910B and 910ProB.
            name = hal.get_device_name(0).lower()
            if name.startswith("ascend910b") and name[-1].isdigit():
                return cls(kind, "ascend910b")
            if name.startswith("ascend910_93"):
                return cls(kind, "ascend910_93")
            return cls(kind, "ascend910" if name.startswith("ascend910") else name)

    @property
    def is_first_generation(self) -> bool:
        return self.soc == "ascend910"

    @property
    def is_atlas_a2_or_a3(self) -> bool:
        return self.soc in ("ascend910b", "ascend910_93")

    @property
    def saturates(self) -> bool:
        """The rule of `mindspore.amp.all_finite`."""
        mode = os.environ.get("MS_ASCEND_CHECK_OVERFLOW_MODE")
        return self.is_first_generation or (self.is_atlas_a2_or_a3 and mode == "SATURATION_MODE")

    @property
    def half_precisions(self) -> tuple[str, ...]:
        has_bfloat16 = self.kind == "ascend" and not self.is_first_generation
        return ("float16", "bfloat16") if has_bfloat16 else ("float16",)

    @property
    def rounding(self) -> tuple[str, str]:
        """Return what float32 convolutions are computed in by default, and the remedy."""
        if self.is_first_generation:
            return "float16", "This chip has no float32 matrix unit, so loss scaling is on."
        if self.kind == "cpu":
            return "float32", ""
        name = "HF32" if self.kind == "ascend" else "TF32"
        switch = f"mindspore.device_context.{self.kind}.op_precision.conv_allow_{name.lower()}"
        older = "" if self.kind == "ascend" else " Cards older than Ampere do not."
        return name, f"{switch}(False) turns that off.{older}"
