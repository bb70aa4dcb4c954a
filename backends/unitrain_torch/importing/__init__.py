"""Capturing a `torch.nn.Module` with `torch.export`, and checking the result against it."""

from unitrain_torch.importing.original import TorchOriginal

importer = TorchOriginal
