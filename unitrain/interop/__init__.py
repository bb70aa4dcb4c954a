"""Ways out of the neutral code: ops of your own, and the frameworks' models in both directions."""

from unitrain.interop.custom_ops import CustomOp, custom_op
from unitrain.interop.to_framework import to_native
from unitrain.interop.wrap_native import NativeModule
from unitrain.ops.spec import Spec

__all__ = ["CustomOp", "NativeModule", "Spec", "custom_op", "to_native"]
