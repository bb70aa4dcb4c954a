"""Ways in and out of the neutral code: the frameworks' models, and ops of your own."""

from unitrain.interop.custom_ops import CustomOp, custom_op
from unitrain.interop.imported.converters import torch_op
from unitrain.interop.imported.module import ImportedModule, from_torch, load_imported
from unitrain.interop.imported.storage import is_imported
from unitrain.interop.to_framework import to_native
from unitrain.interop.wrap_native import NativeModule
from unitrain.ops.spec import Spec

__all__ = [
    "CustomOp",
    "ImportedModule",
    "NativeModule",
    "Spec",
    "custom_op",
    "from_torch",
    "is_imported",
    "load_imported",
    "to_native",
    "torch_op",
]
