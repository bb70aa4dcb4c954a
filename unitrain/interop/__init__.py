"""Ways out of the neutral code: ops of your own, and the frameworks' models in both directions."""

from unitrain.interop.custom_ops import CustomOp, custom_op
from unitrain.interop.native import NativeModule
from unitrain.interop.plain import to_native
from unitrain.ops.spec import Spec

__all__ = ["CustomOp", "NativeModule", "Spec", "custom_op", "to_native"]
